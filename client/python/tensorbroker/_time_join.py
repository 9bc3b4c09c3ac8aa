"""Frames of several streams that were taken at the same time."""

from collections.abc import Iterable

from . import _native, _waiting
from ._errors import DeadlineExceededError
from ._native import Frame, Interrupter
from ._receiving import Receiving
from ._subscriber import Subscriber, natives
from ._waiting import Deadline, as_seconds, log


class TimeJoin(Receiving[_native.TimeJoin, tuple[Frame, ...]]):
    """Gives one frame of each subscriber, with timestamps at most `tolerance` seconds apart.

    It holds at most one frame of each. The others wait in their windows, so a stream's depth must
    cover the time by which it runs ahead of the rest.

    `for` and `async for` give matches until a stream ends. An error comes from the subscriber that
    the join was waiting for. If nothing has matched for 5 s, it logs why.
    """

    def __init__(self, subscribers: Iterable[Subscriber], tolerance: float = 0.0) -> None:
        if not 0 <= as_seconds(tolerance, "tolerance") < 1e9:
            raise ValueError(f"tolerance is {tolerance}; it is in seconds, from 0 to under 1e9")
        super().__init__(_native.TimeJoin(natives(subscribers), round(tolerance * 1e9)))
        self._warning: Deadline | None = None  # When to say why nothing matches.

    @property
    def unmatched(self) -> int:
        """How many frames the join has received and discarded for want of a match."""
        return self._native.unmatched()

    def _next_item(
        self, timeout: float, interrupter: Interrupter | None
    ) -> tuple[Frame, ...] | None:
        deadline = Deadline(timeout)
        while True:
            until = self._until_warning(deadline)
            try:
                frames = tuple(self._native.receive(until.remaining(), interrupter))
            except DeadlineExceededError as error:
                self._NOTHING = str(error).encode()
                if self._warning is not None and self._warning.passed():
                    log.warning("%s", error)
                    self._warning = Deadline(_waiting.NEXT_WARNING_SECONDS)
                if deadline.passed():
                    return None
            else:
                self._warning = None
                return frames

    async def _wait_async(self, deadline: Deadline, ended_is_news: bool = False) -> bool:
        until = self._until_warning(deadline)
        return await super()._wait_async(until, ended_is_news) or until is not deadline

    def _until_warning(self, deadline: Deadline) -> Deadline:
        self._warning = self._warning or Deadline(_waiting.FIRST_WARNING_SECONDS)
        return min(deadline, self._warning, key=Deadline.remaining)
