"""The writing end of a stream."""

import time
from types import TracebackType

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import LayoutLike, as_layout, as_numbers
from ._closing import Closing
from ._errors import DeadlineExceededError, OrphanedError, ResourceExhaustedError
from ._native import Layout, Loan
from ._types import FrameId
from ._waiting import in_slices


class Publisher(Closing[_native.Publisher]):
    """Made by Client.create_stream(). Threads may share it.

    A `with` block that finishes ends the stream. After an exception or close(), subscribers are
    told only that the publisher has gone, and wait for another.
    """

    @property
    def layout(self) -> Layout:
        return self._native.layout()

    @property
    def stream_id(self) -> int:
        return self._native.stream_id()

    @property
    def orphaned(self) -> bool:
        """The daemon has gone, without its state, so nobody can join until the stream heals."""
        return self._native.orphaned()

    @property
    def subscriber_count(self) -> int:
        return self._native.subscriber_count()

    def acquire(self, timeout: float | None = 1.0) -> Loan:
        """A slot to write a frame in, with whatever an earlier frame left there."""
        # A timeout of NaN, which alone differs from itself, goes the long way to its error.
        native = self._native_or_none or self._native  # The property costs a call.
        if timeout == timeout and (loan := native.try_acquire()) is not None:
            return loan
        return self._await_loan(timeout)

    def _await_loan(self, timeout: float | None) -> Loan:
        return in_slices(
            lambda seconds: self._native.acquire(seconds),
            timeout,
            ResourceExhaustedError,  # Every loan is out.
            DeadlineExceededError,  # Every free slot has a device's fence on it.
        )

    def publish(
        self,
        loan: Loan,
        *,
        timestamp_ns: int | None = None,
        source: FrameId | None = None,
        user_data: bytes = b"",
        timeout: float | None = 1.0,
    ) -> int:
        """Gives the frame's sequence number, and closes `loan`, whose arrays must not be written.

        The timestamp is time.monotonic_ns() unless given. `timeout` is for lossless subscribers;
        after an error the loan is still the caller's.
        """
        native = self._native_or_none or self._native
        if timeout == timeout and (
            sequence := native.try_publish(loan, timestamp_ns, source or None, user_data)
        ):
            return sequence
        return self._await_turn(loan, timestamp_ns, source or None, user_data, timeout)

    def _await_turn(
        self,
        loan: Loan,
        timestamp_ns: int | None,
        source: FrameId | None,
        user_data: bytes,
        timeout: float | None,
    ) -> int:
        stamp = time.monotonic_ns() if timestamp_ns is None else timestamp_ns
        return in_slices(
            lambda seconds: self._native.publish(loan, stamp, source, user_data, seconds),
            timeout,
            DeadlineExceededError,
        )

    def publish_copy(
        self,
        data: ArrayLike,
        *,
        timestamp_ns: int | None = None,
        source: FrameId | None = None,
        user_data: bytes = b"",
        timeout: float | None = 1.0,
    ) -> int:
        """Acquires a loan, copies in an array of the stream's shape and type, and publishes it."""
        with self.acquire(timeout) as loan:
            _copy_exactly(loan, data)
            return self.publish(
                loan, timestamp_ns=timestamp_ns, source=source, user_data=user_data, timeout=timeout
            )

    def set_layout(self, layout: LayoutLike) -> None:
        """The layout of later loans. Subscribers follow, and their frames stay valid."""
        self._native.set_layout(as_layout(layout))

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        in_slices(
            lambda seconds: self._native.wait_for_subscribers(count, seconds),
            timeout,
            DeadlineExceededError,
            OrphanedError,  # It comes at once if the stream cannot heal.
        )

    def end(self) -> None:
        """Tells subscribers that no frame follows."""
        self._native.end()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None and not self.closed:
            self.end()
        self.close()


def _copy_exactly(loan: Loan, data: ArrayLike) -> None:
    array, target = as_numbers(data), np.asarray(loan)
    if array.shape != target.shape or array.dtype.name != target.dtype.name:
        raise ValueError(
            f"the stream carries {target.dtype}{list(target.shape)}, not "
            f"{array.dtype}{list(array.shape)}; convert the array, or call set_layout()"
        )
    np.copyto(target, array)
