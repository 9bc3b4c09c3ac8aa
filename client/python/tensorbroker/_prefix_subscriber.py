"""One subscriber to many streams."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from . import _native
from ._native import Frame
from ._receiving import Receiving
from ._types import SubscriberStats


class StreamEvent(NamedTuple):
    """A stream arrives before its frames, and departs after them when its publisher has gone."""

    kind: Literal["frame", "arrived", "departed"]
    stream: str
    frame: Frame | None


class PrefixSubscriber(Receiving[_native.PrefixSubscriber, Frame]):
    """Made by Client.subscribe_all(). Busy streams take turns; a frame's stream_name says which.

    `for` and `async for` give frames until it is closed. An error other than a timeout is about one
    stream, which it names, and the others carry on. A loop only logs a stream that refuses it.
    """

    _NOTHING = b"no stream has a new frame"

    @property
    def streams(self) -> list[str]:
        """Those that have a publisher now, in byte order."""
        return self._native.streams()

    def stats(self) -> SubscriberStats:
        """Sums over every stream so far."""
        return SubscriberStats(*self._native.stats())

    def receive_event(self, timeout: float | None = None) -> StreamEvent:
        """As receive(), with the arrivals and departures that it passes over."""
        return self._receive(self._poll_event, timeout)

    async def receive_event_async(self, timeout: float | None = None) -> StreamEvent:
        return await self._receive_async(self._poll_event, timeout)

    def events(self) -> Iterator[StreamEvent]:
        """Each event, until the subscriber is closed."""
        return iter(lambda: self._next(self._poll_event), None)

    def _poll(self) -> Frame | None:
        return self._native.poll()

    def _poll_event(self) -> StreamEvent | None:
        event = self._native.poll_event()
        return None if event is None else StreamEvent(*event)
