"""Spares MCAP's writer its copies of large messages, which would halve the recorder's speed.

It builds each chunk in one BytesIO, and each chunk's record in another. A Rope stands in for those,
and keeps large pieces by reference. The writer still makes every byte of the format.
"""

from types import SimpleNamespace
from typing import TypeAlias

import mcap.data_stream
import mcap.writer
from zlib_ng import zlib_ng

Bytes: TypeAlias = bytes | bytearray | memoryview

_LARGE_BYTES = 64 << 10


class Rope:
    """As much of BytesIO as the writer uses. It goes back only to fill in a record's length."""

    def __init__(self) -> None:
        self._tail = bytearray()
        self.pieces: list[Bytes] = [self._tail]
        self._size = self._position = 0

    def __len__(self) -> int:
        return self._size

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def write(self, data: "Bytes | Rope") -> None:
        if self._position < self._size:
            self._overwrite(b"".join(pieces_of(data)))
        elif isinstance(data, Rope) or len(data) >= _LARGE_BYTES:
            self._tail = bytearray()
            self.pieces += (*pieces_of(data), self._tail)
        else:
            self._tail += data
        self._position += len(data)
        self._size = max(self._size, self._position)

    def getvalue(self) -> "bytes | Rope":
        return self if len(self.pieces) > 1 else bytes(self._tail)

    def close(self) -> None:
        pass

    def _overwrite(self, data: bytes) -> None:
        start = self._size
        for piece in reversed(self.pieces):
            if (start := start - len(piece)) <= self._position:
                offset = self._position - start
                memoryview(piece)[offset : offset + len(data)] = data
                return


def pieces_of(data: Bytes | Rope) -> list[Bytes]:
    return data.pieces if isinstance(data, Rope) else [data]


def _crc32(data: Bytes | Rope, value: int = 0) -> int:
    """With zlib's own, the checksum would take longer than the write."""
    for piece in pieces_of(data):
        value = zlib_ng.crc32(piece, value)
    return value


def speed_up_writers(compressing: bool) -> None:
    """For the whole process. A compressor needs its chunk in one piece."""
    vars(mcap.writer)["zlib"] = SimpleNamespace(crc32=_crc32)
    if not compressing:
        vars(mcap.data_stream)["BytesIO"] = Rope
