"""tbctl record. This thread receives frames, one looks at names, and one fills the files."""

import signal
import threading
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

from .._errors import Error
from .capture import NameCapture, StreamCapture
from .console import Progress, notice, notice_rarely, quote, say, stop_on_signals, summarize
from .entries import Backlog, SaveRequest
from .flags import client_of, outermost
from .sinks import Continuous, Files, Recent

_LOOK_SECONDS = 0.1
_LAST_FRAMES_SECONDS = 1.0


def run(flags: Namespace) -> None:
    files, prefixes = Files(flags), outermost(flags.prefixes)
    client = client_of(flags, "record")
    streams = StreamCapture(client, prefixes, flags.lossless, flags.history)
    names = NameCapture(client, prefixes)
    sink = Recent(files, flags) if flags.last else Continuous(files, flags)
    backlog, stop = Backlog(flags.buffer_mib << 20), stop_on_signals()
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(_write, backlog, sink)
        try:
            names.look(backlog)
            looking = threads.submit(_look_at_names, names, backlog, stop)
            _receive(flags, streams, backlog, sink, stop)
            looking.result()
        finally:
            stop.set()
            backlog.close()
    writing.result()
    dropped = streams.dropped
    totals = {"names": names.count, "dropped": dropped, "files": files.paths}
    summarize(streams.tallies, flags.json, **totals)
    if not flags.json:
        frames = sum(each.frames for each in streams.tallies.values())
        counts = f"{frames} frames, {dropped} dropped, {names.count} values of names"
        say(f"{', '.join(files.paths)}: {counts}")


def _receive(
    flags: Namespace,
    streams: StreamCapture,
    backlog: Backlog,
    sink: Continuous | Recent,
    stop: threading.Event,
) -> None:
    saves: list[SaveRequest] = []
    signal.signal(signal.SIGUSR1, lambda *_: saves.append(SaveRequest(time.monotonic_ns())))
    notice(f"recording {', '.join(map(quote, flags.prefixes))}; Ctrl-C ends it")
    progress, start = Progress(), time.monotonic()
    end = start + (flags.duration or float("inf"))
    while not stop.is_set() and not backlog.closed and (now := time.monotonic()) < end:
        asked = len(saves)
        streams.step(backlog, 0 if asked else min(_LOOK_SECONDS, end - now))
        if asked:
            backlog.put(saves[asked - 1], wait=False)
            del saves[:asked]
        if progress.due():
            frames = sum(each.frames for each in streams.tallies.values())
            progress.show(
                f"{now - start:.0f} s, {len(streams.tallies)} streams, {frames} frames, "
                f"{streams.dropped} dropped, {sink.size / 2**20:.1f} MiB"
            )
    stop.set()
    end = time.monotonic() + _LAST_FRAMES_SECONDS
    while streams.step(backlog, 0) and time.monotonic() < end:
        pass


def _look_at_names(names: NameCapture, backlog: Backlog, stop: threading.Event) -> None:
    stopping = False
    while not stopping:
        stopping = stop.wait(_LOOK_SECONDS)
        try:
            names.look(backlog)
        except Error as error:
            notice_rarely(str(error))


def _write(backlog: Backlog, sink: Continuous | Recent) -> None:
    try:
        while True:
            sink.add(backlog.get(_LOOK_SECONDS))
    except EOFError:
        sink.close()
    finally:
        backlog.close()
