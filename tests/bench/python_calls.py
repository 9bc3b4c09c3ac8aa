"""Times a call to another process, which answers an array of 12 KB with the same.

It is a member of a team, as team.h describes, and reports nanoseconds for each call. A pipe
carries either pickled arrays, or bare bytes whose type and shape both ends must know.

usage: python_calls.py tensorbroker|pipe|pipe_of_bytes RUNTIME_DIR
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from turns import take_turns

PICTURE = np.zeros((64, 64, 3), np.uint8)
CALLS_IN_TURN = 200

Call = Callable[[np.ndarray], np.ndarray]


def start_worker(work: Callable[[], None]) -> None:
    """It has one core, and this process another."""
    cores = sorted(os.sched_getaffinity(0))
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    os.sched_setaffinity(0, cores[-1:])
    worker.start()
    os.sched_setaffinity(0, cores[:1])


def through_broker(runtime_dir: str) -> Call:
    import tensorbroker

    name = f"python{os.getpid()}"

    def work() -> None:
        for request in tensorbroker.connect(runtime_dir).serve(name):
            request.reply_copy(np.asarray(request.frame))

    start_worker(work)
    caller = tensorbroker.connect(runtime_dir).create_caller(name)
    return lambda array: np.asarray(caller.call(array))


def through_pipe(send: Callable[[Any, np.ndarray], None], receive: Callable[[Any], Any]) -> Call:
    near, far = multiprocessing.Pipe()

    def work() -> None:
        while True:
            send(far, receive(far))

    def call(array: np.ndarray) -> Any:
        send(near, array)
        return receive(near)

    start_worker(work)
    return call


def time_calls(call: Call) -> list[float]:
    samples: list[float] = []
    for mark in range(CALLS_IN_TURN):
        PICTURE[0, 0, 0] = mark
        start = time.monotonic_ns()
        if call(PICTURE)[0, 0, 0] != mark:
            sys.exit("the wrong reply came back")
        samples.append(time.monotonic_ns() - start)
    return samples


def connect(side: str, runtime_dir: str) -> Call:
    if side == "tensorbroker":
        return through_broker(runtime_dir)
    if side == "pipe":
        return through_pipe(lambda end, array: end.send(array), lambda end: end.recv())
    return through_pipe(
        lambda end, array: end.send_bytes(array.ravel()),
        lambda end: np.ndarray(PICTURE.shape, PICTURE.dtype, end.recv_bytes()),
    )


if __name__ == "__main__":
    chosen = connect(*sys.argv[1:])
    take_turns(lambda: time_calls(chosen))
