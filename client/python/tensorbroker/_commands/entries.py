"""What a recorder has captured, on its way to a file."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from .._types import StreamDescription
from .schema import Message

VERSION = "1"  # Of the recording. It is in each channel's metadata.
MAX_SAMPLE_BYTES = 1 << 30
_OVERHEAD_BYTES = 256  # About what Python needs for an entry.


@dataclass(slots=True)
class FrameEntry:
    name: str
    stream: StreamDescription | None  # None if the daemon did not say.
    sequence: int
    timestamp_ns: int
    data: bytes | memoryview  # A serialised Sample.
    time_ns: int  # When it was received, by the monotonic clock.

    @property
    def size(self) -> int:
        return len(self.data) + _OVERHEAD_BYTES


@dataclass(slots=True)
class NameEntry:
    name: str
    sample: Message
    buffers: Sequence[memoryview]  # The daemon's own memory. There is none if it was unbound.
    time_ns: int

    @property
    def size(self) -> int:
        return sum(map(len, self.buffers)) + _OVERHEAD_BYTES


@dataclass(slots=True)
class SaveRequest:
    time_ns: int
    size: int = 0


Entry = FrameEntry | NameEntry


class Backlog:
    """A queue of at most `most_bytes`, or of one larger entry. It makes the times rise strictly."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._entries: deque[Entry | SaveRequest] = deque()
        self._changed = threading.Condition()
        self._last_ns = 0
        self.closed = False

    def put(self, entry: Entry | SaveRequest, wait: bool) -> bool:
        """False if it is closed, or has no room and must not wait."""
        with self._changed:
            while not self.closed and self._entries and 0 < entry.size > self._room:
                if not wait:
                    return False
                self._changed.wait()
            if self.closed:
                return False
            entry.time_ns = self._last_ns = max(entry.time_ns, self._last_ns + 1)
            self._entries.append(entry)
            self._room -= entry.size
            self._changed.notify_all()
            return True

    def get(self, timeout: float) -> Entry | SaveRequest | None:
        """Raises EOFError once it is closed and empty."""
        with self._changed:
            if not self._entries and not self.closed:
                self._changed.wait(timeout)
            if not self._entries:
                if self.closed:
                    raise EOFError
                return None
            self._room += self._entries[0].size
            self._changed.notify_all()
            return self._entries.popleft()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()


def keep_name(names: dict[str, NameEntry], entry: NameEntry) -> None:
    """Keeps in `names` the value of each name that is bound."""
    if entry.buffers:
        names[entry.name] = entry
    else:
        names.pop(entry.name, None)
