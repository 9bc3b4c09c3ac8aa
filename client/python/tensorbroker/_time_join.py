"""Frames of several streams that were taken at the same time."""

from collections.abc import Iterable

from . import _native
from ._errors import DeadlineExceededError, OrphanedError, StreamEndedError, UnavailableError
from ._native import Frame
from ._receiving import log
from ._subscriber import Subscriber, natives
from ._waiting import Deadline, Waitable, as_seconds, wait_on

# How long a wait goes on before it says why nothing matches, and between two such warnings.
_FIRST_WARNING_SECONDS = 5.0
_NEXT_WARNING_SECONDS = 60.0


class TimeJoin(Waitable[_native.TimeJoin]):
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
        """The next match. An error comes from the subscriber that the join was waiting for.

        If nothing has matched for 5 s, it logs why.
        """
        deadline, patience = Deadline(timeout), _FIRST_WARNING_SECONDS
        while True:
            last = deadline.remaining() <= patience
            seconds = min(deadline.remaining(), patience)
            try:
                return tuple(wait_on([self], lambda *wait: self._native.receive(*wait), seconds))
            except DeadlineExceededError as error:
                if last:
                    raise
                log.warning("%s", error)
            patience = _NEXT_WARNING_SECONDS

    def __iter__(self) -> "TimeJoin":
        return self

    def __next__(self) -> tuple[Frame, ...]:
        timeout: float | None = 0.0  # An end that has been reported would not end a wait.
        while not self.closed:
            try:
                return self.receive(timeout)
            except StreamEndedError:
                break
            except (UnavailableError, OrphanedError) as error:
                log.warning("%s", error)
            except DeadlineExceededError:
                pass
            except ValueError:
                if not self.closed:
                    raise
            timeout = None
        raise StopIteration
