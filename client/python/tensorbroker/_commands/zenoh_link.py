"""The bridge's Zenoh session: its config, its keys, and which other bridges are there."""

import json
import re
import secrets
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeAlias
from urllib.parse import quote as percent_encode
from urllib.parse import unquote

import zenoh

from .console import CommandError, notice, notice_rarely, quote

VERSION = "1"  # Of the keys and of bridge.proto.
MAX_PEERS = 64
MAX_FRAME_BYTES = 256 << 20

Kind: TypeAlias = Literal["streams", "names"]

_BRIDGE_ID = re.compile("[0-9a-f]{16}")
_RUST_SOURCE = re.compile(r" at \S+\.rs:\d+\.?")


def key_of(bridge: str, kind: Kind, name: str) -> str:
    """Slashes stay, so that access control can name a prefix. Nothing else is special to Zenoh."""
    parts = (percent_encode(part, safe="") or "%" for part in name.split("/"))
    return "/".join([root_of(bridge), kind, *parts])


def root_of(bridge: str) -> str:
    return f"tensorbroker/{VERSION}/{bridge}"


def split_key(key: str) -> tuple[str, str]:
    """What follows the bridge's id: the kind, and the name."""
    kind, *parts = key.split("/")[3:] or [""]
    return kind, "/".join("" if part == "%" else unquote(part) for part in parts)


def reason_of(error: Exception) -> str:
    return _RUST_SOURCE.sub("", str(error))


def config_of(flags: Namespace) -> zenoh.Config:
    config, default = _read_config(flags.config), zenoh.Config()

    def put(key: str, value: object) -> None:
        config.insert_json5(key, json.dumps(value))

    def untouched(key: str) -> bool:
        return bool(config.get_json(key) == default.get_json(key))

    put("scouting/multicast/enabled", False)
    put("scouting/gossip/enabled", False)
    put("transport/shared_memory/enabled", False)  # It would leave files in /dev/shm.
    if flags.listen or untouched("listen/endpoints"):  # Zenoh's default is every interface.
        put("listen/endpoints", flags.listen)
    if flags.connect or flags.routers:
        put("connect/endpoints", flags.connect or flags.routers)
    if flags.routers:
        put("mode", "client")
    if config.get_json("listen/endpoints") == config.get_json("connect/endpoints") == "[]":
        raise CommandError("the config has no endpoint; add --listen, --connect or --router")
    for key, value in [
        ("connect/exit_on_failure", False),
        ("connect/timeout_ms", -1),
        ("transport/link/rx/max_message_size", MAX_FRAME_BYTES + (12 << 20)),
    ]:
        if untouched(key):
            put(key, value)
    return config


def _read_config(path: str | None) -> zenoh.Config:
    if path is None:
        return zenoh.Config()
    try:
        if (suffix := Path(path).suffix.lower()) in (".yaml", ".yml", ".toml"):
            return _read_as(Path(path), suffix)
        with open(path, encoding="utf-8-sig") as file:
            return zenoh.Config.from_json5(file.read(1 << 20))
    except (zenoh.ZError, UnicodeError, OSError) as error:
        raise CommandError(f"cannot read the config {quote(path)}: {reason_of(error)}") from None


def _read_as(path: Path, suffix: str) -> zenoh.Config:
    """Zenoh reads these formats only from a file, and knows their suffixes only in lower case."""
    if path.suffix == suffix:
        return zenoh.Config.from_file(path)
    with TemporaryDirectory() as folder:
        alias = Path(folder, "config" + suffix)
        alias.symlink_to(path.absolute())
        return zenoh.Config.from_file(alias)


class Link:
    """Each bridge holds a liveliness token under its id, which is new at each start."""

    def __init__(self, session: zenoh.Session) -> None:
        self.session = session
        self.id = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._peers: dict[str, threading.Event] = {}
        self._subscriber = session.liveliness().declare_subscriber(
            "tensorbroker/*/*", self._hear, history=True
        )

    def announce(self) -> None:
        self._token = self.session.liveliness().declare_token(root_of(self.id))

    def withdraw(self) -> None:
        self._token.undeclare()

    def peers(self) -> dict[str, threading.Event]:
        """By id, with what is set when each has gone."""
        with self._lock:
            return dict(self._peers)

    def _hear(self, sample: zenoh.Sample) -> None:
        version, _, peer = str(sample.key_expr).removeprefix("tensorbroker/").partition("/")
        if peer == self.id:
            return
        if version != VERSION:
            notice_rarely(f"a bridge speaks version {quote(version)}, and this one {VERSION}")
            return
        with self._lock:
            if sample.kind == zenoh.SampleKind.DELETE:
                if gone := self._peers.pop(peer, None):
                    gone.set()
                    notice(f"bridge {peer} has gone")
            elif _BRIDGE_ID.fullmatch(peer) and peer not in self._peers:
                if len(self._peers) == MAX_PEERS:
                    notice_rarely(f"over {MAX_PEERS} bridges are there; the rest are left out")
                    return
                self._peers[peer] = threading.Event()
                notice(f"bridge {peer} is there")


@contextmanager
def open_link(flags: Namespace) -> Iterator[Link]:
    zenoh.try_init_log_from_env()
    if flags.routers:
        notice(f"waiting for the router at {', '.join(flags.routers)}")
    try:
        session = zenoh.open(config_of(flags))
    except zenoh.ZError as error:
        raise CommandError(f"Zenoh cannot start: {reason_of(error)}") from None
    with session:
        yield Link(session)
