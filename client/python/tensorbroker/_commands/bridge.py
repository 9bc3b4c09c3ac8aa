"""tbctl bridge."""

import os
import sys
import threading
import time
from argparse import Namespace

from .._errors import Error
from .console import notice, notice_rarely, stop_on_signals, summarize
from .exporter import Exporter
from .importer import Importer
from .routes import Board
from .zenoh_link import open_link

_POLL_SECONDS = 0.1
_LONELY_SECONDS = 5


def run(flags: Namespace) -> None:
    board = Board(flags)
    with open_link(flags) as link:
        stop = stop_on_signals()
        exporter, importer = Exporter(flags, link, board), Importer(flags, link, board)
        threading.Thread(target=exporter.serve, daemon=True).start()
        link.announce()
        notice(f"this is bridge {link.id}, on board {board.id:08x}")
        lonely_at = time.monotonic() + _LONELY_SECONDS
        while not stop.wait(_POLL_SECONDS):
            if link.peers() or flags.listen:
                lonely_at = time.monotonic() + _LONELY_SECONDS
            elif time.monotonic() > lonely_at:
                notice_rarely("no other bridge answers; with RUST_LOG=debug, Zenoh says why")
            try:
                if flags.imports:
                    importer.refresh()
                exporter.refresh()
            except Error as error:
                notice_rarely(str(error))
        summarize(importer.tallies(), flags.json)
        # Other threads are using the session, so it cannot be closed, nor Python shut down.
        link.withdraw()
        sys.stderr.flush()
        os._exit(0)
