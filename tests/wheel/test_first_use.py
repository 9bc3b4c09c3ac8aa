"""What pip has installed, with no other part of the project. scripts/test-wheel runs this."""

import os
import subprocess

import numpy as np

import tensorbroker


def test_the_system_has_none_of_the_libraries():
    names = " ".join(name for _, _, files in os.walk("/usr/lib") for name in files)
    assert not any(library in names for library in ("libgrpc", "libabsl", "libjpeg", "libzip."))


def test_tbctl_and_python_share_a_picture_and_a_model(tensorbroker_daemon):
    client = tensorbroker.connect()
    client.put("model", {"bias": np.arange(3)})
    script = """tbctl put cat chelsea.png; tbctl get cat cat.jpg; tbctl save model model.npz
        tbctl load again model.npz; tbctl ls; tbctl doctor; tensorbrokerd --check-config"""
    subprocess.run(["sh", "-ec", script], check=True)
    assert client.open("cat").shape == (300, 451, 3)
    assert np.asarray(client.open_set("again")["bias"]).tolist() == [0, 1, 2]


def test_the_extras_record_and_replay(tensorbroker_daemon):
    client = tensorbroker.connect()
    client.put("a", [1, 2])
    script = """tbctl record a -o a.mcap --duration 0.1; tbctl replay a.mcap --prefix 2
        tbctl metrics | grep 'tensorbroker_names 2'
        python -c 'import tensorbroker._commands.bridge'"""
    subprocess.run(["sh", "-ec", script], check=True)
    assert np.asarray(client.open("2a")).tolist() == [1, 2]
