"""A worker of a service."""

import asyncio
from types import TracebackType

import numpy as np

from . import _native
from ._closing import Closing
from ._errors import DeadlineExceededError
from ._layouts import LayoutLike
from ._native import Loan
from ._receiving import Selectable
from ._sources import Data, Source
from ._waiting import Deadline, as_seconds


class Request(Closing[_native.Request]):
    """One request to a service. One thread at a time may use it.

    It is answered once, which closes it and its frame. If it is closed or dropped unanswered, its
    caller gets an error. A `with` block that raises sends the exception's text.
    """

    def __init__(self, native: _native.Request) -> None:
        super().__init__(native)
        self.frame = native.frame()
        """What the caller sent, with its user_data."""
        self.deadline_ns = native.deadline_ns()
        """The time.monotonic_ns() at which the caller stops waiting."""

    @property
    def wanted(self) -> bool:
        """False once the call has been cancelled, is late, or has lost its caller."""
        return not self.closed and self._native.wanted()

    def acquire(self, layout: LayoutLike) -> Loan:
        """Memory to write the reply in."""
        return self._native.acquire(layout)

    def reply(self, loan: Loan, *, user_data: bytes = b"") -> None:
        """Sends `loan` and closes it. Its arrays become private."""
        self._native.reply(loan, user_data)
        self.close()

    def reply_copy(self, data: Data, *, user_data: bytes = b"") -> None:
        """Acquires a loan, copies in what Client.clone() takes, and sends it."""
        if type(data) is np.ndarray and self._native.reply_dense(data, user_data):
            return self.close()
        source = Source(data)
        with self.acquire(source.layout()) as loan:
            source.copy_to(loan)
            self.reply(loan, user_data=user_data)

    def fail(self, message: str, code: str = "UNKNOWN") -> None:
        """The caller gets the Error with this code, and the first 256 bytes of `message`."""
        self._native.fail(code, str(message).encode(errors="backslashreplace"))
        self.close()

    def close(self) -> None:
        """Lets go of it. If it has not been answered, its caller gets an error."""
        self.frame.close()
        super().close()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is not None and not self.closed:
                self.fail(f"{type(error).__name__}: {error}")
        finally:
            self.close()


class Server(Selectable[_native.Server, Request]):
    """Made by Client.serve(). Threads may share it.

    `for` and `async for` give requests until it is closed. Those that are no longer wanted are
    skipped. Closing it fails no request.
    """

    _NOTHING = b"the service has no new request"
    _was_full = False

    def receive_batch(
        self, most: int, wait: float = 0.0, timeout: float | None = None
    ) -> list[Request]:
        """From 1 to `most` requests. It waits as receive() does, and `wait` for more."""
        batch = self._receive_batch(
            lambda *args: self._native.receive_batch(*args), most, wait, timeout
        )
        return [Request(each) for each in batch]

    async def receive_batch_async(
        self, most: int, wait: float = 0.0, timeout: float | None = None
    ) -> list[Request]:
        """As receive_batch(), under asyncio. Cancelling it loses nothing.

        It takes no request until all of `wait` has passed, unless the last batch was full.
        """
        deadline, wait = Deadline(timeout), as_seconds(wait, "wait")
        while True:
            if await self._wait_async(deadline) and not self._was_full and not self.closed:
                await asyncio.sleep(wait)
            self._was_full = False
            try:
                batch = self.receive_batch(most, timeout=0)
            except DeadlineExceededError:
                if deadline.passed():
                    raise
            else:
                self._was_full = len(batch) == most
                return batch

    def _next_item(self, timeout: float, interrupter: _native.Interrupter | None) -> Request | None:
        native = self._native.receive(timeout, interrupter)
        return None if native is None else Request(native)
