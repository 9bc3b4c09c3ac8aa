import sys

import numpy as np
import pytest
from PIL import Image
from support import BUILD, PATIENCE, ROOT, python, run, tbctl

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


def test_deep_video_and_audio_are_typed_arrays(client, start, tmp_path, monkeypatch):
    monkeypatch.setenv("GST_PLUGIN_PATH", str(PLUGINS))
    cases = {
        "videotestsrc ! video/x-raw,format=GRAY16_LE,width=6,height=5": ("uint16", (5, 6)),
        "audiotestsrc ! audio/x-raw,format=F32LE,channels=2": ("float32", (1024, 2)),
    }
    for source, (dtype, shape) in cases.items():
        launch = "gst-launch-1.0 -q " + source.replace("src", "src num-buffers=1") + " ! "
        run((launch + "filesink location=frame").split(), cwd=tmp_path)
        start((launch + f"tensorbrokersink stream={dtype} wait-for-subscribers=1").split())
        array = np.asarray(client.subscribe(dtype, wait=PATIENCE).receive(PATIENCE))
        assert array.dtype == dtype
        assert np.array_equal(array, np.fromfile(tmp_path / "frame", dtype).reshape(shape))


def test_the_clip_example_saves_seconds_that_can_be_played(client, start, tmp_path, monkeypatch):
    monkeypatch.setenv("GST_PLUGIN_PATH", str(PLUGINS))
    example = [sys.executable, ROOT / "client/examples/python/event_clip.py"]
    start([*example, "camera"])
    frames = client.subscribe("camera/h264", wait=PATIENCE)
    while frames.receive(PATIENCE).sequence < 75:
        pass
    count = int(run([*example, "save", "clip.h264", "1"], cwd=tmp_path).split()[1])
    assert 30 < count <= 62

    play = "filesrc location=clip.h264 ! h264parse ! openh264dec ! filesink location=played"
    run(["gst-launch-1.0", "-q", *play.split()], cwd=tmp_path)
    assert (tmp_path / "played").stat().st_size == count * 320 * 240 * 3 // 2


@pytest.mark.parametrize("size", ["width=322,height=242", "width=1280,height=720"])
@pytest.mark.parametrize("format", ["NV12", "UYVY", "P010_10LE"])
def test_a_look_at_a_camera_has_gstreamers_colours(start, tmp_path, monkeypatch, size, format):
    monkeypatch.setenv("GST_PLUGIN_PATH", str(PLUGINS))
    bars = f"gst-launch-1.0 -q videotestsrc pattern=smpte75 is-live=true {{}} ! video/x-raw,{size}"
    run(
        f"{bars.format('num-buffers=1')},format=RGBA ! filesink location=rgba".split(), cwd=tmp_path
    )
    start(f"{bars.format('')},format={format} ! tensorbrokersink stream=camera".split())
    tbctl("get", "camera", tmp_path / "look.png", "--stream", "--wait", str(PATIENCE))
    look = np.asarray(Image.open(tmp_path / "look.png")).astype(int)
    wanted = np.fromfile(tmp_path / "rgba", np.uint8).reshape(*look.shape[:2], 4)[..., :3]
    assert np.percentile(np.abs(look - wanted), 95) <= 10
