"""Which entries go into which file: all of them, perhaps split, or only the recent past."""

import itertools
import os
import time
from argparse import Namespace
from collections import deque
from pathlib import Path

from .console import CommandError, notice, notice_rarely, quote
from .entries import Entry, NameEntry, SaveRequest, keep_name
from .mcap_output import McapOutput


class Files:
    """Each file starts with the value that each name has then, so that it replays by itself."""

    def __init__(self, flags: Namespace) -> None:
        self._path, self._compression = Path(flags.out), flags.compression
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._numbers = itertools.count(1)
        self.paths: list[str] = []
        if self._path.is_dir() or not self._path.parent.is_dir():
            raise CommandError(f"{quote(flags.out)} is not a file in a folder that exists")
        if not os.access(self._path if self._path.exists() else self._path.parent, os.W_OK):
            raise CommandError(f"this user may not write {quote(flags.out)}")

    def open_plain(self, replace: bool) -> McapOutput:
        try:
            return self._open(self._path, replace)
        except FileExistsError:
            raise CommandError(f"{quote(str(self._path))} exists; --force replaces it") from None

    def open_numbered(self) -> McapOutput:
        """It never replaces a file."""
        while True:
            try:
                name = f"{self._path.stem}-{next(self._numbers):04}{self._path.suffix}"
                return self._open(self._path.with_name(name), replace=False)
            except FileExistsError:
                continue

    def _open(self, path: Path, replace: bool) -> McapOutput:
        output = McapOutput(path, replace, self._compression, self._epoch_ns)
        self.paths.append(str(path))
        return output


class Continuous:
    def __init__(self, files: Files, flags: Namespace) -> None:
        self._files = files
        self._most_bytes = (flags.split_mib or float("inf")) * 2**20
        self._most_ns = (flags.split_seconds or float("inf")) * 1e9
        split = flags.split_mib or flags.split_seconds
        self._output = files.open_numbered() if split else files.open_plain(flags.force)
        self._names: dict[str, NameEntry] = {}
        self._start_ns: int | None = None
        self._repeated_bytes = self._earlier_bytes = 0

    @property
    def size(self) -> int:
        return self._earlier_bytes + self._output.size

    def add(self, entry: Entry | SaveRequest | None) -> None:
        if entry is None or isinstance(entry, SaveRequest):
            self._output.tick()
            return
        if self._start_ns is None:
            self._start_ns = entry.time_ns
        elif (
            self._output.full
            or self._output.size - self._repeated_bytes >= self._most_bytes
            or entry.time_ns - self._start_ns >= self._most_ns
        ):
            self._split(entry.time_ns)
        self._output.write(entry, entry.time_ns)
        if isinstance(entry, NameEntry):
            keep_name(self._names, entry)

    def close(self) -> None:
        self._output.close()

    def _split(self, time_ns: int) -> None:
        self._output.close()
        self._earlier_bytes, self._output = self.size, self._files.open_numbered()
        self._start_ns = time_ns
        for name in self._names.values():
            self._output.write(name, time_ns)
        self._repeated_bytes = self._output.size


class Recent:
    def __init__(self, files: Files, flags: Namespace) -> None:
        self._files = files
        self._span_ns, self._most_bytes = int(flags.last * 1e9), flags.buffer_mib << 20
        self._entries: deque[Entry] = deque()
        self._names: dict[str, NameEntry] = {}  # As they were before the first of those.
        self.size = 0

    def add(self, entry: Entry | SaveRequest | None) -> None:
        if isinstance(entry, SaveRequest):
            self._forget(entry.time_ns)
            try:
                self._save(entry.time_ns)
            except (CommandError, OSError) as error:  # The past is still here for another try.
                notice(str(error))
        elif entry is not None:
            self._entries.append(entry)
            self.size += entry.size
            self._forget(entry.time_ns)

    def close(self) -> None:
        self._forget(now := time.monotonic_ns())
        self._save(now)

    def _forget(self, now_ns: int) -> None:
        while self._entries:
            recent = self._entries[0].time_ns >= now_ns - self._span_ns
            if recent and self.size <= self._most_bytes:
                return
            oldest = self._entries.popleft()
            self.size -= oldest.size
            if isinstance(oldest, NameEntry):
                keep_name(self._names, oldest)
            elif recent:
                notice_rarely("--buffer-mib has room for less than --last asks; raise it")

    def _save(self, now_ns: int) -> None:
        output = self._files.open_numbered()
        for name in self._names.values():
            output.write(name, self._entries[0].time_ns if self._entries else now_ns)
        for entry in self._entries:
            if output.full:
                output.close()
                output = self._files.open_numbered()
            output.write(entry, entry.time_ns)
        output.close()
        notice(f"saved {quote(str(output.path))}")
