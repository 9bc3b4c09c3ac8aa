"""Calling a service."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from . import _native
from ._caller_tasks import CallerTasks
from ._errors import from_status
from ._layouts import LayoutLike
from ._native import Frame, Layout, Loan
from ._publisher import Forwardable
from ._sources import Data, Source
from ._waiting import Deadline, Waitable, as_seconds, wait_on

_MOST_BYTES_COPIED_ON_THE_LOOP = 1 << 20
# How far map() runs ahead: before it has seen a reply, and then by the largest so far.
_FIRST_CALLS_AHEAD = 64
_MOST_BYTES_AHEAD = 256 << 20
_LEAST_CALLS_AHEAD = 4


class PendingReply:
    """The reply to a request that Caller.send() or Caller.forward() has sent.

    Dropping it discards the reply, and does not cancel the call. One thread at a time may use it,
    and any may cancel it.
    """

    def __init__(self, native: _native.PendingReply, tasks: CallerTasks) -> None:
        self._native = native
        self._tasks = tasks

    def wait(self, timeout: float | None = None) -> bool:
        """Waits up to `timeout` seconds, and says whether get() would now return at once."""
        return self._native.wait(as_seconds(timeout, "a timeout"))

    def get(self) -> Frame:
        """Waits for the reply, until the call's deadline, and gives it once."""
        return self._native.get()

    async def get_async(self) -> Frame:
        """As get(), under asyncio. If the task is cancelled, the call goes on."""
        await self._tasks.until_ended(self._native)
        return self._native.get()

    def cancel(self) -> None:
        """Ends the call, unless it has ended. No later receive() gives it to a worker."""
        self._native.cancel()


class Caller(Waitable[_native.Caller]):
    """Calls a service. Made by Client.create_caller(); threads and tasks may share it.

    A request is either a loan from acquire(), which is sent with no copy, or anything that
    Client.clone() takes, which is copied into a loan. `timeout` covers the whole call. If a worker
    dies that has begun a request, that is sent again up to `retries` times, and then raises
    UnavailableError.
    """

    def __init__(self, native: _native.Caller) -> None:
        super().__init__(native)
        self._tasks_or_none: CallerTasks | None = CallerTasks(native)

    @property
    def worker_count(self) -> int:
        """How many workers take requests now."""
        return self._native.worker_count()

    def acquire(self, layout: LayoutLike, timeout: float | None = 10.0) -> Loan:
        """Memory to write a request in. It waits until the service has a worker."""
        wanted = Layout(layout)
        return wait_on([self], lambda *wait: self._native.acquire(wanted, *wait), timeout)

    async def acquire_async(self, layout: LayoutLike, timeout: float | None = 10.0) -> Loan:
        """As acquire(), under asyncio. Tasks get loans of one size in the order they asked in."""
        return await self._tasks.acquire(Layout(layout), Deadline(timeout))

    def send(
        self,
        request: Loan | Data,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> PendingReply:
        """Sends a request, and closes its loan. It waits only if an array needs a loan first."""
        return PendingReply(self._send(request, timeout, retries, user_data), self._tasks)

    def forward(
        self,
        frame: Forwardable,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> PendingReply:
        """Sends a stream's frame, or a crop or view of one, with no copy. It never waits.

        A list of them makes one request, which has them as its `parts`. Workers need the right to
        read the stream.
        """
        sent = self._native.forward(frame, as_seconds(timeout, "a timeout"), retries, user_data)
        return PendingReply(sent, self._tasks)

    def call(
        self,
        request: Loan | Data,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> Frame:
        """Sends a request, and waits for its reply."""
        sent = self._send(request, timeout, retries, user_data)
        try:
            return sent.get()
        except BaseException:
            sent.cancel()
            raise

    async def call_async(
        self,
        request: Loan | Data,
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        user_data: bytes = b"",
    ) -> Frame:
        """As call(), under asyncio. Cancelling the task cancels the call."""
        native, tasks, deadline = self._native, self._tasks, Deadline(timeout)
        sent = None
        if type(request) is np.ndarray and not tasks.has_line(request.nbytes):
            sent = native.try_send_dense(request, deadline.remaining(), retries, user_data)
        if sent is None:
            loan = request if isinstance(request, Loan) else await _copy(request, tasks, deadline)
            sent = native.send(loan, deadline.remaining(), retries, user_data)
        try:
            await tasks.until_ended(sent)
        except BaseException:
            sent.cancel()
            raise
        return sent.get()

    def map(
        self,
        requests: Iterable[Loan | Data],
        *,
        timeout: float | None = 10.0,
        retries: int = 0,
        ahead: int = 256,
    ) -> Iterator[Frame]:
        """Gives the reply to each request, in order, with up to `ahead` calls under way at once.

        It has fewer where their replies would take over 256 MiB. It reads `requests` ahead, so use
        call() or forward() for live frames. `timeout` bounds the wait for each reply, from when the
        one before it was given. An error, or closing the iterator, cancels the calls that are left.
        """
        if ahead < 1:
            raise ValueError(f"ahead must be 1 or more, not {ahead}")
        return self._map(iter(requests), as_seconds(timeout, "a timeout"), retries, ahead)

    def close(self) -> None:
        """Releases the caller, and ends the waits on it. Replies that it gave stay valid."""
        tasks, self._tasks_or_none = self._tasks_or_none, None
        super().close()
        if tasks is not None:
            tasks.close()

    @property
    def _tasks(self) -> CallerTasks:
        return self._tasks_or_none or CallerTasks(self._native)  # Once closed, `_native` raises.

    def _send(
        self,
        request: Loan | Data,
        timeout: float | None,
        retries: int,
        user_data: bytes,
        expires: bool = True,
    ) -> _native.PendingReply:
        """Unless the call `expires`, the timeout bounds only the wait for a loan."""
        native, seconds = self._native, as_seconds(timeout if expires else None, "a timeout")
        if type(request) is np.ndarray and (
            sent := native.try_send_dense(request, seconds, retries, user_data)
        ):
            return sent
        if isinstance(request, Loan):
            return native.send(request, seconds, retries, user_data)
        deadline, source = Deadline(seconds), Source(request)
        with self.acquire(source.layout(), timeout) as loan:
            source.copy_to(loan)
            return native.send(loan, deadline.remaining(), retries, user_data)

    def _map(
        self, requests: Iterator[Loan | Data], timeout: float, retries: int, ahead: int
    ) -> Iterator[Frame]:
        calls: deque[_native.PendingReply] = deque()
        window, largest = min(ahead, _FIRST_CALLS_AHEAD), 1

        def next_reply() -> Frame:
            nonlocal window, largest
            if not calls[0].wait(timeout):
                raise from_status("DEADLINE_EXCEEDED", b"the service has not replied in time")
            reply = calls.popleft().get()
            largest = max(largest, reply.layout.nbytes)
            window = min(ahead, max(_MOST_BYTES_AHEAD // largest, _LEAST_CALLS_AHEAD))
            return reply

        try:
            for request in requests:
                calls.append(self._send(request, timeout, retries, b"", expires=False))
                while calls and (len(calls) >= window or calls[0].ready()):
                    yield next_reply()
            while calls:
                yield next_reply()
        finally:
            for call in calls:
                call.cancel()


async def _copy(request: Data, tasks: CallerTasks, deadline: Deadline) -> Loan:
    source = Source(request)
    layout = source.layout()
    loan = await tasks.acquire(layout, deadline)
    if layout.nbytes <= _MOST_BYTES_COPIED_ON_THE_LOOP:
        source.copy_to(loan)
    else:
        await asyncio.to_thread(source.copy_to, loan)
    return loan
