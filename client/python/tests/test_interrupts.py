"""Ctrl-C in a call that waits for a process which is stopped, with no timeout to end it."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import PATIENCE, eventually, python

import tensorbroker as tb

PUBLISHER = """
    import time
    publisher = tb.connect().create_stream("theirs", tb.TensorSpec([], "int64"), slots=16)
    publisher.publish_copy(1)
    print(flush=True)
    time.sleep(1000)
"""
WAITER = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
    client = tb.connect(timeout=None)
    tensor = client.clone([1])
    publisher = client.create_stream("own", tb.TensorSpec([1], "int64"))
    frame = client.subscribe("theirs", history=1).receive()
    input("ready\\n")
    try:
        print("waiting", flush=True)
        {call}
    except KeyboardInterrupt:
        input("interrupted\\n")
    print(client.list_streams("own"))
"""


def test_an_interrupted_publish_leaves_the_loan_open(client):
    publisher = client.create_stream("s", tb.TensorSpec([], "int64"), depth=1, allow_lossless=True)
    subscriber = client.subscribe("s", delivery="lossless")
    publisher.publish_copy(1)
    loan = publisher.acquire()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        publisher.publish(loan, timeout=None)
    signal.signal(signal.SIGALRM, before)
    subscriber.receive()
    assert publisher.publish(loan) == 2


def stop(process):
    process.send_signal(signal.SIGSTOP)
    tasks = Path(f"/proc/{process.pid}/task")
    eventually(lambda: all("T (stopped)" in each.read_text() for each in tasks.glob("*/status")))


@pytest.mark.parametrize(
    ("stopped", "call"),
    [
        ("daemon", "tb.connect(timeout=None)"),
        ("daemon", "client.put('a', [1])"),
        ("daemon", "client.open('a', wait=None)"),
        ("daemon", "tensor.share()"),
        ("daemon", "publisher.publish_copy(np.arange(1 << 20))"),
        ("daemon", "client.subscribe_all('')"),
        ("daemon", "client.serve('a')"),
        ("publisher", "client.subscribe('theirs')"),
        ("publisher", "frame.bind('a')"),
    ],
)
def test_ctrl_c_ends_the_wait_and_another_signal_does_not(daemon, start, stopped, call):
    publisher = start(python(PUBLISHER))
    publisher.stdout.readline()
    waiter = start(python(WAITER.format(call=call)), stdin=subprocess.PIPE)
    assert waiter.stdout.readline() == "ready\n"
    peer = daemon if stopped == "daemon" else publisher
    stop(peer)
    print(file=waiter.stdin, flush=True)
    assert waiter.stdout.readline() == "waiting\n"
    time.sleep(0.1)
    waiter.send_signal(signal.SIGUSR1)
    assert waiter.stdout.readline() == "handled\n"
    time.sleep(0.1)
    waiter.send_signal(signal.SIGINT)
    assert waiter.stdout.readline() == "interrupted\n"
    peer.send_signal(signal.SIGCONT)
    assert waiter.communicate("\n", timeout=PATIENCE)[0] == "['own']\n"


def test_ctrl_c_ends_a_wait_for_the_daemon_under_asyncio(daemon, start):
    code = """
        import asyncio, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        client = tb.connect(timeout=None)
        async def main():
            print(flush=True)
            sys.stdin.readline()
            print(flush=True)
            client.list_names()
        asyncio.run(main())
    """
    waiting = start(python(code), stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    waiting.stdout.readline()
    daemon.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
    print(file=waiting.stdin, flush=True)
    waiting.stdout.readline()
    eventually(lambda: Path(f"/proc/{waiting.pid}/stat").read_text().split()[2] == "S")
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(PATIENCE) == -signal.SIGINT
