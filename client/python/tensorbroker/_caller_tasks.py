"""The asyncio tasks that wait on one caller, for a reply or for a loan."""

import asyncio
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from . import _native
from ._errors import from_status
from ._native import Interrupter, Layout, Loan
from ._waiting import Deadline, ring

_INSTANT = 1e-9  # With a timeout of 0, acquire would wait for the daemon.


@dataclass(eq=False)
class _Turn:
    """A task's place in line for a loan."""

    woken: "asyncio.Future[None]"


class CallerTasks:
    """It watches the caller's descriptor from each loop that has a task waiting."""

    def __init__(self, native: _native.Caller) -> None:
        self._native = native
        self._waiting: Counter[asyncio.AbstractEventLoop] = Counter()
        self._tags = itertools.count()
        self._replies: dict[int, asyncio.Future[None]] = {}
        # One line for each size of request, so that a small one never waits behind a large one.
        self._lines: dict[int, deque[_Turn]] = {}
        self._closed = False

    async def until_ended(self, call: _native.PendingReply) -> None:
        tag = next(self._tags)
        with self._listening() as loop:
            ended = self._replies[tag] = loop.create_future()
            try:
                call.watch(tag)
                await ended
            finally:
                del self._replies[tag]

    def has_line(self, nbytes: int) -> bool:
        return bool(self._lines.get(nbytes.bit_length()))

    async def acquire(self, layout: Layout, deadline: Deadline) -> Loan:
        line = self._lines.setdefault(layout.nbytes.bit_length(), deque())
        if not line and (loan := self._native.try_acquire(layout)) is not None:
            return loan
        with self._listening() as loop:
            turn = _Turn(loop.create_future())
            line.append(turn)
            try:
                while not self._closed:
                    if line[0] is turn and (loan := self._native.try_acquire(layout)) is not None:
                        return loan
                    if deadline.passed():
                        return self._native.acquire(layout, _INSTANT, Interrupter())
                    left = deadline.remaining()
                    await asyncio.wait([turn.woken], timeout=None if math.isinf(left) else left)
                    turn.woken = loop.create_future()
                raise ValueError("this Caller has been closed")
            finally:
                line.remove(turn)
                _wake_first(line)

    def close(self) -> None:
        """Ends the waits for loans. Calls that have been sent go on."""
        self._closed = True
        for line in list(self._lines.values()):
            _wake_first(line)

    @contextmanager
    def _listening(self) -> Iterator[asyncio.AbstractEventLoop]:
        loop = asyncio.get_running_loop()
        if (fd := self._native.fd()) < 0:
            self._native.take_ready()  # In a forked child, this says so.
            raise from_status(
                "RESOURCE_EXHAUSTED", b"this process is out of descriptors or threads"
            )
        if loop not in self._waiting:
            loop.add_reader(fd, self._hear)
        self._waiting[loop] += 1
        try:
            yield loop
        finally:
            self._waiting[loop] -= 1
            if self._waiting[loop] == 0:
                del self._waiting[loop]
                loop.remove_reader(fd)

    def _hear(self) -> None:
        for tag in self._native.take_ready():
            if (ended := self._replies.get(tag)) is not None:
                _wake(ended)
        for line in list(self._lines.values()):
            _wake_first(line)


def _wake_first(line: deque[_Turn]) -> None:
    with suppress(IndexError):
        _wake(line[0].woken)


def _wake(future: "asyncio.Future[None]") -> None:
    loop = future.get_loop()
    if loop is asyncio._get_running_loop():
        ring(future)
    elif not loop.is_closed():
        loop.call_soon_threadsafe(ring, future)
