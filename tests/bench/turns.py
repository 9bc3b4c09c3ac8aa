"""A member of a team, as team.h describes."""

import os
import struct
import sys
from collections.abc import Callable


def report(samples: list[float]) -> None:
    os.write(sys.stdout.fileno(), struct.pack(f"N{len(samples)}d", len(samples), *samples))


def take_turns(turn: Callable[[], list[float]]) -> None:
    report([])
    while os.read(sys.stdin.fileno(), 1) == b"g":
        report(turn())
