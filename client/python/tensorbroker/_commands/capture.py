"""The recorder's input: every stream and name under some prefixes."""

import heapq
import select
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._client import Client
from .._errors import Error, NotFoundError, UnavailableError
from .._native import Frame
from .._prefix_subscriber import PrefixSubscriber
from .._types import FrameId, StreamDescription
from .console import Tally, notice, notice_rarely, quote
from .entries import MAX_SAMPLE_BYTES, Backlog, FrameEntry, NameEntry
from .samples import describe_frame, open_value, serialize
from .schema import Sample

# A batch is put in order as a whole. It ends at the first size, while it is still in the cache,
# unless one of its frames waits for its source.
_BATCH_BYTES = 8 << 20
_MAX_BATCH_BYTES = 64 << 20
_BATCH_FRAMES = 2000


class _Received(NamedTuple):
    entry: FrameEntry
    id: FrameId
    source: FrameId | None


class StreamCapture:
    """Copies each frame out at once, so that it holds none and the disk delays nobody."""

    def __init__(
        self, client: Client, prefixes: Sequence[str], lossless: bool, history: int
    ) -> None:
        self._client, self._prefixes, self._lossless = client, prefixes, lossless
        self._history = history
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._gaps = 0
        self._streams: dict[str, StreamDescription] = {}
        self._last: dict[str, FrameId] = {}
        # Of a stream that is not among these, every frame from the first is owed.
        self._earlier_ids = {
            id for prefix in prefixes for id, _ in client._native.list_streams(prefix).values()
        }
        self._poller = select.poll()
        # With each, the one stream that it is for, if it stands in for a lossless subscriber.
        self._subscribers: list[tuple[PrefixSubscriber, str | None]] = []
        for prefix in prefixes:
            self._subscribe(prefix, stand_in=False)

    @property
    def dropped(self) -> int:
        # Only the library knows of those before the first that came from an earlier stream.
        counted = sum(each.stats().dropped for each, only in self._subscribers if only is None)
        return sum(each.dropped for each in self.tallies.values()) + max(0, counted - self._gaps)

    def step(self, backlog: Backlog, timeout: float) -> bool:
        """Moves the frames that are waiting into the backlog. True if more may be."""
        batch, more = self._drain()
        for entry in _in_order(batch):
            if backlog.put(entry, wait=self._lossless):
                self.tallies[entry.name].frames += 1
            else:
                self.tallies[entry.name].dropped += 1
        if not more:
            self._poller.poll(timeout * 1000)
        return more

    def _subscribe(self, prefix: str, stand_in: bool) -> None:
        subscriber = self._client.subscribe_all(
            prefix,
            delivery="lossless" if self._lossless and not stand_in else "queue",
            max_held=1,
            history=self._history,
        )
        self._subscribers.append((subscriber, prefix if stand_in else None))
        self._poller.register(subscriber.fileno(), select.POLLIN)

    def _drain(self) -> tuple[list[_Received], bool]:
        batch: list[_Received] = []
        size = 0
        while len(batch) < _BATCH_FRAMES and (
            size < _BATCH_BYTES or (size < _MAX_BATCH_BYTES and self._lacks_a_source(batch))
        ):
            count, idle = len(batch), True
            for subscriber, only in self._subscribers:
                idle &= not self._poll(subscriber, only, batch)
            if idle:
                return batch, False
            size += sum(each.entry.size for each in batch[count:])
        return batch, True

    def _lacks_a_source(self, batch: list[_Received]) -> bool:
        newest = {stream.id: 0 for stream in self._streams.values()} | dict(self._last.values())
        sources = (each.source for each in batch if each.source)
        return any(sequence > newest.get(stream, sequence) for stream, sequence in sources)

    def _poll(self, subscriber: PrefixSubscriber, only: str | None, batch: list[_Received]) -> bool:
        """Whether there was news."""
        try:
            if (event := subscriber._next_event(0.0, None)) is None:
                return False
            if only not in (None, event.stream):
                return True
            if event.frame is not None:
                with event.frame as frame:
                    batch += self._copy(event.stream, frame, stand_in=only is not None)
            elif event.kind == "arrived":
                self._streams[event.stream] = self._client.describe_stream(event.stream)
        except Error as error:
            refused = self._lossless and isinstance(error, UnavailableError)
            if not (refused and "lossless" in str(error) and self._add_stand_ins()):
                notice_rarely(str(error))
        return True

    def _add_stand_ins(self) -> bool:
        followed = {only for _, only in self._subscribers}
        try:
            for name in (n for prefix in self._prefixes for n in self._client.list_streams(prefix)):
                if name not in followed and not self._client.describe_stream(name).allow_lossless:
                    notice(f"{quote(name)} allows no lossless subscriber, so its frames may drop")
                    self._subscribe(name, stand_in=True)
        except Error:
            return False
        return True

    def _copy(self, name: str, frame: Frame, stand_in: bool) -> list[_Received]:
        id, last = frame.id, self._last.get(name)
        if last is None or last.stream != id.stream:
            last = FrameId(id.stream, id.sequence - 1 if id.stream in self._earlier_ids else 0)
        if id.sequence <= last.sequence:  # A stand-in has had it too.
            return []
        self._last[name] = id
        self._gaps += 0 if stand_in else id.sequence - last.sequence - 1
        self.tallies[name].dropped += id.sequence - last.sequence - 1
        try:
            _check_size(frame.layout.nbytes)
            sample = Sample()
            data = serialize(sample, describe_frame(frame, sample))
        except (Error, ValueError) as error:
            self.tallies[name].dropped += 1
            notice_rarely(f"a frame of {quote(name)} is left out: {error}")
            return []
        stream, now = self._streams.get(name), time.monotonic_ns()
        entry = FrameEntry(name, stream, id.sequence, frame.timestamp_ns, data, now)
        return [_Received(entry, id, frame.source)]


