"""The programs that the package carries, and the commands that pip makes for them."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).parent / "bin"


def tbctl() -> NoReturn:
    os.environ.setdefault("TENSORBROKER_PYTHON", sys.executable)  # For record, replay and bridge.
    _become("tbctl")


def tensorbrokerd() -> NoReturn:
    _become("tensorbrokerd")


def _become(name: str) -> NoReturn:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(FOLDER / name, [name, *sys.argv[1:]])
