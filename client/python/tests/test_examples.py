"""The programs in client/examples/python."""

import asyncio
import itertools
import sys

import aiohttp
import numpy as np
import pytest
from support import EXAMPLES, PATIENCE, eventually, run, stat

import tensorbroker as tb


def example(name, *args):
    return [sys.executable, EXAMPLES / "python" / name, *args]


def test_cameras_come_and_go_before_one_detector(client, start):
    early = start(example("cameras.py", "camera", "door"))
    detector = start(example("cameras.py", "detect"))
    assert early.wait() == 0
    lines = [detector.stdout.readline() for _ in range(3)]
    run(example("cameras.py", "camera", "yard"))
    lines += [detector.stdout.readline() for _ in range(3)]
    assert lines == [
        f"cameras/{name} {news}\n"
        for name in ("door", "yard")
        for news in ("arrived", "event in frame 20", "departed")
    ]
    eventually(lambda: stat("streams") == 0)
    detector.kill()
    names = client.list_names("events/")
    assert names == ["events/cameras/door/20", "events/cameras/yard/20"]
    assert all((np.asarray(client.open(name)) == 255).all() for name in names)


def test_stereo_lidar_and_imu_are_fused_by_time():
    assert run(example("fusion.py")).splitlines() == [
        f"left {3 * scan}, right {3 * scan}, lidar {scan}, imu {100 * scan}" for scan in range(11)
    ]


def test_three_workers_serve_a_model_while_one_is_killed():
    assert run(example("model_server.py")) == "120 of 120 replies are right, and 2 workers are left"


def test_a_web_servers_workers_are_upgraded_under_load_and_no_call_fails(client, start):
    def start_worker(version):
        worker = start(example("web_server.py", "work", version))
        assert worker.stdout.readline() == "serving\n"
        return worker

    workers = [start_worker("old") for _ in range(3)]
    port = start(example("web_server.py", "web", "0")).stdout.readline().split()[-1]
    answers = []
    for bad in (np.zeros(5), {"a": [1, 2], "b": [3, 4]}):
        with pytest.raises(tb.InvalidArgumentError, match="4 numbers"):
            client.create_caller("scorer").call(bad, timeout=PATIENCE)

    def upgrade():
        for worker in workers:
            enough = len(answers) + 300
            eventually(lambda enough=enough: len(answers) > enough)
            worker.terminate()
            assert worker.wait(PATIENCE) == 0
            start_worker("new")

    async def ask(session, upgrading):
        for number in itertools.count():
            last = upgrading.done()
            async with session.post("/score", json=[9, number, 0, 1]) as response:
                assert response.status == 200, await response.text()
                answers.append(answer := await response.json())
            assert answer["score"] == number + 3
            if last:
                return answer["version"]

    async def load():
        upgrading = asyncio.create_task(asyncio.to_thread(upgrade))
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
            async with session.post("/score", json=[1, 2]) as response:
                assert response.status == 400
            versions = await asyncio.gather(*(ask(session, upgrading) for _ in range(40)))
        await upgrading
        return versions

    assert set(asyncio.run(load())) == {"new"}
    assert answers[0]["version"] == "old"
    assert max(answer["batch"] for answer in answers) > 1
