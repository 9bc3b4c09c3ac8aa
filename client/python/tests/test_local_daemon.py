import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from support import eventually, python, run, stat

import tensorbroker as tb


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_it_is_private_and_takes_over_the_default_until_it_is_closed(client):
    with tb.local_daemon(config="budget_mib: 1") as daemon:
        run(python("tb.connect().put('a', [1])"))
        assert (tb.connect().list_names(), client.list_names()) == (["a"], [])
        assert os.stat(daemon.runtime_dir).st_mode & 0o777 == 0o700
        with pytest.raises(tb.ResourceExhaustedError):
            tb.connect().create_tensor([2 << 20], "uint8")
    assert not is_running(daemon.pid)
    assert not os.path.exists(daemon.runtime_dir)
    assert tb.connect().list_names() == []


def test_it_outlasts_its_thread_and_a_child_and_ends_with_a_killed_owner(start):
    owner = start(
        python("""
        import os, sys, time
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            daemon = pool.submit(tb.local_daemon).result()
        if os.fork() == 0:
            sys.exit()
        os.wait()
        if (lingering := os.fork()) == 0:
            time.sleep(1000)
        tb.connect().put("a", [1])
        print(daemon.pid, lingering, daemon.runtime_dir, flush=True)
        time.sleep(1000)
        """)
    )
    pid, lingering, folder = owner.stdout.readline().split()
    try:
        owner.kill()
        eventually(lambda: not is_running(pid))
        assert not os.path.exists(folder)
    finally:
        os.kill(int(lingering), signal.SIGKILL)


def test_a_daemon_that_cannot_start_says_why():
    with pytest.raises(tb.Error, match=r"config.*budget"):
        tb.local_daemon(config="budget: 1")
    with pytest.raises(tb.Error, match="already serving"):
        tb.local_daemon(os.environ["TENSORBROKER_DIR"])


def test_the_fixture_gives_each_test_an_empty_daemon(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest, tensorbroker\n"
        "@pytest.mark.parametrize('name', 'ab')\n"
        "def test(tensorbroker_daemon, name):\n"
        "    tensorbroker.connect().put(name, [1])\n"
        "    assert tensorbroker.connect().list_names() == [name]\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tensorbroker.pytest_plugin"]
    assert "2 passed" in run(command, cwd=tmp_path)


def test_it_is_private_in_a_folder_that_others_can_reach(tmp_path):
    tmp_path.chmod(0o755)
    with tb.local_daemon(tmp_path):
        assert [each.stat().st_mode & 0o77 for each in tmp_path.glob("*.sock")] == [0, 0, 0]


def test_under_a_long_tmpdir_its_sockets_have_paths_that_any_program_can_use(tmp_path, monkeypatch):
    deep = tmp_path / ("é" * 60)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    with tb.local_daemon() as daemon, socket.socket(socket.AF_UNIX) as plain:
        plain.connect(daemon.runtime_dir + "/broker.sock")
        tb.connect().put("a", [1])
        assert tb.connect().list_names() == ["a"]
    assert not os.path.exists(daemon.runtime_dir)


def test_its_folder_may_be_longer_than_a_sockets_address(tmp_path):
    deep = tmp_path / ("x" * 200) / "run"
    with pytest.raises(tb.UnavailableError):
        tb.connect(str(deep), timeout=0)
    with tb.local_daemon(deep):
        run(python("tb.connect().put('a', [1])"))
        assert tb.connect().list_names() == ["a"]
        assert stat("buffers") == 1
        with pytest.raises(tb.Error, match="already serving"):
            tb.local_daemon(deep)
    assert not deep.exists()
