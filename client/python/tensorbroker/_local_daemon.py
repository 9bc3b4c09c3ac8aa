"""A daemon of a program's own, for a first script, a notebook or a test."""

import atexit
import os
import secrets
import signal
import socket
import struct
import subprocess
import tempfile
import time

from . import _programs
from ._closing import Closing
from ._errors import from_status

_VARIABLE = "TENSORBROKER_DIR"
# If the owner is a service, systemd meant these for it.
_NOT_INHERITED = ("NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_", "FDSTORE")
_MAX_SOCKET_PATH_BYTES = 107


def local_daemon(
    runtime_dir: str | os.PathLike[str] | None = None, *, config: str = ""
) -> "LocalDaemon":
    """Starts a private daemon, and points $TENSORBROKER_DIR at it until it is closed.

    So connect(), tbctl and child processes find it. It ends when it is closed or this process ends,
    however that happens. `config` is the text of a config file, such as "budget_mib: 512".
    """
    daemon = LocalDaemon(runtime_dir, config)
    os.environ[_VARIABLE] = daemon.runtime_dir
    return daemon


def _fresh_dir() -> str:
    """In $TMPDIR, unless other programs, such as grpcurl, could then not address its sockets."""
    name = "tensorbroker-" + secrets.token_hex(6)
    usual = os.path.join(tempfile.gettempdir(), name)
    fits = len(os.fsencode(usual + "/broker.sock")) <= _MAX_SOCKET_PATH_BYTES
    return usual if fits or not os.access("/tmp", os.W_OK) else os.path.join("/tmp", name)


class LocalDaemon(Closing["subprocess.Popen[bytes]"]):
    """Made by local_daemon(). It need not be kept: the daemon stays until close() or exit."""

    def __init__(self, runtime_dir: str | os.PathLike[str] | None, config: str) -> None:
        self.runtime_dir = os.path.abspath(runtime_dir or _fresh_dir())
        self._owner = os.getpid()
        super().__init__(_start(self.runtime_dir, config))
        self.pid = self._native.pid
        self._earlier = os.environ.get(_VARIABLE)
        atexit.register(self.close)

    def close(self) -> None:
        """Stops the daemon, and waits for that. Its names go, and memory that is mapped stays."""
        if self.closed or os.getpid() != self._owner:
            return
        process = self._native
        super().close()
        atexit.unregister(self.close)
        if os.environ.get(_VARIABLE) == self.runtime_dir:
            del os.environ[_VARIABLE]
            if self._earlier is not None:
                os.environ[_VARIABLE] = self._earlier
        process.terminate()
        process.send_signal(signal.SIGCONT)  # In case a test has stopped it.
        process.wait()


def _start(runtime_dir: str, config: str) -> "subprocess.Popen[bytes]":
    flags = [
        "--runtime-dir",
        runtime_dir,
        "--config",
        "/dev/stdin",
        "--exit-with",
        str(os.getpid()),
    ]
    with tempfile.TemporaryFile("w+") as settings, tempfile.TemporaryFile() as log:
        print(config, file=settings, flush=True)
        process = subprocess.Popen(
            [_programs.FOLDER / "tensorbrokerd", *flags],
            stdin=settings,
            stdout=log,
            stderr=log,
            env={
                key: value
                for key, value in os.environ.items()
                if not key.startswith(_NOT_INHERITED)
            },
            start_new_session=True,  # Ctrl-C at a prompt is not for the daemon.
        )
        try:
            while _listener_of(runtime_dir) != process.pid:
                if process.poll() is not None:
                    log.seek(0)
                    reason = log.read().strip().replace(b"/dev/stdin", b"config")
                    raise from_status("FAILED_PRECONDITION", b"the daemon did not start: " + reason)
                time.sleep(0.005)
        except BaseException:
            process.terminate()
            process.wait()
            raise
    return process


def _listener_of(runtime_dir: str) -> int | None:
    """The pid of the daemon that serves there, which may be another's."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        try:
            _connect(probe, os.path.join(runtime_dir, "fd.sock"))
        except OSError:
            return None
        return int(
            struct.unpack_from("i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        )


def _connect(probe: socket.socket, path: str) -> None:
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        probe.connect(path)
        return
    file = os.open(path, os.O_PATH)
    try:
        probe.connect(f"/proc/self/fd/{file}")
    finally:
        os.close(file)
