"""One subscriber to many streams."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from . import _native
from ._native import Frame
from ._receiving import Receiving
from ._types import SubscriberStats


class StreamEvent(NamedTuple):
    """A frame, or a stream's arrival or departure.

    A stream arrives before its first frame. It departs after its last, when its publisher has gone.
    """

    kind: Literal["frame", "arrived", "departed"]
    stream: str
    frame: Frame | None


class PrefixSubscriber(Receiving[_native.PrefixSubscriber, Frame]):
    """A subscriber to every stream under a prefix, made by Client.subscribe_all().

    Streams that have frames waiting take turns, and a frame's stream_name says where it is from.
    `for` and `async for` give frames until the subscriber is closed.

    An error other than a timeout is about one stream, which it names, and the others carry on. If a
    stream refuses the subscription, a loop logs that and does not raise.
    """

    _NOTHING = b"no stream has a new frame"

    @property
    def streams(self) -> list[str]:
        """The names of the streams that have a publisher now, in byte order."""
        return self._native.streams()

    def stats(self) -> SubscriberStats:
        """The frame counts, summed over every stream so far."""
        return SubscriberStats(*self._native.stats())

    def receive_event(self, timeout: float | None = None) -> StreamEvent:
        """As receive(), but also reports each stream's arrival and departure."""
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
