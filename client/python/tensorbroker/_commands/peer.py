"""Another bridge, as an importer sees it. Nothing that it says is trusted."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any

import zenoh

from .console import CommandError
from .exporter import MAX_NAMES, MAX_STREAMS
from .feeds import CREDIT_PARTS, CREDITS
from .peer_clock import PeerClock
from .routes import MAX_HOPS
from .schema import Catalog, CatalogRequest, Message, Part, Pull, parse
from .zenoh_link import Kind, Link, key_of, root_of

# A frame can take long on a slow link. A dead link ends its queries sooner, by Zenoh's lease.
_QUERY_SECONDS = 120
_MAX_HEADER_BYTES = 12 << 20


class Peer:
    def __init__(self, link: Link, id: str, gone: threading.Event) -> None:
        self._link, self.id, self.gone = link, id, gone
        self.clock = PeerClock()
        self.board = 0
        self.listing: Message = Catalog.Listing()
        self._digest = b""

    def refresh(self) -> bool:
        """Reads its catalog and its clock. False if it gives no answer."""
        request = CatalogRequest(digest=self._digest)
        asked_ns = time.monotonic_ns()
        replies = self._ask(root_of(self.id) + "/catalog", request, zenoh.Priority.INTERACTIVE_HIGH)
        for sample in _samples(replies):
            answered_ns = time.monotonic_ns()
            catalog = _parse(Catalog, sample.payload)
            self.clock.add(asked_ns, catalog.now_ns, answered_ns)
            if catalog.HasField("listing"):
                _check(catalog.listing)
                self.board, self.listing = catalog.board, catalog.listing
                self._digest = catalog.digest[:64]
            return True
        return False

    def describe(self, stream: str) -> Message:
        key = key_of(self.id, "streams", stream)
        for part, _ in _parts(self._ask(key, Pull(action=Pull.DESCRIBE), zenoh.Priority.DATA_HIGH)):
            return part.description
        raise CommandError("the exporter did not answer; its access control may forbid this")

    def pull(
        self, kind: Kind, name: str, start: Message, small: bool
    ) -> Generator[tuple[Message, bytes] | None, None, None]:
        """A feed's parts with their payloads, and None for each credit that brought none."""
        key = key_of(self.id, kind, name)
        # Zenoh sends one message of a priority at a time, so small frames get their own.
        priority = zenoh.Priority.DATA_HIGH if small else zenoh.Priority.DATA
        more = Pull(bridge=self._link.id, feed=secrets.randbits(64))
        start.MergeFrom(more)
        start.action = Pull.START
        credits = deque([self._ask(key, start, priority)])
        try:
            while not self.gone.is_set():
                while len(credits) < CREDITS:
                    credits.append(self._ask(key, more, priority))
                item = None
                for item in _parts(credits.popleft()):
                    yield item
                if item is None:
                    yield None
        finally:
            with suppress(zenoh.ZError):
                self._ask(key, Pull(action=Pull.STOP, feed=more.feed), priority)

    def _ask(self, key: str, request: Message, priority: zenoh.Priority) -> Iterator[zenoh.Reply]:
        replies: Iterable[zenoh.Reply] = self._link.session.get(
            key,
            # A full one would stop the link's reader, so it has room for all that a credit allows.
            zenoh.handlers.FifoChannel(CREDIT_PARTS + 2),
            payload=request.SerializeToString(),
            consolidation=zenoh.ConsolidationMode.NONE,
            congestion_control=zenoh.CongestionControl.BLOCK,
            priority=priority,
            express=True,
            timeout=_QUERY_SECONDS,
        )
        return iter(replies)


def _samples(replies: Iterator[zenoh.Reply]) -> Iterator[zenoh.Sample]:
    for reply in replies:
        if (sample := reply.ok) is None:
            raise CommandError("the exporter did not answer in time")
        yield sample


def _parts(replies: Iterator[zenoh.Reply]) -> Iterator[tuple[Message, bytes]]:
    for sample in _samples(replies):
        part = _parse(Part, sample.attachment)
        if part.HasField("error"):
            raise CommandError(f"the exporter says: {part.error}")
        yield part, bytes(sample.payload)


def _parse(message_class: Any, data: zenoh.ZBytes | None) -> Message:
    if data is None or len(data) > _MAX_HEADER_BYTES:
        raise CommandError(f"a message is missing, or has over {_MAX_HEADER_BYTES} bytes")
    return parse(message_class, bytes(data))


def _check(listing: Message) -> None:
    if len(listing.streams) > MAX_STREAMS or len(listing.names) > MAX_NAMES:
        raise CommandError(f"its catalog has over {MAX_STREAMS} streams or {MAX_NAMES} names")
    if not all(0 < len(each.route) <= MAX_HOPS for each in (*listing.streams, *listing.names)):
        raise CommandError(f"its catalog has a route that is not of 1 to {MAX_HOPS} boards")
