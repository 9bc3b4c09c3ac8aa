"""The waiting that subscribers and servers share: blocking, under asyncio, and in loops."""

import asyncio
import logging
import select
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Generic, Protocol, TypeVar

from ._closing import Closing
from ._errors import OrphanedError, StreamEndedError, UnavailableError, from_status
from ._waiting import Deadline, readable

log = logging.getLogger("tensorbroker")


class Pollable(Protocol):
    def fd(self) -> int: ...


Native = TypeVar("Native", bound=Pollable)
Item = TypeVar("Item")
T = TypeVar("T")

_FOR_EVER = Deadline(None)
_AT_ONCE = Deadline(0)
# "Trouble" below means one of these errors, which last until a publisher or a daemon is back.
_TROUBLE = (StreamEndedError, UnavailableError, OrphanedError)


class Receiving(Closing[Native], Generic[Native, Item], ABC):
    _NOTHING = b"the stream has no new frame"
    # How often trouble has been reported. The descriptor tells only one waiter of it, and the
    # others notice that this count has changed.
    _troubles = 0
    # Whether the last poll reported trouble. Another poll would report it again at once, so the
    # next call first waits for the descriptor.
    _troubled = False

    @abstractmethod
    def _poll(self) -> Item | None: ...

    def fileno(self) -> int:
        """A descriptor for select() and the like. Do not read it.

        It becomes readable when receive() has something to report, and stays so until a receive(0)
        finds nothing. As with a socket, it is at times readable with nothing to report.
        """
        return self._native.fd()

    def receive(self, timeout: float | None = None) -> Item:
        """Waits for the next frame or request. After `timeout`, raises DeadlineExceededError."""
        if not self._troubled and timeout == timeout:  # NaN is refused below.
            try:
                if (item := self._poll()) is not None:
                    return item
            except _TROUBLE:
                self._note_trouble()
                raise
        return self._receive(self._poll, timeout)

    async def receive_async(self, timeout: float | None = None) -> Item:
        """As receive(), under asyncio. Cancelling it loses nothing."""
        return await self._receive_async(self._poll, timeout)

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        return self._next(self._poll)

    def __aiter__(self) -> AsyncIterator[Item]:
        return self

    async def __anext__(self) -> Item:
        return await self._next_async(self._poll)

    def _receive(self, poll: Callable[[], T | None], timeout: float | None) -> T:
        deadline, troubles = Deadline(timeout), self._troubles
        while True:
            news = self._wait(deadline) or self._troubles != troubles
            if (item := self._attempt(poll, news, deadline)) is not None:
                return item

    async def _receive_async(self, poll: Callable[[], T | None], timeout: float | None) -> T:
        deadline, troubles = Deadline(timeout), self._troubles
        while True:
            news = await self._wait_async(deadline) or self._troubles != troubles
            if (item := self._attempt(poll, news, deadline)) is not None:
                return item

    def _next(self, poll: Callable[[], T | None]) -> T:
        while True:
            if not self._troubled and (item := self._step(poll, True, StopIteration)) is not None:
                return item
            news = self.closed or self._wait(_FOR_EVER)
            if (item := self._step(poll, news, StopIteration)) is not None:
                return item

    async def _next_async(self, poll: Callable[[], T | None]) -> T:
        while True:
            news = self.closed or await self._wait_async(_FOR_EVER)
            if (item := self._step(poll, news, StopAsyncIteration)) is not None:
                return item

    # Waits for one slice at most, because neither close() nor another thread's receive() makes the
    # descriptor readable.
    def _wait(self, deadline: Deadline) -> bool:
        native = self._native  # It owns the descriptor.
        poller = select.poll()
        if (fd := native.fd()) < 0:
            # There is no descriptor, so poll. Either the process has run out of them, or this is a
            # forked child and the next call raises.
            poller.poll(min(1.0, deadline.next_slice() * 1000))
            return True
        poller.register(fd, select.POLLIN)
        return bool(poller.poll(deadline.next_slice() * 1000))

    async def _wait_async(self, deadline: Deadline) -> bool:
        if self._wait(_AT_ONCE):
            await asyncio.sleep(0)  # Or a busy stream would starve the other tasks.
            return True
        with readable(self.fileno()) as news:
            await asyncio.wait([news], timeout=deadline.next_slice())
        return self.closed or self._wait(_AT_ONCE)

    def _attempt(self, poll: Callable[[], T | None], news: bool, deadline: Deadline) -> T | None:
        if not news and not deadline.passed():
            return None
        try:
            item = poll()
        except _TROUBLE:
            self._note_trouble()
            raise
        self._troubled = False
        if item is None and deadline.passed():
            raise from_status("DEADLINE_EXCEEDED", self._NOTHING)
        return item

    def _step(self, poll: Callable[[], T | None], news: bool, stop: type[Exception]) -> T | None:
        if self.closed:
            raise stop
        try:
            item = poll()
        except StreamEndedError:
            self._note_trouble()
            raise stop from None
        except (UnavailableError, OrphanedError) as error:
            self._note_trouble()
            if news:
                log.warning("%s", error)
            return None
        self._troubled = False
        return item

    def _note_trouble(self) -> None:
        self._troubles += 1
        self._troubled = True
