"""A camera, a model and a viewer on three boards, each with a network and a clock of its own."""

import os
import subprocess

import pytest
from commands import Command
from support import BUILD, eventually, python, run

import tensorbroker as tb

pytestmark = [
    pytest.mark.commands,
    pytest.mark.skipif(os.geteuid() != 0, reason="namespaces need root"),
]

CAMERA = """
    import itertools, time
    camera = tb.connect().create_stream("camera", tb.TensorSpec([480, 640], "int32"), depth=30)
    for number in itertools.count():
        camera.publish_copy(np.full((480, 640), number, "int32"))
        time.sleep(0.03)
"""
MODEL = """
    client = tb.connect()
    results = client.create_stream("results", tb.TensorSpec([], "int64"))
    for frame in client.subscribe("camera", wait=None):
        total = np.asarray(frame).sum(dtype="int64")
        results.publish_copy(total, source=frame.id, timestamp_ns=frame.timestamp_ns)
"""
# For each line that it reads, it checks ten new results against the frames that they name.
VIEWER = """
    import sys, time
    client = tb.connect()
    frames, results = (client.subscribe(name, wait=None) for name in ("camera", "results"))
    for _ in sys.stdin:
        asked, checked = time.monotonic_ns(), 0
        for result in results:
            assert result.timestamp_ns < time.monotonic_ns() + 10**10, "not by this clock"
            if result.timestamp_ns > asked and result.source:
                try:
                    frame = frames.take(result.source)
                except (LookupError, ValueError):
                    continue
                assert np.asarray(result) == np.asarray(frame).sum(dtype="int64")
                frame.close()
                if (checked := checked + 1) == 10:
                    break
        print("right", flush=True)
"""


def namespaces(start, ahead):
    """What runs a command in a new network namespace, with a clock that is `ahead` seconds on."""
    unshare = ["unshare", "--net", "--time", "--monotonic", str(ahead), "--fork", "--kill-child"]
    holder = start([*unshare, "sh", "-c", "echo $$; exec sleep infinity"])
    return ["nsenter", "--net", "--time", "--no-fork", "--target", holder.stdout.readline().strip()]


def test_a_pipeline_rides_out_a_partition_and_a_killed_bridge(start, tmp_path):
    switch, boards = namespaces(start, 0), []
    run([*switch, "sh", "-ec", "ip link add name hub type bridge; ip link set dev hub up"])
    for number, ahead in enumerate([90_000, 50_000, 0], 1):
        enter = namespaces(start, ahead)
        wire = f"ip link add name p{number} type veth peer name eth netns {enter[-1]}"
        run([*switch, "sh", "-ec", f"{wire}; ip link set dev p{number} master hub up"])
        run(
            [*enter, "sh", "-ec", f"ip address add 192.0.2.{number}/24 dev eth; ip link set eth up"]
        )
        boards.append([*enter, "env", f"TENSORBROKER_DIR={tmp_path / str(number)}"])
        start([*boards[-1], BUILD / "bin/tensorbrokerd"])
        tb.connect(tmp_path / str(number), timeout=60).close()
    camera, model, viewer = boards
    first, second = "tcp/192.0.2.1:7447", "tcp/192.0.2.2:7447"

    def bridge(board, *flags):
        return Command(start, "bridge", *flags, under=board).says("this is")

    bridge(camera, "--export", "camera", "--listen", first)
    both_ways = [
        "--import",
        "camera",
        "--export",
        "results",
        "--connect",
        first,
        "--listen",
        second,
    ]
    middle = bridge(model, *both_ways)
    last = bridge(viewer, "--import", "", "--connect", first, "--connect", second)
    start([*camera, *python(CAMERA)])
    start([*model, *python(MODEL)])
    view = start([*viewer, *python(VIEWER)], stdin=subprocess.PIPE)

    def check():
        print(file=view.stdin, flush=True)
        assert view.stdout.readline() == "right\n"

    check()
    assert run([*viewer, "ss", "--no-header", "--listening", "--tcp", "--udp"]) == ""

    wall = "table inet wall { chain in { type filter hook input priority 0; policy drop; }; }"
    run([*camera, "nft", wall])
    middle.says("has gone")
    last.says("has gone")
    run([*camera, "nft", "delete table inet wall"])
    check()

    middle.process.kill()
    last.says("has gone", times=2)
    eventually(lambda: middle.process.poll() is not None)
    bridge(model, *both_ways)
    check()
    last.stop()
