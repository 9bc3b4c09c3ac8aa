"""pytest loads this by itself wherever the package is installed."""

from collections.abc import Iterator

import pytest

from ._local_daemon import LocalDaemon, local_daemon


@pytest.fixture
def tensorbroker_daemon() -> Iterator[LocalDaemon]:
    """An empty daemon for this test alone, which connect(), tbctl and child processes find."""
    with local_daemon() as daemon:
        yield daemon
