"""Timeouts, and waits that close() ends. Ctrl-C ends any wait, through the binding."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from ._closing import Closing, Native
from ._errors import DeadlineExceededError, Error, ResourceExhaustedError, bad_argument
from ._native import Interrupter

T = TypeVar("T")

log = logging.getLogger("tensorbroker")

# How long a wait goes on before it logs what it waits for, and between two such warnings.
FIRST_WARNING_SECONDS = 5.0
NEXT_WARNING_SECONDS = 60.0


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


class Waitable(Closing[Native]):
    """An object whose waits end when another thread closes it."""

    def __init__(self, native: Native) -> None:
        super().__init__(native)
        self._wakers: set[Callable[[], object]] = set()

    def close(self) -> None:
        """Releases this object, and ends the waits on it. Whatever it gave out stays valid."""
        super().close()
        self._wake()

    def _wake(self) -> None:
        for waker in self._wakers.copy():
            waker()


def wait_on(
    ends: Sequence[Waitable[Any]], call: Callable[[float, Interrupter], T], timeout: float | None
) -> T:
    """Gives `call(seconds, interrupter)`, which starts again whenever one of `ends` is woken."""
    deadline = Deadline(timeout)
    while True:
        interrupter = Interrupter()
        waker = interrupter.interrupt
        try:
            for end in ends:
                end._wakers.add(waker)
            return call(deadline.remaining(), interrupter)
        except Error as error:
            if error.code != "CANCELLED" or not interrupter.interrupted():
                raise
        finally:
            for end in ends:
                end._wakers.discard(waker)


def wait_aloud(
    end: Waitable[Any], call: Callable[[float, Interrupter], T], timeout: float | None
) -> T:
    """As wait_on(), for a call whose error says what held it up. A long wait logs that."""
    deadline, patience = Deadline(timeout), FIRST_WARNING_SECONDS
    while deadline.remaining() > patience:
        warning = Deadline(patience)
        try:
            return wait_on([end], call, patience)
        except (DeadlineExceededError, ResourceExhaustedError) as error:
            if not warning.passed():
                raise
            log.warning("still waiting: %s", error)
        patience = NEXT_WARNING_SECONDS
    return wait_on([end], call, deadline.remaining())


@contextmanager
def reminding(awaited: str, timeout: float) -> Iterator[None]:
    """Logs what a long block waits for, where a wait in parts could miss something between two."""
    done = threading.Event()

    def remind() -> None:
        patience = FIRST_WARNING_SECONDS
        while not done.wait(patience):
            log.warning("still waiting for %s", awaited)
            patience = NEXT_WARNING_SECONDS

    reminder = threading.Thread(target=remind, name="tb-reminder", daemon=True)
    if timeout > FIRST_WARNING_SECONDS:
        reminder.start()
    try:
        yield
    finally:
        done.set()
        if reminder.ident is not None:
            reminder.join()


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
