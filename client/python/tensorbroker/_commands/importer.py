"""The bridge's half that asks other bridges. A peer has two threads, and each stream one."""

import threading
from argparse import Namespace

import zenoh

from .console import CommandError, Tally, notice_rarely
from .exporter import MAX_STREAMS
from .flags import outermost
from .name_import import NameImport
from .peer import Peer
from .routes import Board
from .stream_import import StreamImport
from .zenoh_link import Link

_POLL_SECONDS = 0.2
_FIRST_CLOCK_SAMPLES = 4
_MAX_TALLIES = 4096


class Importer:
    def __init__(self, flags: Namespace, link: Link, board: Board) -> None:
        self._flags, self._link, self._board = flags, link, board
        self._prefixes = outermost(flags.imports)
        self._lock = threading.Lock()
        self._peers: dict[str, Peer] = {}
        self._streams: dict[str, StreamImport] = {}  # By the name that is offered. The first stays.
        self._tallies: dict[str, Tally] = {}

    def tallies(self) -> dict[str, Tally]:
        with self._lock:
            return dict(self._tallies)

    def refresh(self) -> None:
        """Starts to follow each bridge that has appeared."""
        peers = {id: peer for id, peer in self._peers.items() if not peer.gone.is_set()}
        for id, gone in self._link.peers().items():
            if id not in peers:
                peers[id] = Peer(self._link, id, gone)
                threading.Thread(target=self._follow, args=[peers[id]], daemon=True).start()
        self._peers = peers

    def _follow(self, peer: Peer) -> None:
        names: NameImport | None = None
        while not peer.gone.is_set():
            try:
                if all(peer.refresh() for _ in range(1 if names else _FIRST_CLOCK_SAMPLES)):
                    if peer.board == self._board.id:
                        raise CommandError("it uses this same daemon")
                    self._follow_streams(peer)
                    if names is None:
                        names = NameImport(self._flags, self._board, peer, self._boards)
                        threading.Thread(target=names.run, daemon=True).start()
            except (CommandError, zenoh.ZError) as error:
                if not peer.gone.wait(_POLL_SECONDS):
                    notice_rarely(f"cannot import from bridge {peer.id}: {error}")
            peer.gone.wait(_POLL_SECONDS)
        self._follow_streams(peer)

    def _boards(self) -> set[int]:
        return {peer.board for peer in self._peers.values() if not peer.gone.is_set()}

    def _follow_streams(self, peer: Peer) -> None:
        offered = {
            each.name: each
            for each in ([] if peer.gone.is_set() else peer.listing.streams)
            if each.name.startswith(self._prefixes) and self._board.id not in each.route
        }
        with self._lock:
            for name, stream in self._streams.items():
                if stream.peer is peer and offered.get(name) != stream.entry:
                    stream.withdrawn.set()
            for name in offered.keys() - self._streams.keys():
                if len(self._streams) == MAX_STREAMS:
                    raise CommandError(f"a bridge imports at most {MAX_STREAMS} streams")
                tally = self._tallies.setdefault(self._flags.import_as + name, Tally())
                if len(self._tallies) > _MAX_TALLIES:
                    del self._tallies[next(iter(self._tallies))]
                stream = StreamImport(self._flags, self._board, peer, offered[name], tally)
                self._streams[name] = stream
                threading.Thread(target=self._run, args=[stream], daemon=True).start()

    def _run(self, stream: StreamImport) -> None:
        try:
            stream.run()
        finally:
            with self._lock:
                del self._streams[stream.entry.name]
