"""Waits that Ctrl-C can end. The library's own carry on through a signal."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.25


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise ValueError("a timeout is a number of seconds or None, not NaN")
        self._at = math.inf if timeout is None else time.monotonic() + timeout

    def passed(self) -> bool:
        return time.monotonic() >= self._at

    def next_slice(self) -> float:
        return max(0.0, min(SLICE_SECONDS, self._at - time.monotonic()))


def in_slices(call: Callable[[float], T], timeout: float | None, *not_yet: type[Exception]) -> T:
    """Repeats `call(seconds)`, which raises one of `not_yet` if it has waited that long in vain."""
    deadline = Deadline(timeout)
    while True:
        seconds = deadline.next_slice()
        waited = Deadline(seconds / 2)
        try:
            return call(seconds)
        except not_yet:
            # A refusal that comes at once is not for want of time.
            if deadline.passed() or not waited.passed():
                raise
