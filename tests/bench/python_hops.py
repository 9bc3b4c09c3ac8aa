"""Times a frame from a publisher to a subscriber in one process, with a NumPy array at each end.

It is a member of a team, as team.h describes, and reports nanoseconds for each frame.

usage: python_hops.py tensorbroker|iceoryx2 RUNTIME_DIR
"""

import ctypes
import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from turns import take_turns

SHAPE = (1080, 1920, 3)
FRAMES_IN_SAMPLE = 50
SAMPLES_IN_TURN = 10

Hops = Callable[[int], None]


def through_broker(runtime_dir: str) -> Hops:
    import tensorbroker

    client = tensorbroker.connect(runtime_dir)
    name = f"python{os.getpid()}"
    publisher = client.create_stream(name, tensorbroker.TensorSpec(SHAPE, np.uint8))
    subscriber = client.subscribe(name)

    def hops(count: int) -> None:
        for mark in range(count):
            loan = publisher.acquire()
            np.asarray(loan)[0, 0, 0] = mark
            publisher.publish(loan)
            if np.asarray(subscriber.receive())[0, 0, 0] != mark:
                sys.exit("the wrong frame arrived")

    return hops


def through_iceoryx2() -> Hops:
    # By name, or the type checker would take the folder beside this file for it.
    iceoryx2 = importlib.import_module("iceoryx2")

    pixels: Any = ctypes.c_uint8 * int(np.prod(SHAPE))

    class Picture(ctypes.Structure):
        _fields_ = (("pixels", pixels),)

    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
    service = (
        node.service_builder(iceoryx2.ServiceName.new(f"python{os.getpid()}"))
        .publish_subscribe(Picture)
        .max_publishers(1)
        .max_subscribers(1)
        .history_size(0)
        .subscriber_max_buffer_size(1)
        .create()
    )
    publisher = service.publisher_builder().create()
    subscriber = service.subscriber_builder().create()

    # Its fastest way to an array: flat, from the bare address, and with no hold on the sample.
    def hops(count: int) -> None:
        for mark in range(count):
            loan = publisher.loan_uninit()
            np.frombuffer(pixels.from_address(loan.payload_ptr), np.uint8)[0] = mark
            loan.assume_init().send()
            frame = subscriber.receive()
            if np.frombuffer(pixels.from_address(frame.payload_ptr), np.uint8)[0] != mark:
                sys.exit("the wrong frame arrived")

    return hops


def time_hops(hops: Hops) -> list[float]:
    hops(FRAMES_IN_SAMPLE)
    samples = []
    for _ in range(SAMPLES_IN_TURN):
        start = time.monotonic_ns()
        hops(FRAMES_IN_SAMPLE)
        samples.append((time.monotonic_ns() - start) / FRAMES_IN_SAMPLE)
    return samples


if __name__ == "__main__":
    side = through_broker(sys.argv[2]) if sys.argv[1] == "tensorbroker" else through_iceoryx2()
    take_turns(lambda: time_hops(side))
