"""Frames of several streams that were taken at the same time."""

from collections.abc import Iterable

from . import _native
from ._closing import Closing
from ._errors import DeadlineExceededError, OrphanedError, StreamEndedError, UnavailableError
from ._native import Frame
from ._receiving import log
from ._subscriber import Subscriber, natives
from ._waiting import SLICE_SECONDS, as_seconds, in_slices


class TimeJoin(Closing[_native.TimeJoin]):
    """Gives one frame of each subscriber, with timestamps at most `tolerance` seconds apart.

    It holds at most one frame of each. The others wait in their windows, so a stream's depth must
    cover the time by which it runs ahead of the rest. `for` gives matches until a stream ends.
    """

    def __init__(self, subscribers: Iterable[Subscriber], tolerance: float = 0.0) -> None:
        if not 0 <= as_seconds(tolerance, "tolerance") < 1e9:
            raise ValueError(f"tolerance is {tolerance}; it is in seconds, from 0 to under 1e9")
        super().__init__(_native.TimeJoin(natives(subscribers), round(tolerance * 1e9)))

    @property
    def unmatched(self) -> int:
        """How many frames the join has received and discarded for want of a match."""
        return self._native.unmatched()

    def receive(self, timeout: float | None = None) -> tuple[Frame, ...]:
        """The next match. An error comes from the subscriber that the join was waiting for."""
        return tuple(
            in_slices(lambda seconds: self._native.receive(seconds), timeout, DeadlineExceededError)
        )

    def __iter__(self) -> "TimeJoin":
        return self

    def __next__(self) -> tuple[Frame, ...]:
        warned = False
        while not self.closed:
            try:
                return self.receive(SLICE_SECONDS)
            except DeadlineExceededError:
                continue
            except StreamEndedError:
                break
            except (UnavailableError, OrphanedError) as error:
                if not warned:
                    log.warning("%s", error)
                warned = True
        raise StopIteration
