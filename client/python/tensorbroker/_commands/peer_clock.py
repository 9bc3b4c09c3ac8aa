"""Another board's monotonic clock, measured as NTP does it."""

import bisect
from collections import deque

_SAMPLES = 16
_KNOTS = 64
_LEAD_NS = 10**8
_LEAST_SLEW_NS = 10**9


class PeerClock:
    """Converts a peer's timestamps to this board's clock, by adding a shift.

    The shift is a piecewise linear function of the peer's time, and a new measurement changes it
    only for times that are still to come. So timestamps that are equal on the peer are equal here,
    whenever they arrive, and their order is kept.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int]] = deque(maxlen=_SAMPLES)  # Error bound, and shift.
        self._knots: list[tuple[int, int]] = []  # The peer's time, and the shift then.

    def add(self, asked_ns: int, peers_ns: int, answered_ns: int) -> None:
        """Adds a measurement: the peer's clock read `peers_ns` between two readings of ours."""
        self._samples.append(
            ((answered_ns - asked_ns + 1) // 2, (asked_ns + answered_ns) // 2 - peers_ns)
        )
        error, shift = min(self._samples)
        if not self._knots:
            self._knots = [(peers_ns, 0 if abs(shift) <= error else shift)]  # It may be our clock.
            return
        settled_ns, present = self._knots[-1]
        if abs(shift - present) > error and peers_ns >= settled_ns:
            start = peers_ns + error + _LEAD_NS
            end = start + max(_LEAST_SLEW_NS, 2 * abs(shift - present))
            self._knots = [*self._knots[-_KNOTS:], (start, present), (end, shift)]

    def shift_at(self, peers_ns: int) -> int:
        """What to add to a time of the peer's. Any thread may ask."""
        knots = self._knots
        after = bisect.bisect(knots, (peers_ns,))
        if after in (0, len(knots)):
            return knots[0 if after == 0 else -1][1]
        (start, first), (end, second) = knots[after - 1 : after + 1]
        return first + (second - first) * (peers_ns - start) // (end - start)
