"""The reading end of a stream."""

from collections.abc import Iterable
from typing import cast

from . import _native
from ._errors import Error
from ._native import Frame, Interrupter, Layout
from ._receiving import Receiving, Selectable
from ._types import FrameId, SubscriberStats, Window
from ._waiting import as_seconds, wait_on


class Subscriber(Selectable[_native.Subscriber, Frame]):
    """The reading end of a stream, made by Client.subscribe().

    Threads may share it; each frame goes to one of them.

    With no frame, receive() raises DeadlineExceededError if the publisher is there,
    UnavailableError if it has gone, StreamEndedError if it ended the stream, or OrphanedError. The
    first call to meet one of the last three raises at once; later calls wait for a frame until
    their timeout.

    `for` and `async for` give frames until the stream ends or the subscriber is closed. If the
    publisher goes without ending it, or the daemon goes, they log a warning and wait.
    """

    @property
    def layout(self) -> Layout:
        """The layout of the last frame taken, or the stream's if none has been taken yet."""
        return self._native.layout()

    @property
    def stream_id(self) -> int:
        """The number that stands for this stream in a FrameId."""
        return self._native.stream_id()

    @property
    def orphaned(self) -> bool:
        """Whether the daemon has gone and lost its state, and no new one has the stream yet."""
        return self._native.orphaned()

    def receive(self, timeout: float | None = None) -> Frame:
        """Waits for the next frame, or raises DeadlineExceededError."""
        # The poll that _receive() starts with, without the three calls that lead to it.
        native, is_number = self._native_or_none, timeout is None or timeout == timeout
        if native is not None and is_number and self._trouble is None and not self._has_been_full:
            try:
                if (frame := native.receive(0.0, None)) is not None:
                    return frame
            except Error as error:
                self._note(error)
                raise
        return self._receive(self._next_item, timeout)

    def receive_batch(
        self, most: int, wait: float = 0.0, timeout: float | None = None
    ) -> list[Frame]:
        """From 1 to `most` frames. It waits for the first as receive() does, and `wait` for more.

        It ends early if no more can be held, or at an error, which the next call then raises.
        """
        return self._receive_batch(
            lambda *args: self._native.receive_batch(*args), most, wait, timeout
        )

    def stats(self) -> SubscriberStats:
        """How many frames it has received, has missed, and has yet to receive."""
        return SubscriberStats(*self._native.stats())

    def window(self) -> Window | None:
        """The frames that can be taken now, or None before the first is published."""
        window = Window(*self._native.window())
        return window if window.newest else None

    def take(self, sequence: int | FrameId) -> Frame:
        """The frame with this number or id, if it is still in the window. It never waits."""
        native = self._native
        return (
            native.take(sequence) if isinstance(sequence, tuple) else native.take_sequence(sequence)
        )

    def take_nearest(self, timestamp_ns: int, tolerance: float | None = None) -> Frame:
        """The window's frame that is nearest in time, if it is within `tolerance` seconds."""
        return self._native.take_nearest(timestamp_ns, as_seconds(tolerance, "tolerance"))

    def _next_item(self, timeout: float, interrupter: Interrupter | None) -> Frame | None:
        return (self._native_or_none or self._native).receive(timeout, interrupter)


def natives(subscribers: Iterable[Subscriber]) -> list[_native.Subscriber]:
    return [each._native for each in as_list(subscribers)]


def as_list(subscribers: Iterable[Subscriber]) -> list[Subscriber]:
    # Listing a lone subscriber would wait for all of its frames.
    listed = [None] if isinstance(subscribers, Receiving) else list(subscribers)
    if not all(isinstance(each, Subscriber) for each in listed):
        raise TypeError("this takes a list of subscribers that Client.subscribe() has made")
    return cast(list[Subscriber], listed)


def wait_any(subscribers: Iterable[Subscriber], timeout: float | None = None) -> Subscriber:
    """Sleeps until a subscriber has a frame or a new error to receive, and gives that subscriber.

    If several are ready, successive calls give them in turn.
    """
    listed = as_list(subscribers)
    index = wait_on(listed, lambda *wait: _native.wait_any(natives(listed), *wait), timeout)
    return listed[index]
