"""tbctl's long-running commands, for the tests of record, replay, bridge and metrics."""

import json
import os
import signal
import subprocess
import sys
import threading

from support import BUILD, PATIENCE, eventually

TBCTL = BUILD / "bin/tbctl"


def environment():
    return os.environ | {"TENSORBROKER_PYTHON": sys.executable}


def finished(*args, **options):
    command, options = [TBCTL, *map(str, args)], {"env": environment()} | options
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


class Command:
    """It runs with --json. `log` is what it has written to standard error so far."""

    def __init__(self, start, *args, under=()):
        command = [*under, TBCTL, "--json", *map(str, args)]
        self.process = start(command, stderr=subprocess.PIPE, env=environment())
        self.log = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with open(os.dup(self.process.stderr.fileno())) as lines:
            for line in lines:
                self.log += line
                print(line, end="", file=sys.stderr)

    def says(self, text, times=1):
        eventually(lambda: self.log.count(text) >= times or not self._reader.is_alive())
        assert self.log.count(text) >= times
        return self

    def summary(self):
        assert self.process.wait(PATIENCE) == 0
        self._reader.join()
        assert "Traceback" not in self.log
        return json.loads(self.process.stdout.read())

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.summary()
