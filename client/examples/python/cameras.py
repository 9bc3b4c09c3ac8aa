"""Cameras come and go before one detector, which keeps the frame of each event.

usage: cameras.py detect          prints what it sees, until it is stopped
       cameras.py camera NAME     publishes 30 frames, of which the 20th is bright
"""

import sys
import time

import numpy as np

import tensorbroker as tb


def camera(name: str) -> None:
    client = tb.connect(name=f"camera {name}")
    picture = tb.TensorSpec((480, 640), "uint8")
    # With this depth, the detector can fall a second behind and lose nothing.
    with client.create_stream(f"cameras/{name}", picture, depth=30) as publisher:
        publisher.wait_for_subscribers()
        for number in range(1, 31):
            loan = publisher.acquire()
            np.asarray(loan)[...] = 255 if number == 20 else number
            publisher.publish(loan)
            time.sleep(1 / 30)


def detect() -> None:
    for kind, stream, frame in tb.connect(name="detector").subscribe_all("cameras/").events():
        if frame is None:
            print(stream, kind, flush=True)
        elif np.asarray(frame).mean() > 200:
            # No copy: the frame leaves the camera's pool, and outlives both processes.
            frame.bind(f"events/{stream}/{frame.sequence}")
            print(stream, "event in frame", frame.sequence, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["detect"]:
            detect()
        case ["camera", name]:
            camera(name)
        case _:
            sys.exit(__doc__)
