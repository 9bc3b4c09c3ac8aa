"""Prints the figures of one round of tbctl record or bridge, or of its peer.

usage: recorder_and_bridge.py MEASURE [SECONDS]
"""

import contextlib
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import zenoh

import tensorbroker as tb

PICTURE = tb.Layout.for_image("NV12", 1920, 1080)
PIXELS = np.random.default_rng(1).bytes(PICTURE.nbytes)
WARM_UP, FRAMES = 150, 300


@contextlib.contextmanager
def command(*args: str) -> Iterator["subprocess.Popen[str]"]:
    line = [sys.executable, "-m", "tensorbroker", "--json", *args]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as it:
        try:
            yield it
        finally:
            it.kill()


def resident_mib(pid: int) -> float:
    """Its own, without the daemon's memory that it maps."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def free_endpoint() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp/127.0.0.1:{probe.getsockname()[1]}"


def camera(client: tb.Client) -> tb.Publisher:
    """It does not write its frames, as if a device had."""
    return client.create_stream("camera", PICTURE, allow_lossless=True)


def warm_up_memory(file: str) -> None:
    """A virtual machine's host takes free memory back, and a first touch then costs far more."""
    for _ in range(2):
        with open(file, "wb", buffering=0) as out:
            for _ in range(2 * (WARM_UP + FRAMES)):
                out.write(PIXELS)
        os.unlink(file)


def write_fps(file: str) -> None:
    warm_up_memory(file + ".warm")
    with open(file, "wb", buffering=0) as out:
        for count in WARM_UP, FRAMES:
            start = time.perf_counter()
            for _ in range(count):
                out.write(PIXELS)
    print(FRAMES / (time.perf_counter() - start))


def record_fps(file: str) -> None:
    publisher, sent = camera(tb.connect()), 0
    with command("record", "camera", "--lossless", "-o", file):
        publisher.wait_for_subscribers()
        warm_up_memory(file + ".warm")
        for count in WARM_UP, FRAMES:
            start = time.perf_counter()
            for _ in range(count):
                sent = publisher.publish(publisher.acquire(), timeout=None)
            while os.path.getsize(file) < sent * PICTURE.nbytes:
                time.sleep(0.001)
        print(FRAMES / (time.perf_counter() - start))


def sense(name: str, layout: tb.Layout, rate: int, depth: int, seconds: float) -> None:
    with tb.connect().create_stream(name, layout, depth=depth) as publisher:
        publisher.wait_for_subscribers()
        start = time.monotonic()
        for tick in range(int(rate * seconds)):
            time.sleep(max(0.0, start + tick / rate - time.monotonic()))
            publisher.publish(publisher.acquire())


def start_sensors(cameras: int, seconds: float) -> list[multiprocessing.Process]:
    imu = tb.Layout(tb.TensorSpec([6], "float32"))
    sensors = [(f"camera{n}", PICTURE, 30, 6) for n in range(cameras)] + [("imu", imu, 1000, 100)]
    processes = [multiprocessing.Process(target=sense, args=[*each, seconds]) for each in sensors]
    for process in processes:
        process.start()
    return processes


def memory_early_and_late(pids: list[int], seconds: float) -> list[float]:
    """The most in a run's second tenth, and in its last."""
    samples = []
    for _ in range(100):
        time.sleep(seconds / 100)
        samples.append(sum(map(resident_mib, pids)))
    return [max(samples[10:20]), max(samples[90:])]


def robot(file: str, seconds: float) -> None:
    """Frames recorded, frames dropped, and the recorder's memory early and late."""
    with command("record", "", "-o", file) as recorder:
        sensors = start_sensors(4, seconds)
        memory = memory_early_and_late([recorder.pid], seconds)
        for sensor in sensors:
            sensor.join()
        recorder.send_signal(signal.SIGINT)
        summary = json.loads(recorder.communicate()[0])
    frames = sum(each["frames"] for each in summary["streams"].values())
    print(frames, summary["dropped"], *memory, sep="\n")


@contextlib.contextmanager
def bridged() -> Iterator[tuple[tb.Client, list[int]]]:
    """A client of a second daemon that imports everything, and the two bridges' pids."""
    near, endpoint = os.environ["TENSORBROKER_DIR"], free_endpoint()
    with tb.local_daemon() as far:
        os.environ["TENSORBROKER_DIR"] = near
        flags = ["--import", "", "--connect", endpoint, "--runtime-dir", far.runtime_dir]
        with (
            command("bridge", "--export", "", "--listen", endpoint) as a,
            command("bridge", *flags) as b,
        ):
            yield tb.connect(far.runtime_dir), [a.pid, b.pid]


def bridge_fps() -> None:
    publisher = camera(tb.connect())
    with bridged() as (far, _), far.subscribe("camera", wait=None) as frames:
        publisher.wait_for_subscribers()
        for count in WARM_UP, FRAMES:
            start = time.perf_counter()
            for number in range(count + 4):  # Four are under way, so none drops.
                if number < count:
                    publisher.publish(publisher.acquire())
                if number >= 4:
                    frames.receive(60).close()
        print(FRAMES / (time.perf_counter() - start))


def bridge_memory(seconds: float) -> None:
    with bridged() as (far, pids):
        sensors = start_sensors(1, seconds + 2)
        kept = [far.subscribe(name, wait=None) for name in ("camera0", "imu")]
        print(*memory_early_and_late(pids, seconds), sep="\n")
        for sensor in sensors:
            sensor.join()
        kept.clear()


def open_zenoh(role: str, endpoint: str) -> zenoh.Session:
    config = zenoh.Config()
    for key in "scouting/multicast", "scouting/gossip", "transport/shared_memory":
        config.insert_json5(key + "/enabled", "false")
    config.insert_json5("listen/endpoints", "[]")
    config.insert_json5(role + "/endpoints", json.dumps([endpoint]))
    return zenoh.open(config)


def zenoh_send(endpoint: str) -> None:
    with open_zenoh("connect", endpoint) as session:
        publisher = session.declare_publisher("k", congestion_control=zenoh.CongestionControl.BLOCK)
        matched = threading.Event()
        publisher.declare_matching_listener(lambda _: matched.set())
        matched.wait()
        for _ in range(WARM_UP + FRAMES):
            publisher.put(PIXELS)
        time.sleep(60)


def zenoh_fps() -> None:
    sender = multiprocessing.Process(target=zenoh_send, args=[endpoint := free_endpoint()])
    sender.start()
    with open_zenoh("listen", endpoint) as session:
        samples = session.declare_subscriber("k", zenoh.handlers.FifoChannel(4))
        for count in WARM_UP, FRAMES:
            start = time.perf_counter()
            for _ in range(count):
                bytes(samples.recv().payload)
        print(FRAMES / (time.perf_counter() - start))
        sender.kill()


def main(measure: str, seconds: str = "0") -> None:
    tb.local_daemon()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # Unlike /tmp, it is on a disk.
        file = folder + "/bench.mcap"
        measures: dict[str, Callable[[], None]] = {
            "write": lambda: write_fps(file),
            "record": lambda: record_fps(file),
            "robot": lambda: robot(file, float(seconds)),
            "zenoh": zenoh_fps,
            "bridge": bridge_fps,
            "bridge_memory": lambda: bridge_memory(float(seconds)),
        }
        measures[measure]()


if __name__ == "__main__":
    main(*sys.argv[1:])
