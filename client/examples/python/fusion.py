"""Stereo, lidar and an IMU, each in a process of its own, are fused by time for a second.

With --no-sensors it fuses what others publish, such as tbctl replay.
"""

import multiprocessing
import sys
import time

import numpy as np

import tensorbroker as tb

# The rate in Hz, and the shape. Each window holds two seconds.
SENSORS = {
    "left": (30, (480, 640)),
    "right": (30, (480, 640)),
    "lidar": (10, (30_000, 4)),
    "imu": (1000, (6,)),
}


def sense(name: str, start_ns: int) -> None:
    rate, shape = SENSORS[name]
    spec = tb.TensorSpec(shape, "float32")
    with tb.connect(name=name).create_stream(name, spec, depth=2 * rate) as publisher:
        publisher.wait_for_subscribers()
        for tick in range(rate + 1):
            loan = publisher.acquire()
            np.asarray(loan)[...] = tick
            publisher.publish(loan, timestamp_ns=start_ns + tick * 10**9 // rate)
            time.sleep(1 / rate)


def fuse() -> None:
    client = tb.connect(name="fusion")
    # With history, since a recorder may have started the sensors already.
    subscribers = [client.subscribe(name, wait=None, history=2000) for name in SENSORS]
    for frames in tb.TimeJoin(subscribers, tolerance=0.0005):
        ticks = (int(np.asarray(frame).flat[0]) for frame in frames)
        print(*(f"{name} {tick}" for name, tick in zip(SENSORS, ticks, strict=True)), sep=", ")


if __name__ == "__main__":
    start_ns = time.monotonic_ns()
    if "--no-sensors" not in sys.argv:
        for name in SENSORS:
            multiprocessing.Process(target=sense, args=(name, start_ns)).start()
    fuse()
