"""tbctl replay."""

import math
import time
from argparse import Namespace
from contextlib import suppress

from .._errors import DeadlineExceededError, Error, InvalidArgumentError, NotFoundError
from .._types import FrameId
from .console import CommandError, Progress, Tally, notice, quote, stop_on_signals, summarize
from .flags import client_of, permissions_of
from .frame_ids import FrameIdMap
from .recording import Recorded, Recording
from .republisher import Republisher
from .samples import check_size, fill, layout_from, sources_of
from .schema import Sample, parse

_SLICE_SECONDS = 0.1
_LONE_FRAME_GAP_NS = 10**8


def run(flags: Namespace) -> None:
    recording = Recording(flags.files, tuple(flags.only or [""]), flags.max_mib << 20)
    player = _Player(flags, recording)
    player.play()
    summarize(player.tallies, flags.json)
    if recording.damaged:
        raise CommandError("parts of the recording were left out")


class _Player:
    def __init__(self, flags: Namespace, recording: Recording) -> None:
        self._flags, self._recording = flags, recording
        self._start_ns = recording.start_ns + int(flags.start * 1e9)
        self._end_ns = recording.start_ns + (flags.end or math.inf) * 1e9
        self._client = client_of(flags, "replay")
        self._streams: dict[str, Republisher] = {}
        for name, stream in recording.streams.items():
            like = stream._replace(allow_lossless=flags.allow_lossless)
            self._streams[name] = Republisher(
                self._client, flags.prefix + name, like, permissions_of(flags), flags.max_mib << 20
            )
        self.tallies = {name: Tally() for name in self._streams}
        self._generations: dict[str, int] = {}  # As recorded, of the values that are bound.
        self._newest: dict[str, int] = {}  # And of the last in this pass.
        self._ids: FrameIdMap[int, FrameId] = FrameIdMap()
        self._shift_ns = 0
        self._progress = Progress()
        self._stop = stop_on_signals()

    def play(self) -> None:
        least_shift_ns: float = -math.inf
        while (length_ns := self._play_once(least_shift_ns)) and self._flags.loop:
            least_shift_ns = self._shift_ns + length_ns  # So that timestamps never fall.
            if self._stop.is_set():
                break
        for stream in self._streams.values():
            stream.publisher.end()

    def _play_once(self, least_shift_ns: float) -> int:
        """Gives the recorded time that it stands for, with a frame's gap after it, or 0."""
        self._ids = FrameIdMap()
        earlier: dict[str, Recorded] = {}  # The values that names had at the start.
        began_ns: int | None = None
        last_ns, gap_ns, seen_ns = 0, _LONE_FRAME_GAP_NS, dict[str, int]()
        for recorded in self._recording.between(self._start_ns, self._end_ns):
            if began_ns is None:
                if not recorded.topic.is_stream and recorded.time_ns <= self._start_ns:
                    earlier[recorded.topic.name] = recorded
                    continue
                began_ns = self._begin(earlier, least_shift_ns)
            last_ns = recorded.time_ns - self._start_ns
            if not self._sleep_until(began_ns, last_ns):
                return 0
            self._send(recorded)
            if recorded.topic.is_stream:
                name = recorded.topic.name
                gap_ns = last_ns - seen_ns.get(name, last_ns - gap_ns)
                seen_ns[name] = last_ns
            if self._progress.due():
                frames = sum(each.frames for each in self.tallies.values())
                seconds = (recorded.time_ns - self._recording.start_ns) / 1e9
                self._progress.show(f"{seconds:.1f} s, {frames} frames")
        if began_ns is None:
            if self._streams:
                raise CommandError("the recording has no frame in that time")
            self._begin(earlier, least_shift_ns)
            return 0
        length_ns = max(1, last_ns + gap_ns)
        return length_ns if self._flags.loop and self._sleep_until(began_ns, length_ns) else 0

    def _begin(self, names: dict[str, Recorded], least_shift_ns: float) -> int:
        for name in self._generations.keys() - names.keys():  # An earlier pass has bound it.
            self._bind(name, b"")
        self._newest.clear()
        for recorded in names.values():
            self._send(recorded)
        if least_shift_ns == -math.inf:
            self._await_subscribers()
        now = time.monotonic_ns()
        self._shift_ns = int(max(now - self._start_ns, least_shift_ns))
        return now

    def _await_subscribers(self) -> None:
        wanted = self._flags.subscribers
        for name, stream in self._streams.items():
            if stream.publisher.subscriber_count < wanted:
                notice(f"waiting for {wanted} to subscribe to {quote(self._flags.prefix + name)}")
            while stream.publisher.subscriber_count < wanted and not self._stop.is_set():
                with suppress(DeadlineExceededError):
                    stream.publisher.wait_for_subscribers(wanted, _SLICE_SECONDS)

    def _sleep_until(self, began_ns: int, recorded_ns: int) -> bool:
        """False if it is to stop."""
        seconds = (began_ns + recorded_ns / self._flags.speed - time.monotonic_ns()) / 1e9
        return not (self._stop.wait(min(seconds, 1e9)) if seconds > 0 else self._stop.is_set())

    def _send(self, recorded: Recorded) -> None:
        name, is_stream = recorded.topic
        try:
            (self._publish if is_stream else self._bind)(name, recorded.data)
        except Error as error:
            if not isinstance(error, InvalidArgumentError) and error.code != "FAILED_PRECONDITION":
                raise
            self._leave_out(recorded, error)
        except CommandError as error:
            self._leave_out(recorded, error)

    def _leave_out(self, recorded: Recorded, reason: Exception) -> None:
        name, is_stream = recorded.topic
        if is_stream:
            self.tallies[name].dropped += 1
        what = "a frame" if is_stream else "a value"
        self._recording.complain(f"{what} of {quote(name)} is left out: {reason}")

    def _publish(self, name: str, data: bytes) -> None:
        sample, stream = parse(Sample, data), self._streams[name]
        sources = [self._ids.get(each.stream, each.sequence) for each in sources_of(sample)]
        id = stream.publish(
            sample,
            b"".join(sample.buffers),
            0 if self._flags.keep_timestamps else self._shift_ns,
            [each for each in sources if each],
            self._stop,
            self._flags.stall_timeout,
        )
        if id:
            self.tallies[name].frames += 1
            if sample.id.sequence:
                self._ids.add(sample.id.stream, sample.id.sequence, id, stream.depth)

    def _bind(self, name: str, data: bytes) -> None:
        sample = parse(Sample, data)
        if not sample.HasField("layout"):
            if self._generations.pop(name, None) is not None:
                with suppress(NotFoundError):
                    self._client.unbind(self._flags.prefix + name)
        elif sample.generation > self._newest.get(name, -1):  # Files may overlap.
            self._newest[name] = sample.generation
            if self._generations.get(name) == sample.generation:
                return
            layout = layout_from(sample.layout, self._flags.max_mib << 20)
            check_size(layout, value := b"".join(sample.buffers))
            with self._client.create_set(layout) as copy:
                fill(copy, value)
                copy.bind(self._flags.prefix + name, permissions=permissions_of(self._flags))
            self._generations[name] = sample.generation
