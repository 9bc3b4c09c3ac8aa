"""The names of one other board, bound on this one."""

from argparse import Namespace
from collections.abc import Callable, Collection
from contextlib import closing, suppress

import zenoh

from .._errors import Error, NotFoundError
from .console import CommandError, notice_rarely, quote
from .flags import outermost, permissions_of
from .peer import Peer
from .routes import Board, Route, route_of
from .samples import layout_from
from .schema import Message, Pull

_POLL_SECONDS = 0.2
_RETRY_POLLS = 25


class NameImport:
    """A name outlasts a partition, and goes when its exporter no longer has it.

    One that a local program has bound is never replaced.
    """

    def __init__(
        self, flags: Namespace, board: Board, peer: Peer, boards: Callable[[], Collection[int]]
    ) -> None:
        self._flags, self._board, self._peer, self._boards = flags, board, peer, boards
        self._prefixes = outermost(flags.imports)
        self._generations: dict[str, int] = {}  # The peer's, of what has been bound.
        self._failed: set[tuple[str, int]] = set()

    def run(self) -> None:
        polls = 0
        while not self._peer.gone.is_set():
            try:
                self._follow(self._peer.listing)
            except Error as error:
                notice_rarely(str(error))
            if (polls := polls + 1) % _RETRY_POLLS == 0:
                self._failed.clear()
            self._peer.gone.wait(_POLL_SECONDS)

    def _follow(self, listing: Message) -> None:
        into, client = self._flags.import_as, self._board.client
        local = {
            name.removeprefix(into): route_of(writer)
            for prefix in self._prefixes
            for name, (_, writer) in client._native.list_names(into + prefix).items()
        }
        offered = {
            each.name: each
            for each in listing.names
            if each.name.startswith(self._prefixes) and self._board.id not in each.route
        }
        for name in local.keys() - offered.keys():
            if local[name][-1:] == (self._peer.board,) and name.startswith(tuple(listing.prefixes)):
                with suppress(NotFoundError):
                    client.unbind(into + name)
        kept = local.keys() & offered.keys()
        self._generations = {name: n for name, n in self._generations.items() if name in kept}
        for name, entry in sorted(offered.items(), key=lambda item: item[1].generation):
            due = self._generations.get(name, 0) < entry.generation
            if not due or (name, entry.generation) in self._failed or self._peer.gone.is_set():
                continue
            try:
                if self._may_replace(local.get(name), tuple(entry.route)):
                    self._generations[name] = self._fetch(entry)
            except (CommandError, Error, zenoh.ZError) as error:
                self._failed.add((name, entry.generation))
                notice_rarely(f"cannot import {quote(into + name)}: {error}")

    def _may_replace(self, present: Route | None, offered: Route) -> bool:
        """Of two routes to one name, the shorter is followed, while its bridge is there."""
        if present is None:
            return True
        if not present:
            raise CommandError("a program here has bound that name")
        same_peer = present[-1] == self._peer.board
        return same_peer or len(offered) < len(present) or present[-1] not in self._boards()

    def _fetch(self, entry: Message) -> int:
        """Straight into the daemon's memory, a piece at a time. Gives the peer's generation."""
        with closing(self._peer.pull("names", entry.name, Pull(), small=False)) as items:

            def take(kind: str) -> tuple[Message, bytes]:
                if (item := next(items, None)) is None or not item[0].HasField(kind):
                    raise CommandError("its value did not come whole")
                return item

            sample = take("sample")[0].sample
            layout = layout_from(sample.layout, self._flags.max_mib << 20)
            value = self._board.client_for(tuple(entry.route)).create_set(layout)
            for index, buffer in enumerate(value.buffers()):
                offset = 0
                while offset < len(buffer):
                    part, data = take("piece")
                    in_place = (part.piece.buffer, part.piece.offset) == (index, offset)
                    if not in_place or not 0 < len(data) <= len(buffer) - offset:
                        raise CommandError("a piece is out of order, or outside its buffer")
                    buffer[offset : offset + len(data)] = data
                    offset += len(data)
        value.bind(self._flags.import_as + entry.name, permissions=permissions_of(self._flags))
        return int(sample.generation)
