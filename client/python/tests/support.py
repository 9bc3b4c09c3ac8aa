"""Real processes for the tests."""

import contextlib
import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import tensorbroker

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "client/examples"
BUILD = Path(tensorbroker.__file__).parents[2]
PATIENCE = 120


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def tbctl(*args):
    return subprocess.check_output([BUILD / "bin/tbctl", *args], text=True, timeout=PATIENCE)


def stat(name):
    return int(json.loads(tbctl("stats", "--json"))[name])


def address(array):
    return array.__array_interface__["data"][0]


def file_behind(array):
    """The inode that an array is a mapping of, or 0."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= address(array) < end:
            return int(line.split()[4])


def python(code):
    prelude = "import numpy as np, tensorbroker as tb\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code)]


def run(command, **options):
    """What it prints, if it succeeds."""
    return subprocess.check_output(command, text=True, timeout=10 * PATIENCE, **options).strip()


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()
