"""A camera keeps its last 10 s of H.264 in a stream, and an event saves the seconds before it.

usage: event_clip.py camera               encodes a test picture, until it is stopped
       event_clip.py save FILE SECONDS    writes that much or a little more, from a key frame
"""

import os
import struct
import sys
from pathlib import Path

import numpy as np

import tensorbroker as tb

FPS = 30
DEPTH = 11 * FPS  # Ten seconds, and one more for the key frame before them.
DELTA_UNIT = 0x2000  # GStreamer's flag for a frame that depends on earlier ones.

CAMERA = f"""videotestsrc is-live=true pattern=ball
    ! video/x-raw,width=320,height=240,framerate={FPS}/1 ! openh264enc gop-size={FPS}
    ! h264parse config-interval=-1 ! video/x-h264,stream-format=byte-stream,alignment=au
    ! tensorbrokersink stream=camera/h264 depth={DEPTH} metadata-bytes=0"""


def save(file: Path, seconds: float) -> None:
    # Until the event nothing subscribes. The stream's window is the recording.
    subscriber = tb.connect(name="clip").subscribe("camera/h264", history=DEPTH)
    window = subscriber.window()
    if window is None:
        sys.exit("the camera has published nothing yet")
    start_ns = window.newest_timestamp_ns - seconds * 1e9
    packets: list[bytes] = []
    for frame in subscriber:
        # The sink puts GStreamer's buffer flags at byte 4; see docs/gstreamer.md.
        (flags,) = struct.unpack_from("=I", frame.user_data, 4)
        is_key = not flags & DELTA_UNIT
        if is_key and frame.timestamp_ns <= start_ns:
            packets.clear()
        if is_key or packets:
            packets.append(np.asarray(frame).tobytes())
        if frame.sequence >= window.newest:
            break
    file.write_bytes(b"".join(packets))
    print(f"{file}: {len(packets)} frames")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["camera"]:
            os.execvp("gst-launch-1.0", ["gst-launch-1.0", "--quiet", *CAMERA.split()])
        case ["save", name, seconds]:
            save(Path(name), float(seconds))
        case _:
            sys.exit(__doc__)
