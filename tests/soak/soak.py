"""Runs long-lived processes among short-lived ones, and fails if any of them keeps growing."""

import argparse
import contextlib
import fcntl
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import tensorbroker

BUILD = Path(tensorbroker.__file__).parents[2]
PICTURE = Path(__file__).parents[2] / "client/examples/data/chelsea.png"
TBCTL = BUILD / "bin/tbctl"
CLIENT = [sys.executable, Path(__file__).with_name("clients.py")]


def gst_launch(line):
    return ["gst-launch-1.0", "-q", *line.split()]


LASTING = {
    "C++ publisher": [TBCTL, "pub", "steady", PICTURE],
    "C++ subscriber": [TBCTL, "sub", "fickle"],
    "Python": [*CLIENT, "python"],
    "GStreamer sink": gst_launch("videotestsrc is-live=true ! tensorbrokersink stream=video"),
    "GStreamer source": gst_launch("tensorbrokersrc stream=fickle ! fakesink"),
    "GStreamer restarts": [*CLIENT, "gstreamer"],
}
FLEETING = [
    [TBCTL, "pub", "fickle", PICTURE],
    [TBCTL, "sub", "steady", "--max-held", "20"],
    [TBCTL, "sub", "video", "--delivery", "latest"],
]
# How much more the last third may have than the third before it.
SLACK = {"KiB": 256, "descriptors": 4, "mappings": 8, "threads": 2}
ROUNDS_BETWEEN_LULLS = 20


def measure(pid):
    folder = Path(f"/proc/{pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
    return {
        "KiB": int(status["RssAnon"]),
        "descriptors": len(os.listdir(folder / "fd")),
        "mappings": (folder / "maps").read_text().count("\n"),
        "threads": int(status["Threads"]),
    }


@contextlib.contextmanager
def running(command):
    quiet = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL if TBCTL in command else None,
    }
    with subprocess.Popen(command, **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def measure_in_lull(pids):
    """Under churn the counts swing by hundreds, so this first holds the clients between turns."""
    with open(CLIENT[1]) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        time.sleep(3)  # Pools shrink a second after their subscribers leave.
        return {name: measure(pid) for name, pid in pids.items()}


def kill_fleeting(seconds):
    with contextlib.ExitStack() as stack:
        victims = [stack.enter_context(running(command)) for command in FLEETING]
        time.sleep(seconds)
        for each in victims:
            if each.poll() is not None:
                sys.exit(f"{each.args} ended by itself, with status {each.returncode}")


def soak(seconds):
    """The lasting processes' measures, from each lull."""
    choices, end = random.Random(1), time.monotonic() + seconds
    with tensorbroker.local_daemon() as daemon, contextlib.ExitStack() as stack:
        lasting = {name: stack.enter_context(running(line)) for name, line in LASTING.items()}
        pids = {"daemon": daemon.pid} | {name: each.pid for name, each in lasting.items()}
        samples = []
        while time.monotonic() < end:
            for _ in range(ROUNDS_BETWEEN_LULLS):
                kill_fleeting(choices.uniform(0, 3))
            for name, each in lasting.items():
                if each.poll() is not None:
                    sys.exit(f"{name} has ended, with status {each.returncode}")
            samples.append(measure_in_lull(pids))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    os.environ["GST_PLUGIN_PATH"] = str(BUILD / "lib/gstreamer-1.0")
    samples = soak(parser.parse_args().minutes * 60)
    third, grows = len(samples) // 3, False
    if third == 0:
        parser.error("that is too short to have a lull in each third")
    parts = [samples[start : start + third] for start in (0, third, 2 * third)]
    print(
        len(samples) * ROUNDS_BETWEEN_LULLS * len(FLEETING),
        "kills; the least of each third, since a leak raises even that:",
    )
    for name in samples[0]:
        for what, slack in SLACK.items():
            least = [min(each[name][what] for each in part) for part in parts]
            verdict = "GROWS" if least[2] - least[1] > slack else ""
            grows |= bool(verdict)
            print(f"{name:20}{what:12}", *(f"{each:8}" for each in least), verdict)
    return int(grows)


sys.exit(main())
