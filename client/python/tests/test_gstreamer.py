import numpy as np
import pytest
from support import BUILD, PATIENCE, python, run

PLUGINS = BUILD / "lib/gstreamer-1.0"

pytestmark = pytest.mark.skipif(not PLUGINS.exists(), reason="built without TENSORBROKER_GSTREAMER")


@pytest.mark.parametrize(("width", "height", "stride"), [(33, 17, 36), (35, 18, 36), (64, 17, 64)])
def test_an_odd_sized_nv12_frame(client, start, tmp_path, monkeypatch, width, height, stride):
    """Chroma rounds up, and starts after an even number of rows."""
    monkeypatch.setenv("GST_PLUGIN_PATH", str(PLUGINS))
    launch = "gst-launch-1.0 -q videotestsrc num-buffers=1 pattern=colors"
    launch += f" ! video/x-raw,format=NV12,width={width},height={height} ! "
    run((launch + "filesink location=frame").split(), cwd=tmp_path)
    start((launch + "tensorbrokersink stream=s wait-for-subscribers=1 allow-copy=false").split())
    y, uv = map(np.asarray, client.subscribe("s", wait=PATIENCE).receive(PATIENCE))

    rows = np.fromfile(tmp_path / "frame", np.uint8).reshape(-1, stride)
    across, down = (width + 1) // 2, (height + 1) // 2
    assert np.array_equal(y, rows[:height, :width])
    assert np.array_equal(uv, rows[2 * down :, : 2 * across].reshape(down, across, 2))


def test_the_plugin_and_grpcio_in_one_process_with_the_package(tmp_path, monkeypatch):
    """The plugin is loaded first. NumPy sees the pixels that GStreamer writes to a file."""
    monkeypatch.setenv("GST_PLUGIN_PATH", str(PLUGINS))
    source = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=322,height=240"
    run(f"gst-launch-1.0 -q {source} ! filesink location=frame".split(), cwd=tmp_path)
    launch = f"""
import ctypes, grpc
gst = ctypes.CDLL("libgstreamer-1.0.so.0")
gst.gst_init(None, None)
gst.gst_parse_launch.restype = ctypes.c_void_p
sink = b"tensorbrokersink stream=s wait-for-subscribers=1"
pipeline = gst.gst_parse_launch(b"{source} ! " + sink, None)
gst.gst_element_set_state(ctypes.c_void_p(pipeline), 4)  # PLAYING
"""
    command = python("""
        frame = tb.connect().subscribe("s", wait=60).receive(60)
        np.savez("planes", *frame)
        gst.gst_element_set_state(ctypes.c_void_p(pipeline), 1)  # NULL
    """)
    run([*command[:-1], launch + command[-1]], cwd=tmp_path)

    rows = np.fromfile(tmp_path / "frame", np.uint8).reshape(360, 324)[:, :322]
    y, uv = np.load(tmp_path / "planes.npz").values()
    assert np.array_equal(y, rows[:240])
    assert np.array_equal(uv.reshape(120, 322), rows[240:])
