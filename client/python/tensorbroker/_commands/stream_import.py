"""One stream of another board, published on this one."""

import threading
import time
from argparse import Namespace
from contextlib import ExitStack, closing, suppress

import zenoh

from .._errors import DeadlineExceededError, Error
from .._types import StreamDescription
from .console import CommandError, Tally, notice_rarely, quote
from .flags import permissions_of
from .peer import Peer
from .republisher import Republisher
from .routes import Board
from .samples import layout_from, sources_of
from .schema import Message, Pull
from .zenoh_link import MAX_FRAME_BYTES

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_LINGER_SECONDS = 1.0
_SMALL_BYTES = 64 << 10
_SOURCE_SECONDS = 0.5  # How long after it was sent a frame waits for its source.


class StreamImport:
    """The stream is there while it is offered, and its frames cross while they are wanted."""

    def __init__(
        self, flags: Namespace, board: Board, peer: Peer, entry: Message, tally: Tally
    ) -> None:
        self._flags, self._board, self._tally = flags, board, tally
        self.peer, self.entry = peer, entry
        self.name = flags.import_as + entry.name
        self.withdrawn = threading.Event()
        self._position: Message = Pull().after  # Of the last frame that came.
        self._stream: Republisher | None = None
        self._wanted_until = 0.0

    def run(self) -> None:
        while not self._over():
            try:
                self._serve_one_demand()
            except (CommandError, Error, zenoh.ZError) as error:
                if not self.withdrawn.wait(_RETRY_SECONDS) and not self._over():
                    notice_rarely(f"cannot import {quote(self.name)}: {error}")
        self._close()

    def _over(self) -> bool:
        return self.withdrawn.is_set() or self.peer.gone.is_set()

    def _wanted(self) -> bool:
        """It stays so for a moment, since a subscriber that leaves often comes back."""
        if self._flags.always or not self._stream or self._stream.publisher.subscriber_count:
            self._wanted_until = time.monotonic() + _LINGER_SECONDS
        return time.monotonic() < self._wanted_until

    def _serve_one_demand(self) -> None:
        described = self.peer.describe(self.entry.name)
        like = StreamDescription(
            0,
            layout_from(described.layout, self._flags.max_mib << 20),
            described.depth,
            described.metadata_bytes,
            described.allow_lossless,
        )
        if like.layout.nbytes > MAX_FRAME_BYTES:
            raise CommandError(f"a frame that crosses may have {MAX_FRAME_BYTES} bytes")
        if not self._wanted():
            self._close()  # So that a later subscriber finds no stale frame in the window.
        stream = self._stream or self._open(like)
        while not self._flags.always and not stream.publisher.subscriber_count:
            if self._over():
                return
            with suppress(DeadlineExceededError):
                stream.publisher.wait_for_subscribers(1, _POLL_SECONDS)
        self._receive(like)
        self._position = Pull().after

    def _close(self) -> None:
        if self._stream:
            self._stream.publisher.close()
        self._stream = None

    def _open(self, like: StreamDescription) -> Republisher:
        client, most_bytes = (
            self._board.client_for(tuple(self.entry.route)),
            self._flags.max_mib << 20,
        )
        self._stream = Republisher(client, self.name, like, permissions_of(self._flags), most_bytes)
        return self._stream

    def _receive(self, like: StreamDescription) -> None:
        resumed = bool(self._position.sequence)
        start = Pull(history=self._flags.always or resumed, after=self._position)
        items = self.peer.pull(
            "streams", self.entry.name, start, like.layout.nbytes <= _SMALL_BYTES
        )
        origin = self.peer.board, self.entry.generation
        with closing(items), ExitStack() as crossing:
            crossing.enter_context(self._board.crossing(origin))
            asked = time.monotonic()
            for item in items:
                if item is None:
                    if self._over():  # Only now, so that its last frames and its end have come.
                        return
                    # An exporter waits before it says nothing. Access control does not.
                    time.sleep(max(0.0, asked + _POLL_SECONDS - time.monotonic()))
                    asked = time.monotonic()
                elif item[0].HasField("sample"):
                    if origin != (origin := (item[0].sample.id.board, item[0].sample.id.stream)):
                        crossing.close()
                        crossing.enter_context(self._board.crossing(origin))
                    self._publish(self._stream or self._open(like), *item)
                elif item[0].ended and self._stream:
                    self._stream.publisher.end()
                    self._close()
                if not self._wanted():
                    return

    def _publish(self, stream: Republisher, part: Message, data: bytes) -> None:
        sample, clock = part.sample, self.peer.clock
        missed = part.dropped
        if part.position.stream == self._position.stream:
            missed = max(0, part.position.sequence - self._position.sequence - 1)
        self._tally.dropped += missed
        if missed:
            notice_rarely(f"frames of {quote(self.name)} are dropping on their way here")
        self._position = Pull(after=part.position).after
        sources = []
        for each in sources_of(sample):
            age = (time.monotonic_ns() - part.sent_ns - clock.shift_at(part.sent_ns)) / 1e9
            if source := self._board.local_id(each, _SOURCE_SECONDS - max(0.0, age)):
                sources.append(source)
        shift_ns = clock.shift_at(sample.timestamp_ns)
        if id := stream.publish(sample, data, shift_ns, sources, self.peer.gone):
            self._tally.frames += 1
            self._board.note(sample.id, id, stream.depth)
        else:
            self._tally.dropped += 1
