"""Prints the microseconds that each 1080p RGB frame takes to become an array in another process.

usage: python_frames.py tensorbroker|multiprocessing RUNTIME_DIR
"""

import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorbroker

SHAPE = (1080, 1920, 3)
WARM_UP = 20  # Enough to go round the pool.
FRAMES = 100


def report(arrays: Iterable[NDArray[Any]], arrivals: Connection) -> None:
    for array in itertools.islice(arrays, WARM_UP + FRAMES):
        mark = int(array[-1, -1, -1])
        arrivals.send((time.monotonic_ns(), mark))


def measure(send: Callable[[int], None], arrivals: Connection) -> None:
    """One frame is under way at a time, and the receiver is asleep when it is sent."""
    micros = []
    for mark in range(WARM_UP + FRAMES):
        time.sleep(0.0002)
        start = time.monotonic_ns()
        send(mark)
        if not arrivals.poll(60):
            sys.exit("a frame did not arrive")
        end, seen = arrivals.recv()
        if seen != mark:
            sys.exit("the wrong frame arrived")
        micros.append((end - start) / 1000)
    print(*micros[WARM_UP:])


def through_broker(runtime_dir: str, ours: Connection, theirs: Connection) -> None:
    def receive() -> None:
        report(map(np.asarray, tensorbroker.connect(runtime_dir).subscribe("python")), theirs)

    def send(mark: int) -> None:
        loan = publisher.acquire()
        np.asarray(loan)[-1, -1, -1] = mark
        publisher.publish(loan)

    multiprocessing.get_context("fork").Process(target=receive, daemon=True).start()
    client = tensorbroker.connect(runtime_dir)
    publisher = client.create_stream("python", tensorbroker.TensorSpec(SHAPE, np.uint8))
    publisher.wait_for_subscribers(timeout=60)
    measure(send, ours)


def through_queue(ours: Connection, theirs: Connection) -> None:
    def receive() -> None:
        report((queue.get() for _ in itertools.count()), theirs)

    def send(mark: int) -> None:
        frame[-1, -1, -1] = mark
        queue.put(frame)

    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    frame = np.ones(SHAPE, np.uint8)
    context.Process(target=receive, daemon=True).start()
    measure(send, ours)


if __name__ == "__main__":
    if sys.argv[1] == "tensorbroker":
        through_broker(sys.argv[2], *multiprocessing.Pipe())
    else:
        through_queue(*multiprocessing.Pipe())
