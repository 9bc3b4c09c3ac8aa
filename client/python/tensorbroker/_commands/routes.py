"""Where a stream, a name or a frame has come from. This is what keeps bridges from making loops.

A board is one daemon, and a route is the boards that something has been on. A bridge publishes and
binds under a client name that spells the route, so the daemon tells it to any bridge that exports.
"""

import os
import re
import threading
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from .._client import Client, directory_of
from .._types import FrameId
from .flags import client_of
from .frame_ids import FrameIdMap
from .schema import Message

Route: TypeAlias = tuple[int, ...]
Origin: TypeAlias = tuple[int, int]  # The board and the stream that a frame was first published on.

MAX_HOPS = 5  # So many fit in a client's name.
_IMPORTER = re.compile("bridge from ([0-9a-f]{8}(?:,[0-9a-f]{8})*)")


def route_of(writer: str) -> Route:
    """Empty unless that client is a bridge."""
    match = _IMPORTER.fullmatch(writer)
    return tuple(int(each, 16) for each in match[1].split(",")) if match else ()


class Board:
    """This daemon, and what the bridge has brought to it."""

    def __init__(self, flags: Namespace) -> None:
        self.client = client_of(flags, "bridge")
        # The same in every container, and at every start of a bridge.
        folder = os.stat(directory_of(flags.runtime_dir))
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        self.id = zlib.crc32(f"{boot} {folder.st_dev} {folder.st_ino}".encode())

        @lru_cache(maxsize=64)
        def client_for(route: Route) -> Client:
            return client_of(flags, "bridge from " + ",".join(f"{each:08x}" for each in route))

        self.client_for = client_for
        self._changed = threading.Condition()
        self._local: FrameIdMap[Origin, FrameId] = FrameIdMap()
        self._origins: FrameIdMap[int, tuple[int, int, int]] = FrameIdMap()
        self._crossing: Counter[Origin] = Counter()

    def name_by_origin(self, id: Message) -> None:
        """Changes a Sample.Id of this board."""
        with self._changed:
            origin = self._origins.get(id.stream, id.sequence)
        id.board, id.stream, id.sequence = origin or (self.id, id.stream, id.sequence)

    def local_id(self, id: Message, patience: float) -> FrameId | None:
        """Of the frame with that origin. A result is small, so it may have overtaken that frame."""
        if id.board == self.id:
            return FrameId(id.stream, id.sequence)
        origin = id.board, id.stream
        with self._changed:
            self._changed.wait_for(
                lambda: not self._crossing[origin] or self._local.newest(origin) >= id.sequence,
                patience,
            )
            return self._local.get(origin, id.sequence)

    def note(self, id: Message, local: FrameId, depth: int) -> None:
        with self._changed:
            self._local.add((id.board, id.stream), id.sequence, local, depth)
            self._origins.add(*local, (id.board, id.stream, id.sequence), depth)
            self._changed.notify_all()

    @contextmanager
    def crossing(self, origin: Origin) -> Iterator[None]:
        """Meanwhile, frames of that stream are worth waiting for."""
        with self._changed:
            self._crossing[origin] += 1
        try:
            yield
        finally:
            with self._changed:
                self._crossing -= Counter([origin])
                self._changed.notify_all()
