"""The command line. It imports none of the extras, so --help works without them."""

import argparse
import grp
import math
import os
import pwd
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, TypeVar

from .._client import Client, connect
from .._types import Permissions
from .console import notice, quote

Number = TypeVar("Number", int, float)

MAX_PREFIXES = 64
_MAX_SECONDS = 365 * 24 * 3600.0
_MAX_MIB = 1 << 20
_ENDPOINT = re.compile(r"(tcp|tls|udp|quic|ws)/.+:\d+([?#].*)?|(?!tcp|tls|udp|quic|ws)[\w-]+/.+")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        notice(f"{message}; see --help")
        self.exit(2)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="tbctl", allow_abbrev=False)
    _add_common(parser)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, declare in [
        ("record", "Record streams and names in an MCAP file", _declare_record),
        ("replay", "Publish a recording again", _declare_replay),
        ("bridge", "Share streams and names with other boards, over Zenoh", _declare_bridge),
    ]:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        declare(command)
        _add_common(command)
    defaults = argparse.Namespace(runtime_dir=None, json=False, timeout=5.0)
    flags = parser.parse_args(arguments, defaults)
    if mistake := _mistake_in(flags):
        parser.error(mistake)
    if flags.command == "record" and flags.buffer_mib is None:
        # Lossless frames can wait in their windows, and a short backlog stays in the cache.
        flags.buffer_mib = 16 if flags.lossless and not flags.last else 512
    return flags


def client_of(flags: argparse.Namespace, name: str) -> Client:
    return connect(flags.runtime_dir, timeout=flags.timeout, name=name)


def permissions_of(flags: argparse.Namespace) -> Permissions:
    return Permissions(
        read_users=[number for is_group, number in flags.readers if not is_group],
        read_groups=[number for is_group, number in flags.readers if is_group],
    )


def outermost(prefixes: Iterable[str]) -> tuple[str, ...]:
    """The prefixes that do not start with another of them."""
    given = set(prefixes)
    return tuple(sorted(a for a in given if not any(a != b and a.startswith(b) for b in given)))


def _add_common(parser: argparse.ArgumentParser) -> None:
    # With no default, so that they may come on either side of the command.
    group = parser.add_argument_group("of every command", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--runtime-dir", metavar="DIR", help="else $TENSORBROKER_DIR, else /run/tensorbroker")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--timeout", type=_seconds, metavar="SECONDS", help="to wait for the daemon (5)")


def _declare_record(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prefixes", nargs="+", type=_prefix, metavar="PREFIX", help="'' is everything")
    add("-o", "--out", required=True, metavar="FILE.mcap", help="it must not exist")
    add("--force", action="store_true", help="replace the file if it exists")
    add("--compression", choices=["none", "lz4", "zstd"], default="none", help="(none)")
    add("--split-mib", type=_number(1, _MAX_MIB), metavar="N", help="start a new file by size")
    add("--split-seconds", type=_period, metavar="SECONDS", help="start a new file by time")
    add("--last", type=_period, metavar="SECONDS", help="keep this much, and save it on SIGUSR1")
    add("--duration", type=_period, metavar="SECONDS", help="stop after this long")
    add("--lossless", action="store_true", help="stall the streams that allow it, and drop nothing")
    add("--history", type=_number(0, 65535), default=0, metavar="N", help="earlier frames (0)")
    add(
        "--buffer-mib",
        type=_number(1, _MAX_MIB),
        metavar="N",
        help="for frames that wait for the disk, and as much for --last (512; 16 if lossless)",
    )


def _declare_replay(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="one recording, whole or split")
    add("--speed", type=_speed, default=1.0, metavar="N", help="0 is as fast as it can (1)")
    add("--start", type=_seconds, default=0.0, metavar="SECONDS", help="into the recording")
    add("--end", type=_seconds, metavar="SECONDS", help="into the recording")
    add("--loop", action="store_true", help="start again until SIGINT or SIGTERM")
    add("--only", action="append", type=_prefix, metavar="PREFIX", help="leave out all else")
    add("--prefix", type=_prefix, default="", help="put this before each name")
    add("--subscribers", type=_number(0, 1024), default=0, metavar="N", help="of each stream first")
    add("--allow-lossless", action="store_true", help="let subscribers stall the replay")
    add("--stall-timeout", type=_seconds, default=10.0, metavar="SECONDS", help="then fail (10)")
    add("--keep-timestamps", action="store_true", help="do not move them to the present")
    _add_publishing(parser)


def _declare_bridge(parser: argparse.ArgumentParser) -> None:
    def add_list(flag: str, dest: str, metavar: str, help: str) -> None:
        parser.add_argument(
            flag, dest=dest, action="append", default=[], type=_prefix, metavar=metavar, help=help
        )

    add = parser.add_argument
    add_list("--export", "exports", "PREFIX", "offer the streams and names under it")
    add_list("--import", "imports", "PREFIX", "take those that other bridges offer under it")
    add("--export-as", type=_prefix, default="", metavar="PREFIX", help="goes before each offer")
    add("--import-as", type=_prefix, default="", metavar="PREFIX", help="goes before each import")
    add("--always", action="store_true", help="take streams even while they have no subscriber")
    add_list("--listen", "listen", "ENDPOINT", "such as tcp/192.0.2.1:7447")
    add_list("--connect", "connect", "ENDPOINT", "another bridge's")
    add_list("--router", "routers", "ENDPOINT", "a Zenoh router's, in place of those two")
    add("--config", metavar="FILE", help="Zenoh's own, for TLS and access control")
    _add_publishing(parser)


def _add_publishing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--readers",
        action="extend",
        default=[],
        type=_principals,
        metavar="WHO",
        help="who else may read: USER,@GROUP,...",
    )
    parser.add_argument(
        "--max-mib",
        type=_number(1, _MAX_MIB),
        default=2048,
        metavar="N",
        help="the most for one name, or one stream's window (2048)",
    )


