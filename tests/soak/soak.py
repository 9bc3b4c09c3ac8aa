"""Runs long-lived processes among short-lived ones, and fails if any of them keeps growing."""

import argparse
import contextlib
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


def soak(seconds):
    """Each lasting process's measures, one after each round of kills."""
    choices, end = random.Random(1), time.monotonic() + seconds
    with tensorbroker.local_daemon() as daemon, contextlib.ExitStack() as stack:
        lasting = {name: stack.enter_context(running(line)) for name, line in LASTING.items()}
        pids = {"daemon": daemon.pid} | {name: each.pid for name, each in lasting.items()}
        samples = {name: [] for name in pids}
        while time.monotonic() < end:
            with contextlib.ExitStack() as fleeting:
                victims = [fleeting.enter_context(running(command)) for command in FLEETING]
                time.sleep(choices.uniform(0, 3))
                for each in victims:
                    if each.poll() is not None:
                        sys.exit(f"{each.args} ended by itself, with status {each.returncode}")
            for name, pid in pids.items():
                if name in lasting and lasting[name].poll() is not None:
                    sys.exit(f"{name} has ended, with status {lasting[name].returncode}")
                samples[name].append(measure(pid))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    os.environ["GST_PLUGIN_PATH"] = str(BUILD / "lib/gstreamer-1.0")
    samples = soak(parser.parse_args().minutes * 60)
    third, grows = len(samples["daemon"]) // 3, False
    print(
        len(samples["daemon"]) * len(FLEETING),
        "kills; the least of each third, since churn comes and goes and a leak stays:",
    )
    for name, taken in samples.items():
        for what, slack in SLACK.items():
            parts = [taken[start : start + third] for start in (0, third, 2 * third)]
            least = [min(each[what] for each in part) for part in parts]
            verdict = "GROWS" if least[2] - least[1] > slack else ""
            grows |= bool(verdict)
            print(f"{name:20}{what:12}", *(f"{each:8}" for each in least), verdict)
    return int(grows)


sys.exit(main())
