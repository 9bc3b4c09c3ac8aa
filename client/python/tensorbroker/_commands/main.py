"""Runs one command. Exit status: 0 done, 1 failed, 2 a mistake in the arguments."""

import ctypes
import importlib
import signal
import sys
from collections.abc import Sequence

from .._errors import Error
from .console import CommandError, notice
from .flags import parse

_EXTRA_OF = {"record": "record", "replay": "record", "bridge": "bridge"}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def main(arguments: Sequence[str]) -> int:
    flags = parse(arguments)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until the command has something to finish.
    try:
        command = importlib.import_module("." + flags.command, __package__)
    except ImportError as error:
        install = f"{sys.executable} -m pip install 'tensorbroker[{_EXTRA_OF[flags.command]}]'"
        notice(f"{flags.command} needs the module {error.name}; run {install}")
        return 1
    _tune_for_frames()
    try:
        command.run(flags)
    except (CommandError, Error, OSError) as error:
        notice(str(error))
        return 1
    return 0


def _tune_for_frames() -> None:
    # glibc would give each frame's memory back, and faulting it in again costs more than the copy.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    # A thread that receives would otherwise wait 5 ms for the GIL, which is most of a fast window.
    sys.setswitchinterval(0.0002)
