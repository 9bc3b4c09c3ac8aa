"""What a command says, and how it is told to stop."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache

_PROGRESS_SECONDS = 0.25
_REPEAT_SECONDS = 60


class CommandError(Exception):
    """A failure whose text is shown to the user."""


@dataclass
class Tally:
    """The counts of one stream, for the summary."""

    frames: int = 0
    dropped: int = 0


def quote(text: str) -> str:
    return _printable(json.dumps(text[:300], ensure_ascii=False))


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _clear_line() -> str:
    return "\r\033[K" if sys.stderr.isatty() else ""


def notice(text: str) -> None:
    """One line on standard error, whatever a file or a peer has put in `text`."""
    sys.stderr.write(f"{_clear_line()}tbctl: {_printable(text[:2000])}\n")
    sys.stderr.flush()


def notice_rarely(text: str) -> None:
    """As notice(), but at most once a minute, for trouble that lasts."""
    _notice_once(text[:2000], time.monotonic() // _REPEAT_SECONDS)


@lru_cache(maxsize=1024)
def _notice_once(text: str, period: float) -> None:
    notice(text)


def say(text: str) -> None:
    """One line on standard output, at once: a script may be waiting for it."""
    sys.stderr.write(_clear_line())
    sys.stderr.flush()
    print(_printable(text), flush=True)


def summarize(tallies: Mapping[str, Tally], as_json: bool, **totals: object) -> None:
    """A line for each stream, or one of JSON, which also has `totals`."""
    if as_json:
        streams = {name: asdict(tally) for name, tally in sorted(tallies.items())}
        say(json.dumps({"streams": streams, **totals}))
        return
    for name, tally in sorted(tallies.items()):
        say(f"{name}: {tally.frames} frames, {tally.dropped} dropped")


class Progress:
    """A line that is redrawn on a terminal."""

    def __init__(self) -> None:
        self._next = 0.0 if sys.stderr.isatty() else float("inf")

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def show(self, text: str) -> None:
        self._next = time.monotonic() + _PROGRESS_SECONDS
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(_clear_line() + _printable(text)[: columns - 1], end="", file=sys.stderr, flush=True)


def stop_on_signals() -> threading.Event:
    """Gives an event that the first SIGINT, SIGTERM or SIGHUP sets. A second signal kills."""
    stop = threading.Event()

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # The interrupted code may hold the event's own lock.
        threading.Thread(target=stop.set).start()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, handle)
    return stop