def _mistake_in(flags: argparse.Namespace) -> str | None:
    lists = (getattr(flags, name, None) for name in ("prefixes", "only", "exports", "imports"))
    if any(len(each or ()) > MAX_PREFIXES for each in lists):
        return f"there may be {MAX_PREFIXES} prefixes"
    if flags.command == "record" and flags.last and (flags.split_mib or flags.split_seconds):
        return "--last saves one file at a time, so it cannot be split"
    if flags.command == "replay" and flags.end is not None and flags.end <= flags.start:
        return "--end must be after --start"
    if flags.command != "bridge":
        return None
    if not flags.exports and not flags.imports:
        return "name what to share, with --export or --import"
    if not (flags.listen or flags.connect or flags.routers or flags.config):
        return "say where, with --listen, --connect, --router or --config"
    for each in (*flags.listen, *flags.connect, *flags.routers):
        if not _ENDPOINT.fullmatch(each):
            return f"{quote(each)} is not an endpoint, such as tcp/192.0.2.1:7447"
    if flags.routers and (flags.listen or flags.connect):
        return "a router's client has no other link, so --router excludes --listen and --connect"
    return None


def _number(least: Number, most: Number) -> Callable[[str], Number]:
    def convert(text: str) -> Number:
        try:
            if least <= (value := type(least)(text)) <= most:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text} is not a number from {least:g} to {most:.10g}")

    return convert


_seconds = _number(0.0, _MAX_SECONDS)
_period = _number(0.001, _MAX_SECONDS)


def _speed(text: str) -> float:
    return math.inf if _number(0.0, 1e6)(text) == 0 else _number(0.001, 1e6)(text)


def _prefix(text: str) -> str:
    raw = os.fsencode(text)
    if len(raw) > 255 or raw != text.encode(errors="ignore") or min(raw, default=32) < 32:
        raise argparse.ArgumentTypeError("it takes 255 bytes of UTF-8, with no control character")
    return text


def _principals(text: str) -> list[tuple[bool, int]]:
    """Whether each is a group, and its number."""
    found = []
    for entry in text.split(","):
        is_group, name = entry.startswith("@"), entry.removeprefix("@")
        try:
            if name.isdecimal():
                found.append((is_group, int(name)))
            else:
                found.append((is_group, (grp.getgrnam if is_group else pwd.getpwnam)(name)[2]))
        except KeyError:
            kind = "group" if is_group else "user"
            raise argparse.ArgumentTypeError(f"there is no {kind} {quote(name)}") from None
    return found
