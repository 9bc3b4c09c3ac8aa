"""Waits that Ctrl-C can end. The library's waits ignore signals, so these use short slices."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ._errors import bad_argument

T = TypeVar("T")

SLICE_SECONDS = 0.1


def as_seconds(value: float | None, name: str) -> float:
    """Checks the timeout argument called `name`. None becomes infinity."""
    try:
        if value is not None and math.isnan(value):
            raise ValueError(f"{name} is a number of seconds or None, not NaN")
    except TypeError:
        raise bad_argument(name, "a number of seconds or None", value) from None
    return math.inf if value is None else float(value)


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._at = time.monotonic() + as_seconds(timeout, "a timeout")

    def passed(self) -> bool:
        return time.monotonic() >= self._at

    def remaining(self) -> float:
        return max(0.0, self._at - time.monotonic())

    def next_slice(self) -> float:
        return min(SLICE_SECONDS, self.remaining())


def in_slices(call: Callable[[float], T], timeout: float | None, *not_yet: type[Exception]) -> T:
    """Repeats `call(seconds)` with short waits, until it succeeds or `timeout` has passed.

    `not_yet` are the exceptions that `call` raises when its wait runs out.
    """
    deadline = Deadline(timeout)
    while True:
        seconds = deadline.next_slice()
        waited = Deadline(seconds / 2)
        try:
            return call(seconds)
        except not_yet:
            # If the call failed without waiting, more time will not help.
            if deadline.passed() or not waited.passed():
                raise


def ring(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


@contextmanager
def readable(fd: int) -> Iterator["asyncio.Future[None]"]:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()
    own = os.dup(fd)  # A loop allows one reader for each descriptor, and several tasks may wait.
    try:
        loop.add_reader(own, ring, future)
        yield future
    finally:
        loop.remove_reader(own)
        os.close(own)
