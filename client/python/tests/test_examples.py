"""The programs in client/examples/python."""

import sys

import numpy as np
from support import EXAMPLES, eventually, run, stat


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
