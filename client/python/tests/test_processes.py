import multiprocessing
import operator
import os
import pickle
import signal
import subprocess
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from support import PATIENCE, eventually, python, run

import tensorbroker as tb


def double(tensor):
    np.asarray(tensor)[:] *= 2
    return tensor[1:]


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_multiprocessing_sends_tickets(client, monkeypatch, method):
    tensor = client.clone([1, 2, 3])
    client.put("fixed", [1])
    fixed = client.open("fixed")
    monkeypatch.setenv("TENSORBROKER_DIR", os.environ["TENSORBROKER_DIR"] + "/absent")
    with multiprocessing.get_context(method).Pool(1) as pool:
        tail = pool.apply_async(double, [tensor]).get(PATIENCE)
        with pytest.raises(ValueError, match="read-only"):
            pool.apply_async(double, [fixed]).get(PATIENCE)
    np.asarray(tail)[0] = 0
    assert np.asarray(tensor).tolist() == [2, 0, 6]


class Stale:
    """A tensor whose ticket has gone while it was in a pipe."""

    def __init__(self, tensor):
        self.pickled = bytes(ForkingPickler.dumps(tensor))
        pickle.loads(self.pickled)

    def __reduce__(self):
        return pickle.loads, (self.pickled,)


def test_a_lost_ticket_fails_its_task_and_not_the_pool(client):
    stale = Stale(client.clone([1]))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for use in double, len, np.from_dlpack, operator.attrgetter("shape"):
            with pytest.raises(tb.NotFoundError, match="ticket"):
                pool.map_async(use, [stale]).get(PATIENCE)
        (returned,) = pool.apply_async(list, [[stale]]).get(PATIENCE)
    with pytest.raises(tb.NotFoundError, match="ticket"):
        client.clone(returned)


def test_a_forked_child_uses_the_client_and_buffers_and_is_told_the_cure_for_streams():
    code = """
        import os
        client = tb.connect()
        tensor = client.clone([1, 2])
        publisher = client.create_stream("s", tb.TensorSpec([], "int8"))
        subscriber = client.subscribe("s")
        if os.fork() == 0:
            np.asarray(tensor)[0] = 5
            client.put("child", tensor)
            for call in publisher.acquire, subscriber.receive:
                try:
                    call()
                except tb.Error as error:
                    print(error)
        else:
            assert os.wait()[1] == 0
            for each in tensor, client.open("child"):
                assert np.asarray(each).tolist() == [5, 2]
    """
    assert run(python(code)).count("subscribe in the child") == 2


@pytest.mark.parametrize(
    "wait",
    [
        "client.subscribe('s').receive()",
        "next(client.subscribe('s'))",
        "client.subscribe('absent', wait=None)",
        "client.open('absent', wait=None)",
        "publisher.wait_for_subscribers()",
        "[publisher.acquire(None) for _ in range(3)]",
        "tb.connect(os.environ['TENSORBROKER_DIR'] + '/absent', timeout=1e6)",
    ],
)
def test_threads_run_during_a_wait_and_ctrl_c_ends_it(wait):
    code = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = tb.connect()
        publisher = client.create_stream("s", tb.TensorSpec([], "int8"))
        try:
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(python(code)) == "interrupted"


def test_an_idle_loop_sleeps(client, start):
    publisher = client.create_stream("s", tb.TensorSpec([], "int8"))
    waiter = start(python("next(tb.connect().subscribe('s'))"))
    publisher.wait_for_subscribers(timeout=PATIENCE)
    eventually(lambda: "futex" in Path(f"/proc/{waiter.pid}/wchan").read_text())


@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGSTOP, signal.SIGKILL])
@pytest.mark.parametrize("last_words", ["del client", "del tensor, array"])
def test_exit_is_clean_whatever_became_of_the_daemon(daemon, start, fate, last_words):
    code = f"""
        import threading
        client = tb.connect(timeout=1e6)
        tensor = client.clone([1])
        array = np.from_dlpack(tensor)
        publisher = client.create_stream("s", tb.TensorSpec([], "int8"))
        subscriber = client.subscribe("s", delivery="latest")
        def stream():
            while True:
                publisher.publish(publisher.acquire())
                subscriber.receive()
        threading.Thread(target=stream, daemon=True).start()
        input("ready\\n")
        {last_words}
    """
    process = start(python(code), stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    daemon.send_signal(fate)
    assert process.communicate("\n", PATIENCE) == ("", "")
    assert process.returncode == 0


@pytest.mark.skipif(
    int(Path("/proc/sys/vm/max_map_count").read_text()) > 1 << 20,
    reason="it would take too long to use up this machine's mappings",
)
def test_running_out_of_mappings_is_an_error_that_names_the_limit(client):
    client.put("a", [1])
    code = """
        import mmap
        client, held, filler = tb.connect(), [], []
        try:
            while True:
                filler.append(mmap.mmap(-1, 1))
        except (OSError, MemoryError):
            del filler[-200:]
        try:
            while True:
                held.append(client.open("a"))
        except tb.ResourceExhaustedError as error:
            del filler
            print("vm.max_map_count" in str(error), np.asarray(client.open("a"))[0])
    """
    assert run(python(code)) == "True 1"


def test_no_daemon_is_a_connection_error(tmp_path):
    with pytest.raises(ConnectionError, match="no tensorbrokerd is serving"):
        tb.connect(tmp_path, timeout=0.1)


@pytest.mark.parametrize("first", ["grpc", "tensorbroker"])
def test_beside_grpcio(first):
    code = """
        import os
        client = tb.connect()
        import grpc
        with grpc.insecure_channel(f"unix:{os.environ['TENSORBROKER_DIR']}/admin.sock") as channel:
            for i in range(20):
                client.put("a", [i])
                names = channel.unary_unary("/tensorbroker.v1.Admin/ListNames")(b"", timeout=60)
        print(bool(names), np.asarray(client.open("a"))[0])
    """
    command = python(code)
    command[-1] = f"import {first}\n{command[-1]}"
    assert run(command) == "True 19"
