"""Reading an MCAP file that may be cut off, damaged or hostile."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, ChunkIndex, McapRecord, Message, Schema
from mcap.stream_reader import MAGIC_SIZE, StreamReader, read_magic
from zlib_ng import zlib_ng

from .console import CommandError, quote
from .entries import MAX_SAMPLE_BYTES

_MAX_CHUNK_BYTES = MAX_SAMPLE_BYTES + (16 << 20)
_MAX_FIELDS = 1 << 20  # Between two records that mean something. A run of zeros has more.
_INFLATE_BYTES = 1 << 20
_DAMAGE = (McapError, ValueError, EOFError, RuntimeError, struct.error, zstandard.ZstdError)


class _Checked:
    """Guards MCAP's reader, which trusts a file's lengths and does not notice a short read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = stream.seek(0, os.SEEK_END)
        self.position = stream.seek(0)
        self._fields = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_END: self.size}[whence]
        if not 0 <= position <= self.size:
            raise ValueError("an offset is outside the file")
        self.position, self._fields = self._stream.seek(position), 0
        return position

    def read(self, count: int) -> bytes:
        self._fields += 1
        if count > self.size - self.position:
            raise EOFError("a record runs past the end")
        if not 0 <= count <= _MAX_CHUNK_BYTES or self._fields > _MAX_FIELDS:
            raise ValueError("a record has an impossible length")
        self.position += count
        return self._stream.read(count)

    def records(self, offset: int) -> Iterator[McapRecord]:
        self.seek(offset)
        reader = StreamReader(
            cast(IO[bytes], self), skip_magic=True, emit_chunks=True, record_size_limit=None
        )
        for record in reader.records:
            self._fields = 0
            yield record


class McapInput:
    """`complain` hears of each part that cannot be read, and whether anything follows it."""

    def __init__(self, path: str, complain: Callable[[str, bool], None]) -> None:
        self.path, self._complain = path, complain
        self.schemas: dict[int, Schema] = {}
        self.channels: dict[int, Channel] = {}  # With no index, those that have been read so far.
        self._chunks: list[ChunkIndex] = []
        if not os.path.isfile(path):
            exists = os.path.exists(path)
            raise CommandError(f"{quote(path)} {'is not a file' if exists else 'does not exist'}")
        with open(path, "rb") as file:
            checked = _Checked(file)
            try:
                read_magic(ReadDataStream(cast(IO[bytes], checked)))
            except _DAMAGE:
                what = "is not an MCAP file" if checked.size else "is empty"
                raise CommandError(f"{quote(path)} {what}") from None
            self._read_index(checked)

    def messages(self, useful: Callable[[ChunkIndex], bool]) -> Iterator[Message]:
        """In the file's order. If it has an index, only the useful chunks are read."""
        with open(self.path, "rb") as file:
            checked = _Checked(file)
            if not self._chunks:
                yield from self._scan(checked)
            for index in filter(useful, self._chunks):
                try:
                    chunk = next(checked.records(index.chunk_start_offset))
                    if not isinstance(chunk, Chunk):
                        raise ValueError("the index points elsewhere")
                    yield from self._messages_in(chunk)
                except _DAMAGE as error:
                    self._leave_out(index.chunk_start_offset, error)

    def _read_index(self, checked: _Checked) -> None:
        checked.seek(0)
        try:
            summary = SeekingReader(cast(IO[bytes], checked)).get_summary()
        except (*_DAMAGE, StopIteration):
            return
        if (
            summary
            and summary.channels
            and all(c.message_index_offsets for c in summary.chunk_indexes)
        ):
            self.schemas, self.channels = summary.schemas, summary.channels
            by_offset = {each.chunk_start_offset: each for each in summary.chunk_indexes}
            self._chunks = [by_offset[offset] for offset in sorted(by_offset)]

    def _scan(self, checked: _Checked) -> Iterator[Message]:
        whole = MAGIC_SIZE
        damage: Exception | None = None  # It is only a cut, unless a record follows.
        try:
            for record in checked.records(MAGIC_SIZE):
                if damage:
                    self._leave_out(whole, damage)
                    damage = None
                try:
                    read = (
                        self._messages_in(record)
                        if isinstance(record, Chunk)
                        else self._take(record)
                    )
                    yield from read
                    whole = checked.position
                except _DAMAGE as error:
                    damage = error
        except _DAMAGE as error:
            self._complain(
                f"{quote(self.path)} was cut off after byte {whole} of {checked.size} "
                f"({damage or error}); it replays up to its last whole chunk",
                False,
            )

    def _leave_out(self, offset: int, error: Exception) -> None:
        where = f"the chunk at byte {offset} of {quote(self.path)}"
        self._complain(f"{where} is damaged ({error}), and is left out", True)

    def _messages_in(self, chunk: Chunk) -> Iterator[Message]:
        checked = _Checked(io.BytesIO(_inflate(chunk)))
        records = checked.records(0)
        while checked.position < checked.size and (record := next(records, None)):
            yield from self._take(record)

    def _take(self, record: McapRecord) -> Iterator[Message]:
        if isinstance(record, Message):
            yield record
        elif isinstance(record, Channel):
            self.channels.setdefault(record.id, record)
        elif isinstance(record, Schema):
            self.schemas.setdefault(record.id, Schema(record.id, b"", record.encoding, record.name))


def _inflate(chunk: Chunk) -> bytes:
    """A piece at a time, since the decompressors would allocate whatever size a chunk claims."""
    size = chunk.uncompressed_size
    if size > _MAX_CHUNK_BYTES:
        raise ValueError(f"a chunk claims {size} bytes, and the limit is {_MAX_CHUNK_BYTES}")
    data = chunk.data
    if chunk.compression:
        openers: dict[str, Any] = {"zstd": zstandard.open, "lz4": lz4.frame.open}
        if chunk.compression not in openers:
            raise ValueError(f"the compression {quote(chunk.compression)} is unknown")
        inflated = io.BytesIO()
        with openers[chunk.compression](io.BytesIO(data), "rb") as stream:
            while inflated.tell() <= size and (piece := stream.read(_INFLATE_BYTES)):
                inflated.write(piece)
        data = inflated.getvalue()
    if len(data) != size:
        raise ValueError("a chunk is not of the size that it states")
    if chunk.uncompressed_crc not in (0, zlib_ng.crc32(data)):
        raise ValueError("a chunk fails its checksum")
    return data
