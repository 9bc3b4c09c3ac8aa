"""A worker of a service."""

from types import TracebackType

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import LayoutLike, as_layout, as_numbers, dense_layout
from ._closing import Closing
from ._native import Loan
from ._receiving import Receiving


class Request(Closing[_native.Request]):
    """It is answered once, which closes it and its frame. One thread at a time may use it.

    If it is closed or dropped unanswered, its caller gets an error. A `with` block that raises
    sends the exception's text.
    """

    def __init__(self, native: _native.Request) -> None:
        super().__init__(native)
        self.frame = native.frame()
        """What the caller sent, with its user_data."""
        self.deadline_ns = native.deadline_ns()
        """The time.monotonic_ns() at which the caller stops waiting."""

    def acquire(self, layout: LayoutLike) -> Loan:
        """Memory to write the reply in."""
        return self._native.acquire(as_layout(layout))

    def reply(self, loan: Loan, *, user_data: bytes = b"") -> None:
        """Sends `loan` and closes it. Its arrays must not be written any more."""
        self._native.reply(loan, user_data)
        self.close()

    def reply_copy(self, data: ArrayLike, *, user_data: bytes = b"") -> None:
        """Acquires a loan, copies in an array, and sends it."""
        array = as_numbers(data)
        with self.acquire(dense_layout(array.shape, array.dtype.name)) as loan:
            np.copyto(np.asarray(loan), array)
            self.reply(loan, user_data=user_data)

    def fail(self, message: str, code: str = "UNKNOWN") -> None:
        """The caller gets the Error with this code, and the first 256 bytes of `message`."""
        self._native.fail(code, message.encode(errors="backslashreplace"))
        self.close()

    def close(self) -> None:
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


class Server(Receiving[_native.Server, Request]):
    """Made by Client.serve(). Threads may share it.

    `for` and `async for` give requests until it is closed. Those past their deadline are skipped.
    """

    _NOTHING = b"the service has no new request"

    def _poll(self) -> Request | None:
        native = self._native.poll()
        return None if native is None else Request(native)
