import contextlib
import faulthandler
import tempfile

import pytest
from support import BUILD, running

import tensorbroker


@pytest.fixture(autouse=True)
def daemon(monkeypatch):
    """A daemon of the test's own. A test that hangs ends the run with its stack."""
    faulthandler.dump_traceback_later(900, exit=True, file=2)
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TENSORBROKER_DIR", folder)
        with running([BUILD / "bin/tensorbrokerd"]) as process:
            tensorbroker.connect(timeout=60).close()
            yield process
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def client():
    with tensorbroker.connect(timeout=60) as client:
        yield client


@pytest.fixture
def start():
    """Starts processes that end with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda command, **options: stack.enter_context(running(command, **options))
