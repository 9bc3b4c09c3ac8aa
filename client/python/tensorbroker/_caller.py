"""Calling a service."""

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from . import _native
from ._errors import ResourceExhaustedError, UnavailableError
from ._layouts import LayoutLike
from ._native import Frame, Layout, Loan
from ._sources import Data, Source
from ._waiting import Deadline, Waitable, as_seconds, readable, ring, wait_on

T = TypeVar("T")

_NO_PLACE = (ResourceExhaustedError, UnavailableError)


class _Sleepers:
    """The asyncio tasks that wait on one caller, for a reply or for room to send a request.

    Any call into the native caller collects every reply that has arrived, even those of other
    tasks, and the descriptor then stops being readable. So a task that has made such a call must
    wake the tasks whose wait is over.
    """

    # The descriptor does not signal a deadline or a dropped loan, so sleepers also poll.
    _LOOK_AGAIN_SECONDS = 0.02

    def __init__(self, native: _native.Caller) -> None:
        self._native = native
        self._asleep: dict[asyncio.Future[None], Callable[[], bool] | None] = {}

    def wake(self, *, place_freed: bool = False) -> None:
        for future, is_over in list(self._asleep.items()):
            if place_freed if is_over is None else is_over():
                future.get_loop().call_soon_threadsafe(ring, future)

    async def until(self, attempt: Callable[[], T | None], is_over: Callable[[], bool] | None) -> T:
        """Repeats `attempt` until it gives a result, and sleeps in between.

        `is_over` says whether the awaited reply has come. It is None for a wait for room.
        """
        while True:
            result = attempt()
            self.wake(place_freed=result is not None and is_over is not None)
            if result is not None:
                return result
            with readable(self._native.fd()) as future:
                self._asleep[future] = is_over
                try:
                    await asyncio.wait([future], timeout=self._LOOK_AGAIN_SECONDS)
                finally:
                    del self._asleep[future]


class PendingReply:
    """The reply to a request that Caller.send() has sent.

    Dropping it discards the reply. One thread at a time may use it.
    """

    def __init__(self, native: _native.PendingReply, sleepers: _Sleepers) -> None:
        self._native = native
        self._sleepers = sleepers

    def wait(self, timeout: float | None = None) -> bool:
        """Waits up to `timeout` seconds, and says whether get() would now return at once."""
        return self._native.wait(as_seconds(timeout, "a timeout"))

    def get(self) -> Frame:
        """Waits for the reply, until the call's deadline, and gives it once."""
        return self._native.get()

    async def get_async(self) -> Frame:
        """As get(), under asyncio."""
        await self._sleepers.until(lambda: self._native.wait(0) or None, self._native.ready)
        return self._native.get()


class Caller(Waitable[_native.Caller]):
    """Calls a service. Made by Client.create_caller(); threads and tasks may share it.

    A request is either a loan from acquire(), which is sent with no copy, or anything that
    Client.clone() takes, which is copied into a loan. `timeout` covers the whole call. If a worker
    dies, its requests are copied to another worker up to `retries` times, and then raise
    UnavailableError. A caller can hold 2 * max_outstanding replies from each worker at once.
    """

    def __init__(self, native: _native.Caller) -> None:
        super().__init__(native)
        self._sleepers: _Sleepers | None = _Sleepers(native)
        self._turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = (
            WeakKeyDictionary()
        )

    @property
    def worker_count(self) -> int:
        """How many workers it can reach now."""
        return self._native.worker_count()

    def acquire(self, layout: LayoutLike, timeout: float | None = 10.0) -> Loan:
        """Memory to write a request in, for the worker that this caller has loaded least."""
        wanted = Layout(layout)
        return wait_on([self], lambda *wait: self._native.acquire(wanted, *wait), timeout)

    async def acquire_async(self, layout: LayoutLike, timeout: float | None = 10.0) -> Loan:
        """As acquire(), under asyncio. Tasks get their loans in the order in which they asked."""
        wanted, deadline = Layout(layout), Deadline(timeout)

        def attempt() -> Loan | None:
            try:
                return self._native.acquire(wanted, 0, _native.Interrupter())
            except _NO_PLACE:
                if deadline.passed():
                    raise
                return None

        async with self._turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            return await self._open_sleepers().until(attempt, None)

    def send(
        self,
        request: Loan | Data,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> PendingReply:
        """Sends a request, and closes its loan. It waits only if an array needs a loan first."""
        deadline = Deadline(timeout)
        if not isinstance(request, Loan):
            source = Source(request)
            with self.acquire(source.layout(), timeout) as loan:
                source.copy_to(loan)
                left = deadline.remaining()
                return self.send(loan, timeout=left, retries=retries, user_data=user_data)
        sent = self._native.send(request, deadline.remaining(), retries, user_data)
        return PendingReply(sent, self._open_sleepers())

    def call(
        self,
        request: Loan | Data,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> Frame:
        """Sends a request, and waits for its reply."""
        return self.send(request, timeout=timeout, retries=retries, user_data=user_data).get()

    async def call_async(
        self,
        request: Loan | Data,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> Frame:
        """As call(), under asyncio. Cancelling it discards the reply."""
        deadline = Deadline(timeout)
        if not isinstance(request, Loan):
            source = Source(request)
            request = await self.acquire_async(source.layout(), timeout)
            source.copy_to(request)
        sent = self.send(
            request, timeout=deadline.remaining(), retries=retries, user_data=user_data
        )
        return await sent.get_async()

    def close(self) -> None:
        self._sleepers = None
        super().close()

    def _open_sleepers(self) -> _Sleepers:
        return self._sleepers or _Sleepers(self._native)  # Once closed, `_native` raises.
