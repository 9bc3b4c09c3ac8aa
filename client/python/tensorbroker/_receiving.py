"""The waiting that subscribers and servers share: blocking, under asyncio, and in loops."""

import asyncio
import math
import select
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Generic, Protocol, TypeAlias, TypeVar

from ._errors import (
    Error,
    OrphanedError,
    ResourceExhaustedError,
    StreamEndedError,
    UnavailableError,
    bad_argument,
    from_status,
)
from ._native import Interrupter
from ._waiting import Deadline, Waitable, as_seconds, log, readable, ring, wait_on


class Pollable(Protocol):
    def fd(self) -> int: ...


Native = TypeVar("Native", bound=Pollable)
Item = TypeVar("Item")
T = TypeVar("T")

_FOR_EVER = Deadline(None)
# "Trouble" below means one of these errors, which last until a publisher or a daemon is back.
_TROUBLE = (StreamEndedError, UnavailableError, OrphanedError)


# Gives the next item, or None if there is none within the timeout.
Receive: TypeAlias = Callable[[float, Interrupter | None], T | None]


class Receiving(Waitable[Native], Generic[Native, Item], ABC):
    _NOTHING = b"the stream has no new frame"
    # What a loop logs and outlasts.
    _PASSING: tuple[type[Error], ...] = (UnavailableError, OrphanedError)
    # The kind of error that the last call gave, if that was trouble, or one of those.
    _trouble: type[Error] | None = None
    _has_been_full = False  # A poll may then raise, though a wait would give a frame.
    # How often there has been new trouble. The descriptor tells only one waiter of it, and that one
    # wakes the others, which see that this count has changed.
    _troubles = 0

    @abstractmethod
    def _next_item(self, timeout: float, interrupter: Interrupter | None) -> Item | None: ...

    def receive(self, timeout: float | None = None) -> Item:
        """Waits for the next frame, match or request, or raises DeadlineExceededError."""
        return self._receive(self._next_item, timeout)

    async def receive_async(self, timeout: float | None = None) -> Item:
        """As receive(), under asyncio. Cancelling it loses nothing."""
        return await self._receive_async(self._next_item, timeout)

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        return self._next(self._next_item)

    def __aiter__(self) -> AsyncIterator[Item]:
        return self

    async def __anext__(self) -> Item:
        receive = self._next_item
        while True:
            news = self.closed or await self._wait_async(_FOR_EVER, ended_is_news=True)
            if (item := self._step(receive, 0.0, None, news, StopAsyncIteration)) is not None:
                return item

    def _receive_batch(
        self,
        receive: Callable[[int, float, float, Interrupter | None], T | None],
        most: int,
        wait: float,
        timeout: float | None,
    ) -> T:
        if not isinstance(most, Integral) or most < 1:
            raise bad_argument("most", "an integer of 1 or more", most)
        wait = as_seconds(wait, "wait")
        return self._receive(partial(receive, int(most), wait), timeout, lingers=wait > 0)

    def _receive(self, receive: Receive[T], timeout: float | None, lingers: bool = False) -> T:
        """If it `lingers`, even a zero timeout can wait, and close() must end that."""
        troubles = self._troubles  # Before the poll, during which another thread may hear of more.
        # Trouble that has been reported must not end the call before its timeout, as a poll would.
        polls = self._trouble is None and not self._has_been_full and not lingers
        # NaN, which alone differs from itself, is refused below.
        if polls and timeout == timeout and (item := self._attempt(receive, 0.0, None)) is not None:
            return item

        def wait(seconds: float, interrupter: Interrupter) -> T | None:
            # Trouble that another thread has been told of meanwhile would not end a wait.
            told = self._troubles != troubles and self._trouble in _TROUBLE
            if told and (item := self._attempt(receive, 0.0, None)) is not None:
                return item
            return self._attempt(receive, seconds, interrupter)

        if (item := wait_on([self], wait, timeout)) is not None:
            return item
        raise from_status("DEADLINE_EXCEEDED", self._NOTHING)

    async def _receive_async(self, receive: Receive[T], timeout: float | None) -> T:
        deadline = Deadline(timeout)
        while True:
            news = await self._wait_async(deadline)
            if (news or deadline.passed()) and (
                item := self._attempt(receive, 0.0, None)
            ) is not None:
                return item
            if deadline.passed():
                raise from_status("DEADLINE_EXCEEDED", self._NOTHING)

    def _next(self, receive: Receive[T]) -> T:
        def wait(_: float, interrupter: Interrupter) -> T | None:
            # An end that came before this wait began would not end it, so it polls once more.
            if (item := self._step(receive, 0.0, None, False, StopIteration)) is not None:
                return item
            return self._step(receive, math.inf, interrupter, True, StopIteration)

        item = self._step(receive, 0.0, None, False, StopIteration)
        while item is None:
            item = wait_on([self], wait, None)
        return item

    async def _wait_async(self, deadline: Deadline, ended_is_news: bool = False) -> bool:
        """Whether there may be news."""
        native, troubles = self._native, self._troubles  # The first owns the descriptor.
        if (fd := native.fd()) < 0:
            # Either the process has run out of them, or this is a forked child and a poll raises.
            await asyncio.sleep(min(0.001, deadline.remaining()))
            return True
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        if poller.poll(0) or (self._trouble is StreamEndedError and ended_is_news):
            await asyncio.sleep(0)  # Or a busy stream would starve the other tasks.
            return True
        with readable(fd) as news:
            waker = partial(news.get_loop().call_soon_threadsafe, ring, news)
            self._wakers.add(waker)
            try:
                if not self.closed and self._troubles == troubles:
                    left = deadline.remaining()
                    await asyncio.wait([news], timeout=None if math.isinf(left) else left)
            finally:
                self._wakers.discard(waker)
        return self.closed or self._troubles != troubles or bool(poller.poll(0))

    def _attempt(
        self, receive: Receive[T], timeout: float, interrupter: Interrupter | None
    ) -> T | None:
        try:
            item = receive(timeout, interrupter)
        except Error as error:
            self._note(error)
            raise
        self._trouble = None
        return item

    def _note(self, error: Error) -> None:
        self._has_been_full |= isinstance(error, ResourceExhaustedError)
        if isinstance(error, _TROUBLE + self._PASSING) and type(error) is not self._trouble:
            self._trouble = type(error)
            self._troubles += 1
            self._wake()

    def _step(
        self,
        receive: Receive[T],
        timeout: float,
        interrupter: Interrupter | None,
        news: bool,
        stop: type[Exception],
    ) -> T | None:
        """One call of a loop. With `news`, an error is new even if the last was of its kind."""
        if self.closed:
            raise stop
        before, was_full = self._trouble, self._has_been_full
        try:
            return self._attempt(receive, timeout, interrupter)
        except StreamEndedError:
            raise stop from None
        except self._PASSING as error:
            again = type(error) is before or (was_full and type(error) is ResourceExhaustedError)
            if news or not again:
                log.warning("%s", error)
            return None


class Selectable(Receiving[Native, Item], ABC):
    """One whose descriptor stays the same."""

    def fileno(self) -> int:
        """A descriptor for select() and the like. Do not read it.

        It becomes readable when receive() has something to report, and stays so until a receive(0)
        finds nothing. As with a socket, it is at times readable with nothing to report.
        """
        return self._native.fd()
