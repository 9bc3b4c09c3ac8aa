import numpy as np
import pytest
from support import BUILD, python, run

PLUGINS = BUILD / "lib/gstreamer-1.0"


@pytest.mark.skipif(not PLUGINS.exists(), reason="built without TENSORBROKER_GSTREAMER")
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
