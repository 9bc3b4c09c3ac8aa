"""One MCAP file that is being written."""

import os
import queue
import stat
import threading
import time
from pathlib import Path
from typing import IO, Any, cast

import mcap.writer

from .. import _native
from .console import CommandError, quote
from .entries import VERSION, Entry, FrameEntry, NameEntry
from .rope import Bytes, Rope, pieces_of, speed_up_writers
from .samples import serialize
from .schema import SAMPLE_SCHEMA, SAMPLE_TYPE

_CHUNK_BYTES = 2 << 20
_FLUSH_NS = 10**9
# The index stays in memory until the end, and a channel's number has 16 bits.
_MAX_INDEX_ENTRIES = 250_000
_MAX_CHANNELS = 65_000
_WRITES_AHEAD = 4
# A timestamp that is further than this from its frame's arrival is taken to be by another clock.
_MOST_AGE_NS = 3600 * 10**9


class _BackgroundFile:
    """Writes in a thread of its own, while the next chunk is made."""

    def __init__(self, path: Path, replace: bool) -> None:
        special = path.exists() and not path.is_file()
        self._file = path.open("wb" if replace or special else "xb", buffering=0)
        self._writes: queue.Queue[list[Bytes]] = queue.Queue(_WRITES_AHEAD)
        self._size = 0
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def write(self, data: bytes | Rope) -> None:
        self.flush()
        if data:
            self._writes.put(pieces_of(data))
            self._size += len(data)

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        self._writes.put([])
        self._thread.join()
        with self._file:
            self.flush()
            if stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
                os.fdatasync(self._file)

    def _work(self) -> None:
        while pieces := self._writes.get():
            try:
                for piece in pieces:
                    rest = memoryview(piece)
                    while rest and not self._error:
                        rest = rest[self._file.write(rest) :]
            except OSError as error:
                self._error = error


class McapOutput:
    """`epoch_ns` is what turns the monotonic clock into Unix time, throughout one recording."""

    def __init__(self, path: Path, replace: bool, compression: str, epoch_ns: int) -> None:
        self.path, self._epoch_ns = path, epoch_ns
        self._file = _BackgroundFile(path, replace)
        speed_up_writers(compressing=compression != "none")
        self._writer = mcap.writer.Writer(
            cast(IO[Any], self._file),
            _CHUNK_BYTES,
            mcap.writer.CompressionType[compression.upper()],
        )
        self._writer.start(library="tensorbroker " + _native.version)
        self._schema = self._writer.register_schema(SAMPLE_TYPE, "protobuf", SAMPLE_SCHEMA)
        self._channels: dict[object, int] = {}
        self._flushed_ns, self._flushed_size = time.monotonic_ns(), self.size
        self._in_chunk: set[int] = set()
        self._index_entries = 0

    @property
    def size(self) -> int:
        return self._file.tell()

    @property
    def full(self) -> bool:
        return self._index_entries >= _MAX_INDEX_ENTRIES or len(self._channels) >= _MAX_CHANNELS

    def write(self, entry: Entry, time_ns: int) -> None:
        stream = entry.stream if isinstance(entry, FrameEntry) else None
        key = type(entry), entry.name, stream and (stream.depth, stream.metadata_bytes)
        if (channel := self._channels.get(key)) is None:
            channel = self._channels[key] = self._register(entry)
        published_ns, sequence = time_ns, 0
        if isinstance(entry, NameEntry):
            data = serialize(entry.sample, entry.buffers)
        else:
            data, sequence = entry.data, entry.sequence % 2**32
            if entry.timestamp_ns and abs(entry.timestamp_ns - time_ns) < _MOST_AGE_NS:
                published_ns = entry.timestamp_ns
        log_time, publish_time = time_ns + self._epoch_ns, max(0, published_ns + self._epoch_ns)
        self._in_chunk.add(channel)
        self._checked(self._writer.add_message, channel, log_time, data, publish_time, sequence)
        self.tick()

    def tick(self) -> None:
        """Ends a chunk that is a second old, so that a crash loses no more."""
        self._checked(self._file.flush)
        now = time.monotonic_ns()
        if self.size == self._flushed_size and now - self._flushed_ns >= _FLUSH_NS:
            self._checked(self._writer.flush)
        if self.size != self._flushed_size or not self._in_chunk:
            self._index_entries += len(self._in_chunk)
            self._in_chunk.clear()
            self._flushed_ns, self._flushed_size = now, self.size

    def close(self) -> None:
        self._checked(self._writer.finish)
        self._checked(self._file.close)

    def _register(self, entry: Entry) -> int:
        metadata = {
            "tensorbroker.version": VERSION,
            "kind": "stream" if isinstance(entry, FrameEntry) else "name",
            "epoch_ns": str(self._epoch_ns),
        }
        if isinstance(entry, FrameEntry) and entry.stream:
            metadata["depth"] = str(entry.stream.depth)
            metadata["metadata_bytes"] = str(entry.stream.metadata_bytes)
        register = self._writer.register_channel
        return int(self._checked(register, entry.name, "protobuf", self._schema, metadata))

    def _checked(self, call: Any, *arguments: object) -> Any:
        try:
            return call(*arguments)
        except OSError as error:
            raise CommandError(
                f"cannot write {quote(str(self.path))}: {error.strerror}; "
                "it replays up to its last whole chunk"
            ) from None
