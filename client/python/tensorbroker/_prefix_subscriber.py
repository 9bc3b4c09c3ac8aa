"""One subscriber to many streams."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from . import _native
from ._errors import OrphanedError, ResourceExhaustedError, UnavailableError
from ._native import Frame, Interrupter
from ._receiving import Selectable
from ._types import SubscriberStats


class StreamEvent(NamedTuple):
    """A frame, or a stream's arrival or departure.

    A stream arrives before its first frame. It departs after its last, when its publisher has gone.
    """

    kind: Literal["frame", "arrived", "departed"]
    stream: str
    frame: Frame | None


class PrefixSubscriber(Selectable[_native.PrefixSubscriber, Frame]):
    """A subscriber to every stream under a prefix, made by Client.subscribe_all().

    Streams that have frames waiting take turns, and a frame's stream_name says where it is from.
    `for` and `async for` give frames until the subscriber is closed.

    An error other than a timeout is about one stream, which it names, and the others carry on. If a
    stream refuses the subscription, or no more of its frames can be held, a loop logs that and does
    not raise.
    """

    _NOTHING = b"no stream has a new frame"
    _PASSING = (UnavailableError, OrphanedError, ResourceExhaustedError)

    @property
    def streams(self) -> list[str]:
        """The names of the streams that have a publisher now, in byte order."""
        return self._native.streams()

    def stats(self) -> SubscriberStats:
        """The frame counts, summed over every stream so far."""
        return SubscriberStats(*self._native.stats())

    def receive_batch(
        self, most: int, wait: float = 0.0, timeout: float | None = None, *, newest: bool = False
    ) -> list[Frame]:
        """As Subscriber.receive_batch().

        With `newest`, the batch has only the newest frame of each stream, and skips earlier ones.
        It is then full when it has every stream.
        """
        return self._receive_batch(
            lambda *args: self._native.receive_batch(bool(newest), *args), most, wait, timeout
        )

    def receive_event(self, timeout: float | None = None) -> StreamEvent:
        """As receive(), but also reports each stream's arrival and departure."""
        return self._receive(self._next_event, timeout)

    async def receive_event_async(self, timeout: float | None = None) -> StreamEvent:
        """As receive_event(), under asyncio."""
        return await self._receive_async(self._next_event, timeout)

    def events(self) -> Iterator[StreamEvent]:
        """Each event, until the subscriber is closed."""
        return iter(lambda: self._next(self._next_event), None)

    def _next_item(self, timeout: float, interrupter: Interrupter | None) -> Frame | None:
        return self._native.receive(timeout, interrupter)

    def _next_event(self, timeout: float, interrupter: Interrupter | None) -> StreamEvent | None:
        event = self._native.receive_event(timeout, interrupter)
        return None if event is None else StreamEvent(*event)
