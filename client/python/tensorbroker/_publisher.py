"""The writing end of a stream."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import TracebackType
from typing import TypeAlias

from . import _native
from ._arrays import dtype_of
from ._errors import Error
from ._layouts import LayoutLike
from ._native import Frame, Layout, Loan, Tensor, TensorSet
from ._receiving import log
from ._sources import Data, Source
from ._types import FrameId, FrameMetadata
from ._waiting import Waitable, as_seconds, wait_on

Sources: TypeAlias = Frame | FrameId | Sequence[Frame | FrameId] | None
Forwardable: TypeAlias = TensorSet | Tensor | Sequence[TensorSet | Tensor]
_Types: TypeAlias = Mapping[str, tuple[str, tuple[int, ...]]]
_SETTLE_SECONDS = 10


class Publisher(Waitable[_native.Publisher]):
    """Made by Client.create_stream(). Threads may share it.

    A `with` block that finishes ends the stream. After an exception or close(), subscribers are
    told only that the publisher has gone, and wait for another.
    """

    def __init__(self, native: _native.Publisher) -> None:
        super().__init__(native)
        # Set by publish_after(). It runs at close(), when this is dropped, or at exit.
        self._settle: Callable[[], object] | None = None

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
        return wait_on([self], lambda *wait: self._native.acquire(layout, *wait), timeout)

    def publish(
        self,
        loan: Loan,
        *,
        timestamp_ns: int | None = None,
        source: Sources = None,
        user_data: bytes = b"",
        timeout: float | None = 1.0,
    ) -> int:
        """Gives the frame's sequence number, and closes `loan`, whose arrays must not be written.

        `source` is the frame that this one was made from, or several. Unless it is given, the
        timestamp is that of the first Frame among them, or else time.monotonic_ns(). `timeout` is
        for lossless subscribers; after an error the loan is still the caller's.
        """
        native = self._native_or_none or self._native
        if self._settle is not None:
            self.await_published()
        if timeout == timeout and (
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
        return wait_on(
            [self],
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
        timeout: float | None = 1.0,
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
        timeout: float | None = 1.0,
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
            return wait_on(
                [self], lambda *wait: native.forward(frame, loan, *story, *wait), timeout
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
        timestamp_ns: int | None = None,
        source: Sources = None,
        user_data: bytes | None = None,
        timeout: float | None = 1.0,
    ) -> int:
        """Acquires a loan, copies in what Client.clone() takes, and publishes it.

        If the stream has a layout, it must have those names, types and shapes, except that a first
        axis may be shorter or longer, unless it is a picture's. That changes this frame alone. A
        Frame keeps its timestamp, sources, user data and metadata, as in forward().
        """
        arrays = Source(data)
        with self._acquire_for(arrays, timeout) as loan:
            arrays.copy_to(loan)
            if isinstance(data, Frame):
                loan.set_metadata(data.metadata)
                source = (data.sources or data.id) if source is None else source
                timestamp_ns = data.timestamp_ns if timestamp_ns is None else timestamp_ns
                user_data = data.user_data if user_data is None else user_data
            return self.publish(
                loan,
                timestamp_ns=timestamp_ns,
                source=source,
                user_data=b"" if user_data is None else user_data,
                timeout=timeout,
            )

    def _acquire_for(self, arrays: Source, timeout: float | None) -> Loan:
        if not self._native.has_layout():
            return self._await_loan(arrays.layout(), timeout)
        loan = self.acquire(timeout)
        try:
            if (resized := _resized(loan, arrays)) is None:
                return loan
        except ValueError:
            loan.close()
            raise
        loan.close()
        return self._await_loan(resized, timeout)

    def set_layout(self, layout: LayoutLike) -> None:
        """The layout of later loans. Subscribers follow, and their frames stay valid."""
        self._native.set_layout(layout)

    def wait_for_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        wait_on([self], lambda *wait: self._native.wait_for_subscribers(count, *wait), timeout)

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


def _resized(loan: Loan, source: Source) -> Layout | None:
    """The loan's layout with the source's lengths, or None if it has them already."""
    carried = {name: (each.dtype, each.shape) for name, each in source.targets_in(loan).items()}
    given = {name: (dtype_of(each), each.shape) for name, each in source.arrays.items()}
    if given == carried:
        return None
    layout = loan.layout
    if layout.image or _any_length(given) != _any_length(carried):
        raise ValueError(
            f"the stream carries {_describe(carried, given)}, not {_describe(given, carried)}; "
            "convert the data, or call set_layout()"
        )
    places = {spec.name: spec for spec in source.specs()}
    specs = []
    for name, spec in zip(carried, layout.tensors, strict=True):
        place = places[name]
        specs.append(replace(spec, shape=place.shape, strides=place.strides, offset=place.offset))
    return Layout(specs, metadata=layout.metadata)


def _any_length(types: _Types) -> dict[str, object]:
    return {name: (dtype, len(shape), shape[1:]) for name, (dtype, shape) in types.items()}


def _describe(types: _Types, other: _Types) -> str:
    """The first few of those in which the two differ."""
    texts = [
        f"{name!r} as " * bool(name) + f"{dtype}{list(shape)}"
        for name, (dtype, shape) in types.items()
        if other.get(name) != (dtype, shape)
    ]
    return ", ".join(texts[:4]) + ", ..." * (len(texts) > 4) or f"only {len(types)} tensors"
