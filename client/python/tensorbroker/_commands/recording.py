"""The files of one recording, as a list of streams and a timeline of samples."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcap.records import Channel, ChunkIndex

from .._errors import Error
from .._types import StreamDescription
from .console import CommandError, notice, quote
from .entries import VERSION
from .mcap_input import McapInput
from .samples import check_size, layout_from
from .schema import SAMPLE_TYPE, Message, Sample, parse

MAX_STREAMS = 1024
_MAX_COMPLAINTS = 100
_NUMBERS = {"depth": (6, 1, 65535), "metadata_bytes": (0, 0, 256 << 10)}  # Default, least, most.


class Topic(NamedTuple):
    name: str
    is_stream: bool


class Recorded(NamedTuple):
    topic: Topic
    time_ns: int  # By the recorder's monotonic clock.
    data: bytes  # A serialised Sample.


class _File(NamedTuple):
    start: float  # Infinite if it has no channel of ours.
    input: McapInput
    topics: dict[int, Topic]  # By channel.


class Recording:
    """Opening it finds the first frame of each stream, which takes a pass over a cut-off file."""

    def __init__(self, paths: Sequence[str], only: tuple[str, ...], most_bytes: int) -> None:
        self._only, self._most_bytes = only, most_bytes
        self._epoch_ns: int | None = None
        self._complaints: set[str] = set()
        self.streams: dict[str, StreamDescription] = {}
        self.damaged = False
        self._files = sorted(map(self._open, dict.fromkeys(paths)), key=lambda each: each.start)
        if not any(each.topics for each in self._files) or self._epoch_ns is None:
            under = " under --only" if only != ("",) else ""
            raise CommandError(f"{quote(paths[0])} has no stream or name{under} to replay")
        self.start_ns: int = int(self._files[0].start) - self._epoch_ns

    def complain(self, text: str, damage: bool = True) -> None:
        """Says each thing once."""
        self.damaged |= damage
        if text not in self._complaints and len(self._complaints) < _MAX_COMPLAINTS:
            self._complaints.add(text)
            notice(text)

    def between(self, start_ns: int, end_ns: float) -> Iterator[Recorded]:
        """The frames of that time, and every value of a name up to its end."""
        epoch_ns = self._epoch_ns or 0
        for _, input, topics in self._files:
            names = {id for id, topic in topics.items() if not topic.is_stream}
            first, last = start_ns + epoch_ns, end_ns + epoch_ns

            def useful(
                chunk: ChunkIndex, first: int = first, last: float = last, names: set[int] = names
            ) -> bool:
                has_names = not names.isdisjoint(chunk.message_index_offsets)
                return chunk.message_start_time < last and (
                    has_names or chunk.message_end_time >= first
                )

            for message in input.messages(useful):
                if message.log_time >= last:
                    return
                topic = topics.get(message.channel_id)
                if topic and (message.log_time >= first or not topic.is_stream):
                    time_ns = message.log_time - epoch_ns
                    yield Recorded(topic, time_ns, message.data)
                    start_ns = max(start_ns, time_ns + topic.is_stream)  # Files may overlap.

    def _open(self, path: str) -> _File:
        input = McapInput(path, self.complain)
        topics: dict[int, Topic] = {}
        settled: set[int] = set()
        start = None
        for message in input.messages(
            lambda chunk: not settled >= set(chunk.message_index_offsets)
        ):
            channel = input.channels.get(message.channel_id)
            if channel is None or channel.id in settled:
                continue
            try:
                topic = self._topic_of(input, channel)
            except ValueError as reason:
                settled.add(channel.id)
                where = f"channel {quote(channel.topic)} of {quote(path)}"
                self.complain(f"{where} is refused: {reason}", damage=False)
                continue
            start = message.log_time if start is None else start
            if topic.name.startswith(self._only):
                if topic.is_stream and not self._describe(channel, message.data):
                    continue
                topics[channel.id] = topic
            settled.add(channel.id)
        return _File(math.inf if start is None else start, input, topics)

    def _topic_of(self, input: McapInput, channel: Channel) -> Topic:
        """Raises ValueError unless the channel is ours."""
        schema = input.schemas.get(channel.schema_id)
        if not schema or (channel.message_encoding, schema.name) != ("protobuf", SAMPLE_TYPE):
            kind = f"{quote(schema.name if schema else '')} in {quote(channel.message_encoding)}"
            raise ValueError(f"its messages are {kind}, not {SAMPLE_TYPE} in protobuf")
        if (version := channel.metadata.get("tensorbroker.version", "")) != VERSION:
            raise ValueError(f"its version is {quote(version)}, and this release reads {VERSION}")
        if (kind := channel.metadata.get("kind", "")) not in ("stream", "name"):
            raise ValueError(f"its kind is {quote(kind)}, not stream or name")
        for key in _NUMBERS:
            _number_in(channel, key)
        epoch_ns = int(channel.metadata.get("epoch_ns", "0"))
        if self._epoch_ns not in (None, epoch_ns):
            raise CommandError(f"{quote(input.path)} is of another recording; replay it by itself")
        self._epoch_ns = epoch_ns
        return Topic(channel.topic, kind == "stream")

    def _describe(self, channel: Channel, data: bytes) -> bool:
        """By a frame that really has the bytes that it claims. False if this one has not."""
        depth, metadata_bytes = (_number_in(channel, key) for key in _NUMBERS)
        if known := self.streams.get(channel.topic):  # It was created again, perhaps with more.
            self.streams[channel.topic] = known._replace(
                depth=max(depth, known.depth),
                metadata_bytes=max(metadata_bytes, known.metadata_bytes),
            )
            return True
        if len(self.streams) == MAX_STREAMS:
            raise CommandError(f"it has over {MAX_STREAMS} streams; choose some with --only")
        try:
            sample: Message = parse(Sample, data)
            layout = layout_from(sample.layout, self._most_bytes)
            check_size(layout, b"".join(sample.buffers))
        except (CommandError, Error) as error:
            self.complain(f"a frame of {quote(channel.topic)} is left out: {error}")
            return False
        self.streams[channel.topic] = StreamDescription(0, layout, depth, metadata_bytes, False)
        return True


def _number_in(channel: Channel, key: str) -> int:
    default, least, most = _NUMBERS[key]
    text = channel.metadata.get(key, str(default))
    if not (text.isascii() and text.isdigit() and least <= int(text) <= most):
        raise ValueError(f"its {key} is {quote(text)}, not a number from {least} to {most}")
    return int(text)
