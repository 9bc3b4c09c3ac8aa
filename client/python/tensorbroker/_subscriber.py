"""The reading end of a stream."""

import asyncio
import logging
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native
from ._closing import Closing
from ._errors import StreamEndedError, UnavailableError, from_status
from ._native import Frame, Layout
from ._types import SubscriberStats
from ._waiting import Deadline

_log = logging.getLogger("tensorbroker")


class Subscriber(Closing[_native.Subscriber]):
    """Made by Client.subscribe(). Threads may share it; each frame goes to one of them.

    `for` and `async for` give frames until the stream ends or the subscriber is closed. If the
    publisher goes without ending it, they log a warning and wait for another.
    """

    @property
    def layout(self) -> Layout:
        """Of the last frame taken, or of the stream before the first."""
        return self._native.layout()

    @property
    def stream_id(self) -> int:
        return self._native.stream_id()

    @property
    def orphaned(self) -> bool:
        """The daemon was restarted without its state, so no other publisher can take over."""
        return self._native.orphaned()

    def stats(self) -> SubscriberStats:
        return SubscriberStats(*self._native.stats())

    def fileno(self) -> int:
        """Readable when receive() has news, until a receive(0) finds none. Do not read it."""
        return self._native.fd()

    def take(self, sequence: int) -> Frame:
        """The frame with this number, if it is still in the window. It never waits."""
        return self._native.take(sequence)

    def receive(self, timeout: float | None = None) -> Frame:
        """The next frame.

        With none, the error is DeadlineExceededError if the publisher is there, UnavailableError
        if it has gone, StreamEndedError or OrphanedError. The last three come at once the first
        time; later calls wait for a frame until their timeout.
        """
        deadline = Deadline(timeout)
        while (frame := self._attempt(self._wait(deadline), deadline)) is None:
            pass
        return frame

    async def receive_async(self, timeout: float | None = None) -> Frame:
        """As receive(), under asyncio. Cancelling it loses no frame."""
        deadline = Deadline(timeout)
        while (frame := self._attempt(await self._wait_async(deadline), deadline)) is None:
            pass
        return frame

    def __iter__(self) -> "Subscriber":
        return self

    def __next__(self) -> Frame:
        while True:
            news = self.closed or self._wait(_FOR_EVER)
            if (frame := self._step(news, StopIteration)) is not None:
                return frame

    def __aiter__(self) -> "Subscriber":
        return self

    async def __anext__(self) -> Frame:
        while True:
            news = self.closed or await self._wait_async(_FOR_EVER)
            if (frame := self._step(news, StopAsyncIteration)) is not None:
                return frame

    # A wait is one slice long, because close() and another thread's receive() ring no bell.
    def _wait(self, deadline: Deadline) -> bool:
        native = self._native  # It owns the descriptor.
        poller = select.poll()
        if (fd := native.fd()) < 0:
            return True  # A forked child, which the next call explains.
        poller.register(fd, select.POLLIN)
        return bool(poller.poll(deadline.next_slice() * 1000))

    async def _wait_async(self, deadline: Deadline) -> bool:
        if self._wait(_AT_ONCE):
            await asyncio.sleep(0)  # Or a busy stream would starve the other tasks.
            return True
        with _readable(self.fileno()) as readable:
            await asyncio.wait([readable], timeout=deadline.next_slice())
        return self.closed or self._wait(_AT_ONCE)

    def _attempt(self, news: bool, deadline: Deadline) -> Frame | None:
        if not news and not deadline.passed():
            return None
        frame = self._native.poll()
        if frame is None and deadline.passed():
            raise from_status("DEADLINE_EXCEEDED", b"the stream has no new frame")
        return frame

    def _step(self, news: bool, stop: type[Exception]) -> Frame | None:
        if self.closed:
            raise stop
        try:
            return self._native.poll()
        except StreamEndedError:
            raise stop from None
        except UnavailableError as error:
            if news:
                _log.warning("%s", error)
        return None


_FOR_EVER = Deadline(None)
_AT_ONCE = Deadline(0)


@contextmanager
def _readable(fd: int) -> Iterator["asyncio.Future[None]"]:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()

    def ring() -> None:
        if not future.done():
            future.set_result(None)

    own = os.dup(fd)  # A loop has one reader a descriptor, and several tasks may wait.
    try:
        loop.add_reader(own, ring)
        yield future
    finally:
        loop.remove_reader(own)
        os.close(own)
