"""Times one thing that a Python program does with a frame, or what it would do without us.

It is a member of a team, as team.h describes, and reports microseconds for each call.

usage: python_arrays.py CASE small|large RUNTIME_DIR
"""

import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from turns import take_turns

import tensorbroker

Call = Callable[[], object]
SIDES = {"small": (64, 48), "large": (1920, 1080)}
PAGE = 4096
CALLS_IN_TURN = 20


class Cases:
    """Each method prepares one, and gives the call to time. Pictures are RGB."""

    def __init__(self, size: str, runtime_dir: str) -> None:
        self.width, self.height = SIDES[size]
        self.pixels = np.ones((self.height, self.width, 3), np.uint8)
        self.client = tensorbroker.connect(runtime_dir)
        self.name = f"python{os.getpid()}"

    def _stream(self, layout: Any) -> tuple[tensorbroker.Publisher, tensorbroker.Subscriber]:
        return self.client.create_stream(self.name, layout), self.client.subscribe(self.name)

    def _pictures(self, format: str = "RGB") -> tuple[Any, Any]:
        return self._stream(tensorbroker.Layout.for_image(format, self.width, self.height))

    def _frame(self, format: str = "RGB") -> tensorbroker.Frame:
        publisher, subscriber = self._pictures(format)
        loan = publisher.acquire()
        np.asarray(loan.buffers()[0]).fill(100)
        publisher.publish(loan)
        frame: tensorbroker.Frame = subscriber.receive()
        return frame

    def _reading(self, as_array: Callable[[Any], np.ndarray]) -> Call:
        frame = self._frame()
        return lambda: as_array(frame).reshape(-1)[::PAGE].max()

    def read(self) -> Call:
        return self._reading(np.asarray)

    def read_copy_on_write(self) -> Call:
        return self._reading(np.from_dlpack)

    def fill(self, keeps_array: bool = False) -> Call:
        publisher, _ = self._pictures()

        def fill() -> None:
            loan = publisher.acquire()
            array: Any = np.asarray(loan)
            array.fill(7)
            if not keeps_array:
                del array
            publisher.publish(loan)

        return fill

    def fill_and_keep(self) -> Call:
        return self.fill(keeps_array=True)

    def numpy_copy(self) -> Call:
        return np.asarray(self._frame()).copy

    def clone(self) -> Call:
        return self._frame().clone

    def publish_copy(self) -> Call:
        publisher, subscriber = self._pictures()
        return lambda: (publisher.publish_copy(self.pixels), np.asarray(subscriber.receive()))

    def put(self) -> Call:
        return lambda: self.client.put(self.name, self.pixels)

    def open(self) -> Call:
        self.client.put(self.name, self.pixels)
        return lambda: np.asarray(self.client.open(self.name))

    def _file(self) -> str:
        return f"/proc/self/fd/{os.open('/dev/shm', os.O_TMPFILE | os.O_RDWR)}"

    def save(self, path: str = "") -> Call:
        path = path or self._file()

        def save() -> None:
            with open(path, "wb") as file:
                np.save(file, self.pixels)

        return save

    def load(self) -> Call:
        self.save(path := self._file())()
        return lambda: np.load(path, mmap_mode="r")

    def send_handle(self) -> Call:
        tensor = self.client.clone(self.pixels)
        return lambda: ForkingPickler.loads(ForkingPickler.dumps(tensor))

    def send_array(self) -> Call:
        return lambda: ForkingPickler.loads(ForkingPickler.dumps(self.pixels))

    def slice(self) -> Call:
        frame = self._frame()
        return lambda: frame[8:40, 8:40]

    def numpy_slice(self) -> Call:
        frame = self._frame()
        return lambda: np.asarray(frame)[8:40, 8:40]

    def to_bgr(self) -> Call:
        return self._frame("NV12").to_bgr

    def opencv_to_bgr(self) -> Call:
        import cv2

        cv2.setNumThreads(1)
        stacked = np.full((self.height * 3 // 2, self.width), 100, np.uint8)
        return lambda: cv2.cvtColor(stacked, cv2.COLOR_YUV2BGR_NV12)

    def _detections(self) -> "itertools.cycle[np.ndarray]":
        """No list has the length of the one before it."""
        return itertools.cycle([np.ones((count, 6), np.float32) for count in range(15, 26)])

    def detections(self) -> Call:
        publisher, subscriber = self._stream(tensorbroker.TensorSpec((100, 6), np.float32))
        lists = self._detections()
        return lambda: (publisher.publish_copy(next(lists)), np.asarray(subscriber.receive()))

    def detections_by_pipe(self) -> Call:
        (near, far), lists = multiprocessing.Pipe(), self._detections()

        def cross() -> object:
            near.send(next(lists))
            return far.recv()

        return cross


def time_calls(call: Call) -> list[float]:
    call()
    samples = []
    for _ in range(CALLS_IN_TURN):
        start = time.monotonic_ns()
        call()
        samples.append((time.monotonic_ns() - start) / 1000)
    return samples


if __name__ == "__main__":
    chosen = getattr(Cases(*sys.argv[2:]), sys.argv[1])()
    take_turns(lambda: time_calls(chosen))
