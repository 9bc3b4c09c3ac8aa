"""The exporter's end of one stream or name, for one importer.

A feed sends only against the importer's credits. So a slow link leaves frames in the stream's own
window, where the oldest drop and are counted as for any subscriber, and nothing queues up.
"""

import queue
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import zenoh

from .._errors import DeadlineExceededError, OrphanedError, StreamEndedError, UnavailableError
from .console import CommandError
from .routes import Board
from .samples import describe_frame, open_value, sources_of
from .schema import Message, Part
from .zenoh_link import MAX_FRAME_BYTES

CREDITS = 2  # That an importer keeps outstanding, so that the link is never idle.
CREDIT_BYTES = 1 << 20
CREDIT_PARTS = 256
_CREDIT_SECONDS = 0.5
_POLL_SECONDS = 0.05
_IDLE_SECONDS = 60
_UNKNOWN_IMPORTER_SECONDS = 2  # Its token may come after its first query.

# Each item is a Part and its payload, or None if nothing has come for a moment.
Parts: TypeAlias = Iterator[tuple[Message, bytes] | None]


def reply(query: zenoh.Query, part: Message, payload: bytes = b"") -> None:
    query.reply(query.key_expr, payload, attachment=part.SerializeToString())


def stream_parts(board: Board, name: str, pull: Message) -> Parts:
    history = 65535 if pull.history else 0
    with board.client.subscribe(name, max_held=1, wait=0, history=history) as frames:
        ended, first = False, True
        while True:
            try:
                frame = frames.receive(_POLL_SECONDS)
            except StreamEndedError:
                yield None if ended else (Part(ended=True), b"")
                ended = True
                continue
            except (DeadlineExceededError, UnavailableError, OrphanedError):
                yield None
                continue
            ended = False
            with frame:
                if frame.id.stream == pull.after.stream and frame.sequence <= pull.after.sequence:
                    continue
                if frame.layout.nbytes > MAX_FRAME_BYTES:
                    raise CommandError(f"a frame has over {MAX_FRAME_BYTES} bytes")
                part = Part(sent_ns=time.monotonic_ns())
                if first:
                    part.dropped, first = frames.stats().dropped, False
                payload = b"".join(describe_frame(frame, part.sample))
            part.position.CopyFrom(part.sample.id)
            board.name_by_origin(part.sample.id)
            for source in sources_of(part.sample):
                board.name_by_origin(source)
            yield part, payload


def name_parts(board: Board, name: str) -> Parts:
    sample, buffers = open_value(board.client, name)
    yield Part(sample=sample), b""
    for index, buffer in enumerate(buffers):
        for offset in range(0, len(buffer), CREDIT_BYTES):
            piece = {"buffer": index, "offset": offset}
            yield Part(piece=piece), bytes(buffer[offset : offset + CREDIT_BYTES])
    yield Part(ended=True), b""


class Feed:
    def __init__(self, parts: Parts, importer_is_there: Callable[[], bool]) -> None:
        self._parts, self._importer_is_there = parts, importer_is_there
        self._credits: queue.Queue[zenoh.Query] = queue.Queue(2 * CREDITS)
        self.stopped = False

    def credit(self, query: zenoh.Query) -> None:
        try:
            self._credits.put_nowait(query)
        except queue.Full:
            raise CommandError("the feed has too many credits") from None

    def run(self) -> None:
        """Until it is whole or stopped, or its importer has gone. An error is sent, and raised."""
        while query := self._next_credit():
            with query:
                try:
                    self._spend(query)
                except Exception as error:
                    reply(query, Part(error=str(error)))
                    raise

    def close(self) -> None:
        while not self._credits.empty():
            self._credits.get().drop()

    def _next_credit(self) -> zenoh.Query | None:
        since = time.monotonic()
        while not self.stopped:
            try:
                return self._credits.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                there = self._importer_is_there()
                if time.monotonic() - since > (
                    _IDLE_SECONDS if there else _UNKNOWN_IMPORTER_SECONDS
                ):
                    break
        return None

    def _spend(self, query: zenoh.Query) -> None:
        end, size, count = time.monotonic() + _CREDIT_SECONDS, 0, 0
        for item in self._parts:
            if item is not None:
                reply(query, *item)
                size, count = size + len(item[1]), count + 1
            if (
                self.stopped
                or size >= CREDIT_BYTES
                or count == CREDIT_PARTS
                or time.monotonic() >= end
            ):
                return
        self.stopped = True
