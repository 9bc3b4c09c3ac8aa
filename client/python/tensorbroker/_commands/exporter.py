"""The bridge's half that answers other bridges. It serves only what is under its prefixes."""

import hashlib
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import suppress

import zenoh

from .._errors import Error, NotFoundError
from .console import CommandError, notice_rarely, quote
from .feeds import Feed, name_parts, reply, stream_parts
from .flags import outermost
from .routes import MAX_HOPS, Board, route_of
from .schema import Catalog, CatalogRequest, Message, Part, Pull, parse
from .zenoh_link import Link, root_of, split_key

MAX_STREAMS = 1024
MAX_NAMES = 8192
_MAX_FEEDS = 1024
_MAX_QUERY_BYTES = 1024


class Exporter:
    def __init__(self, flags: Namespace, link: Link, board: Board) -> None:
        self._link, self._board = link, board
        self._prefixes, self._as = outermost(flags.exports), flags.export_as
        self._lock = threading.Lock()
        self._feeds: dict[tuple[str, int], Feed] = {}
        self.refresh()
        self._queryable = link.session.declare_queryable(root_of(link.id) + "/**")

    def refresh(self) -> None:
        native = self._board.client._native
        listing = Catalog.Listing(
            prefixes=[self._as + each for each in self._prefixes],
            streams=self._entries(native.list_streams, MAX_STREAMS, "streams"),
            names=self._entries(native.list_names, MAX_NAMES, "names"),
        )
        self._listing = listing, hashlib.sha256(listing.SerializeToString()).digest()

    def serve(self) -> None:
        """Until the session is closed."""
        for query in self._queryable:
            try:
                kept = self._answer(query)
            except (CommandError, Error, zenoh.ZError) as error:
                kept = False
                with suppress(zenoh.ZError):
                    reply(query, Part(error=str(error)))
            if not kept:
                query.drop()

    def _entries(
        self, listed: Callable[[str], Mapping[str, tuple[int, str]]], most: int, kind: str
    ) -> list[Message]:
        entries = [
            Catalog.Entry(name=self._as + name, generation=generation, route=route)
            for prefix in self._prefixes
            for name, (generation, writer) in listed(prefix).items()
            if writer or kind == "names"
            if len(route := (*route_of(writer), self._board.id)) <= MAX_HOPS
        ]
        if len(entries) > most:
            notice_rarely(f"only the first {most} {kind} are exported")
        return entries[:most]

    def _answer(self, query: zenoh.Query) -> bool:
        """True if a feed has kept the query."""
        kind, offered = split_key(str(query.key_expr))
        if query.payload is not None and len(query.payload) > _MAX_QUERY_BYTES:
            raise CommandError(f"a query may have {_MAX_QUERY_BYTES} bytes")
        payload = bytes(query.payload or b"")
        if kind == "catalog":
            listing, digest = self._listing
            catalog = Catalog(board=self._board.id, digest=digest, now_ns=time.monotonic_ns())
            if parse(CatalogRequest, payload).digest != digest:
                catalog.listing.CopyFrom(listing)
            query.reply(query.key_expr, catalog.SerializeToString())
            return False
        name = offered.removeprefix(self._as)
        named = offered.startswith(self._as) and name.startswith(self._prefixes)
        if kind not in ("streams", "names") or not named:
            raise CommandError(f"{quote(offered)} is not exported")
        pull = parse(Pull, payload)
        if pull.action == Pull.DESCRIBE:
            reply(query, self._describe(name))
            return False
        # With the key, so that Zenoh's access control covers every credit.
        key = str(query.key_expr), pull.feed
        with self._lock:
            if pull.action == Pull.START and key not in self._feeds:
                self._start(key, kind, name, pull)
            if (feed := self._feeds.get(key)) is None:
                raise CommandError("the feed is over")
            if pull.action == Pull.STOP:
                feed.stopped = True
                return False
            feed.credit(query)
            return True

    def _describe(self, name: str) -> Message:
        stream = self._board.client.describe_stream(name)
        part = Part()
        part.description.layout.ParseFromString(stream.layout.serialize())
        part.description.depth = stream.depth
        part.description.metadata_bytes = stream.metadata_bytes
        part.description.allow_lossless = stream.allow_lossless
        return part

    def _start(self, key: tuple[str, int], kind: str, name: str, pull: Message) -> None:
        if len(self._feeds) == _MAX_FEEDS:
            raise CommandError(f"the exporter has {_MAX_FEEDS} feeds, which is the limit")
        board = self._board
        parts = stream_parts(board, name, pull) if kind == "streams" else name_parts(board, name)
        feed = self._feeds[key] = Feed(parts, lambda: pull.bridge in self._link.peers())

        def run() -> None:
            try:
                feed.run()
            except (NotFoundError, zenoh.ZError):
                pass
            except (CommandError, Error, ValueError) as error:
                notice_rarely(f"cannot export {quote(name)}: {error}")
            finally:
                with self._lock:
                    del self._feeds[key]
                feed.close()

        threading.Thread(target=run, daemon=True).start()
