"""The writing end of a stream."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import TypeAlias

import numpy as np

from . import _native
from ._errors import Error
from ._fitting import UNTYPED, Fitting
from ._layouts import LayoutLike
from ._native import Frame, Layout, Loan, Tensor, TensorSet
from ._sources import Data, Source
from ._types import FrameId, FrameMetadata
from ._waiting import Waitable, as_seconds, log, wait_aloud

Sources: TypeAlias = Frame | FrameId | Sequence[Frame | FrameId] | None
Forwardable: TypeAlias = TensorSet | Tensor | Sequence[TensorSet | Tensor]
_SETTLE_SECONDS = 10


class Publisher(Waitable[_native.Publisher]):
    """Made by Client.create_stream(). Threads may share it.

    A `with` block that finishes ends the stream. After an exception or close(), subscribers are
    told only that the publisher has gone, and wait for another.
    """

    def __init__(self, native: _native.Publisher) -> None:
        super().__init__(native)
        self._fitting = Fitting(native.layout() if native.has_layout() else None)
        # Set by publish_after(). It runs at close(), when this is dropped, or at exit.
        self._settle: Callable[[], object] | None = None

    @property
    def layout(self) -> Layout:
        """The layout that a loan has, unless acquire() is given another."""
        return self._native.layout()

    @property
    def stream_id(self) -> int:
        """The number that stands for this stream in a FrameId."""
        return self._native.stream_id()

    @property
    def orphaned(self) -> bool:
        """The daemon has gone, without its state, so nobody can join until the stream heals."""
        return self._native.orphaned()

    @property
    def subscriber_count(self) -> int:
        """How many subscribers it has now."""
        return self._native.subscriber_count()

    def fileno(self) -> int:
        """A descriptor for select() and the like. Do not read it.

        It is readable until acquire(), publish() or wait_for_subscribers() runs out of time, and
        again once that call may succeed.
        """
        return self._native.fd()

    def acquire(self, timeout: float | None = 1.0, *, layout: LayoutLike | None = None) -> Loan:
        """A slot to write a frame in, with whatever an earlier frame left there.

        `layout` is for this frame alone, and may have any size.
        """
        # A timeout of NaN, which alone differs from itself, goes the long way to its error.
        native = self._native_or_none or self._native  # The property costs a call.
        if layout is None and timeout == timeout and (loan := native.try_acquire()) is not None:
            return loan
        return self._await_loan(None if layout is None else Layout(layout), timeout)

    def _await_loan(self, layout: Layout | None, timeout: float | None) -> Loan:
        return wait_aloud(self, lambda *wait: self._native.acquire(layout, *wait), timeout)

    def publish(
        self,
        loan: Loan,
        *,
        timestamp_ns: int | None = None,
        source: Sources = None,
        user_data: bytes = b"",
        timeout: float | None = None,
    ) -> int:
        """Gives the frame's sequence number, and closes `loan`. Its arrays become private.

        `source` is the frame that this one was made from, or several. Unless it is given, the
        timestamp is that of the first Frame among them, or else time.monotonic_ns(). It waits for a
        lossless subscriber that is behind, up to `timeout`, and logs a long wait. After an error
        the loan is still the caller's.
        """
        native = self._native_or_none or self._native
        if self._settle is not None:
            self.await_published()
        if (timeout is None or timeout == timeout) and (
            sequence := native.try_publish(loan, timestamp_ns, source, user_data)
        ):
            return sequence
        return self._await_turn(loan, timestamp_ns, source, user_data, timeout)

    def _await_turn(
        self,
        loan: Loan,
        timestamp_ns: int | None,
        source: Sources,
        user_data: bytes,
        timeout: float | None,
    ) -> int:
        return wait_aloud(
            self,
            lambda *wait: self._native.publish(loan, timestamp_ns, source, user_data, *wait),
            timeout,
        )

    def publish_after(
        self,
        loan: Loan,
        stream: object,
        *,
        timestamp_ns: int | None = None,
        source: Sources = None,
        user_data: bytes = b"",
        timeout: float | None = None,
    ) -> None:
        """As publish(), once the work that is on a CUDA stream now has finished. It does not block.

        If that work or the publishing fails, the frame is dropped, and the next call raises.
        """
        seconds = as_seconds(timeout, "timeout")
        self._native.publish_after(loan, stream, timestamp_ns, source, user_data, seconds)
        if self._settle is None:
            self._settle = weakref.finalize(self, _settle, self._native)

    def await_published(self, timeout: float | None = None) -> None:
        """Waits for the frames of publish_after(). publish() and end() do too."""
        self._native.await_published(as_seconds(timeout, "timeout"))

    def forward(
        self,
        frame: Forwardable,
        *,
        tensors: Data | None = None,
        metadata: FrameMetadata | None = None,
        keep_metadata: bool = True,
        timestamp_ns: int | None = None,
        source: Sources = None,
        user_data: bytes | None = None,
        timeout: float | None = None,
    ) -> int:
        """Publishes a received frame, or a crop or view of one, with no copy.

        A list of them makes one frame, which has them as its `parts`. The frame keeps its
        timestamp, sources and user data, unless others are given, and `metadata` is added to its
        own. `tensors` come after its own, and replace any with their names. They are a dict of
        arrays, which are copied, or a Loan of this publisher, which is then closed.
        """
        native = self._native_or_none or self._native
        if self._settle is not None:
            self.await_published()
        if isinstance(tensors, Mapping) and not tensors:
            tensors = None
        story = metadata, keep_metadata, timestamp_ns, source, user_data
        at_once = tensors is None and timeout == timeout
        if at_once and (sequence := native.forward(frame, None, *story, 0.0, None)):
            return sequence

        def send(loan: Loan | None) -> int:
            return wait_aloud(
                self, lambda *wait: native.forward(frame, loan, *story, *wait), timeout
            )

        if tensors is None or isinstance(tensors, Loan):
            return send(tensors)
        arrays = Source(tensors)
        with self._await_loan(arrays.layout(), timeout) as loan:
            arrays.copy_to(loan)
            return send(loan)

    def publish_copy(
        self,
        data: Data,
        *,
        metadata: FrameMetadata | None = None,
        timestamp_ns: int | None = None,
        source: Sources = None,
        user_data: bytes | None = None,
        timeout: float | None = None,
    ) -> int:
        """Acquires a loan, copies in what Client.clone() takes, and publishes it.

        If the stream has a layout, it must have those names, types and shapes, except that a first
        axis may be shorter or longer, unless it is a picture's. Lists take the stream's types, and
        may be empty. NV12 and I420 may be one array, as OpenCV has them. A Frame keeps its
        timestamp, sources, user data and metadata, unless others are given.
        """
        native, loan = self._native_or_none or self._native, None
        if isinstance(data, UNTYPED):
            data = self._fitting.convert(data)
        if type(data) is np.ndarray:
            known = self._fitting.of_arrays.get((data.shape, data.dtype))
            loan = None if known is None else native.try_copy(data, known)
        elif isinstance(data, Frame):
            metadata = data.metadata if metadata is None else metadata
            source = (data.sources or data.id) if source is None else source
            timestamp_ns = data.timestamp_ns if timestamp_ns is None else timestamp_ns
            user_data = data.user_data if user_data is None else user_data
        if loan is None:
            loan = self._copy(data, timeout)
        try:
            if metadata is not None:
                loan.set_metadata(metadata)
            return self.publish(
                loan,
                timestamp_ns=timestamp_ns,
                source=source,
                user_data=b"" if user_data is None else user_data,
                timeout=timeout,
            )
        except BaseException:
            loan.close()
            raise

    def _copy(self, data: Data, timeout: float | None) -> Loan:
        fitting = self._fitting
        arrays = Source(fitting.convert(data))
        layout = fitting.layout_for(arrays)
        loan = self._await_loan(layout, timeout)
        try:
            arrays.copy_to(loan)
        except BaseException:
            loan.close()
            raise
        if type(data) is np.ndarray:
            fitting.note(data, layout)
        return loan

    def set_layout(self, layout: LayoutLike) -> None:
        """The layout of later loans. Subscribers follow, and their frames stay valid."""
        self._native.set_layout(layout)
        self._fitting = Fitting(self._native.layout())

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        """Waits until it has `count` subscribers, so that they get the first frame."""
        wait_aloud(self, lambda *wait: self._native.wait_for_subscribers(count, *wait), timeout)

    def end(self) -> None:
        """Tells subscribers that no frame follows."""
        self.await_published()
        self._native.end()

    def close(self) -> None:
        """Lets go, after waiting up to 10 s for the frames of publish_after()."""
        super().close()
        if self._settle is not None:
            self._settle()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None and not self.closed:
            self.end()
        self.close()


def _settle(native: _native.Publisher) -> None:
    try:
        native.await_published(_SETTLE_SECONDS)
    except Error as error:
        log.warning("%s", error)