def _in_order(batch: list[_Received]) -> Iterator[FrameEntry]:
    """Frames that waited together go by their timestamps, and never before their sources."""
    if len(batch) < 2:
        yield from (each.entry for each in batch)
        return
    queues: defaultdict[int, deque[_Received]] = defaultdict(deque)
    for each in batch:
        queues[each.id.stream].append(each)
    times = iter([each.entry.time_ns for each in batch])
    lists = [list(queue) for queue in queues.values()]
    for due in heapq.merge(*lists, key=lambda each: each.entry.timestamp_ns):
        # The last of these is to go next, after all that its stream has before it.
        wanted = [due.id]
        while wanted:
            queue = queues.get(wanted[-1].stream)
            if not queue or queue[0].id.sequence > wanted[-1].sequence:
                wanted.pop()
                continue
            first = queue[0]
            if first.source is not None:
                queue[0] = first._replace(source=None)
                wanted.append(first.source)
                continue
            first.entry.time_ns = next(times)
            yield queue.popleft().entry


class NameCapture:
    """Sees the value that each name has at each look."""

    def __init__(self, client: Client, prefixes: Sequence[str]) -> None:
        self._client, self._prefixes = client, prefixes
        self._generations: dict[str, int] = {}
        self.count = 0

    def look(self, backlog: Backlog) -> None:
        listed = {
            name: generation
            for prefix in self._prefixes
            for name, (generation, _) in self._client._native.list_names(prefix).items()
        }
        for name in self._generations.keys() - listed.keys():
            del self._generations[name]
            backlog.put(NameEntry(name, Sample(), (), time.monotonic_ns()), wait=True)
        for name in sorted(listed, key=listed.__getitem__):
            if listed[name] > self._generations.get(name, 0):
                self._generations[name] = listed[name]
                self._take(name, backlog)

    def _take(self, name: str, backlog: Backlog) -> None:
        try:
            sample, buffers = open_value(self._client, name)
            _check_size(sum(map(len, buffers)))
        except NotFoundError:
            return
        except UnavailableError:
            del self._generations[name]
            raise
        except (Error, ValueError) as error:
            notice_rarely(f"the name {quote(name)} is left out: {error}")
            return
        self._generations[name] = sample.generation
        self.count += backlog.put(NameEntry(name, sample, buffers, time.monotonic_ns()), wait=True)


def _check_size(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise ValueError(f"it has {size} bytes, and the limit is {MAX_SAMPLE_BYTES}")
