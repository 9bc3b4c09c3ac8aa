"""Request and reply."""

import asyncio
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, eventually, python, tbctl

import tensorbroker as tb

DOUBLER = """
    for request in tb.connect().serve("double"):
        try:
            with request:
                if request.frame.user_data:
                    raise KeyError(request.frame.user_data)
                request.reply_copy(2 * np.asarray(request.frame))
        except KeyError:
            pass
"""


def value(frame):
    return int(np.asarray(frame))


def test_calls_from_threads_and_tasks(client, start):
    start(python(DOUBLER))
    caller = client.create_caller("double")

    def doubled(number):
        return value(caller.call(number, timeout=PATIENCE))

    async def doubled_async(number):
        return value(await caller.call_async(number, timeout=PATIENCE))

    async def gather():
        return await asyncio.gather(*map(doubled_async, range(300)))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(doubled, range(100))) == list(range(0, 200, 2))
    for _ in range(2):
        assert asyncio.run(gather()) == list(range(0, 600, 2))
    assert np.array_equal(caller.call(np.ones((500, 500))), np.full((500, 500), 2.0))
    with pytest.raises(tb.Error, match="KeyError: b'no'"):
        caller.call(1, user_data=b"no")


def test_a_request_is_answered_once(client):
    server = client.serve("model")
    caller = client.create_caller("model")
    pending = caller.send(1, timeout=PATIENCE, user_data=b"why")
    assert not pending.wait(0)
    request = server.receive()
    assert request.frame.user_data == b"why"
    assert request.deadline_ns > time.monotonic_ns()
    with pytest.raises(ValueError, match="code"):
        request.fail("", "OK")
    request.fail("no such model", "NOT_FOUND")
    with pytest.raises(ValueError, match="closed"):
        request.reply_copy(1)
    with pytest.raises(tb.NotFoundError, match="no such model"):
        pending.get()
    with pytest.raises(tb.DeadlineExceededError):
        caller.call(1, timeout=0.01)


def test_thousands_of_tasks_call_at_once_and_keep_their_replies(client, start):
    start(python(DOUBLER))
    caller = client.create_caller("double")

    async def gather():
        calls = [caller.call_async(np.full(3, n), timeout=PATIENCE) for n in range(3000)]
        return await asyncio.gather(*calls)

    replies = asyncio.run(gather())
    assert [np.asarray(reply)[2] for reply in replies] == list(range(0, 6000, 2))


def test_each_task_keeps_to_its_own_deadline(client):
    server, caller = client.serve("model"), client.create_caller("model")

    async def main():
        patient = [asyncio.create_task(caller.call_async(n, timeout=None)) for n in range(300)]
        with pytest.raises(tb.DeadlineExceededError):
            await caller.call_async(-1, timeout=0.05)
        assert not any(task.done() for task in patient)
        for _ in patient:
            request = await server.receive_async(PATIENCE)
            request.reply_copy(np.asarray(request.frame))
        return await asyncio.gather(*patient)

    assert list(map(value, asyncio.run(main()))) == list(range(300))
    with pytest.raises(tb.DeadlineExceededError):
        server.receive(0)


def test_a_cancelled_call_is_not_begun_or_is_no_longer_wanted(client):
    server, caller = client.serve("model"), client.create_caller("model")
    first, second = (caller.send(n, timeout=PATIENCE) for n in (1, 2))
    first.cancel()
    with pytest.raises(tb.Error, match="cancelled"):
        first.get()
    request = server.receive(PATIENCE)
    assert (value(request.frame), request.wanted) == (2, True)
    second.cancel()
    assert not request.wanted
    request.reply_copy(0)

    async def cancel_a_task():
        task = asyncio.create_task(caller.call_async(3, timeout=PATIENCE))
        request = await server.receive_async(PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        return request.wanted

    assert asyncio.run(cancel_a_task()) is False


def test_map_fills_batches_and_keeps_the_order(client, start):
    start(
        python("""
        server = tb.connect().serve("model")
        while True:
            batch = server.receive_batch(32, wait=120)
            for request in reversed(batch):
                request.reply_copy(np.asarray(request.frame) + len(batch))
        """)
    )
    replies = client.create_caller("model").map(range(640), timeout=PATIENCE)
    assert list(map(value, replies)) == list(range(32, 672))


def test_map_reads_only_so_far_ahead_and_an_error_cancels_the_rest(client):
    server, caller = client.serve("model"), client.create_caller("model")
    numbers = itertools.count()
    with ThreadPoolExecutor(1) as thread:
        failed = thread.submit(next, caller.map(numbers, ahead=5, timeout=PATIENCE))
        first, *rest = server.receive_batch(5, wait=PATIENCE)
        first.fail("no such model", "NOT_FOUND")
        assert isinstance(failed.exception(), tb.NotFoundError)
    assert next(numbers) == 5
    assert not any(request.wanted for request in rest)
    with pytest.raises(ValueError, match="ahead"):
        caller.map([], ahead=0)
    with pytest.raises(tb.DeadlineExceededError):
        list(caller.map([1], timeout=0.05))


def test_a_frame_and_its_crops_go_as_requests_with_no_copy(client):
    server, caller = client.serve("model"), client.create_caller("model")
    camera = client.create_stream("camera", tb.Layout.for_image("GRAY8", 640, 480))
    frames = client.subscribe("camera")
    pixels = np.random.default_rng(1).integers(0, 255, (480, 640), "uint8")
    camera.publish_copy(pixels, timestamp_ns=77)
    frame = frames.receive(PATIENCE)
    whole = caller.forward(frame, timeout=PATIENCE)
    halves = [frame.crop((0, top, 640, 240)) for top in (0, 240)]
    caller.forward(halves, timeout=PATIENCE)

    request = server.receive(PATIENCE)
    assert np.array_equal(request.frame, pixels)
    assert (request.frame.timestamp_ns, request.frame.source) == (77, frame.id)
    request.reply_copy(1)
    reply = whole.get()
    assert (reply.timestamp_ns, reply.source) == (77, frame.id)
    parts = server.receive(PATIENCE).frame.parts
    assert np.array_equal(np.concatenate([np.asarray(part) for part in parts]), pixels)


def test_a_worker_that_closes_fails_nothing(client):
    leaving, caller = client.serve("model"), client.create_caller("model")
    calls = [caller.send(n, timeout=PATIENCE) for n in range(3)]
    begun = leaving.receive(PATIENCE)
    leaving.close()
    eventually(lambda: caller.worker_count == 0)
    begun.reply_copy(10)
    for request in client.serve("model").receive_batch(2, wait=PATIENCE):
        request.reply_copy(np.asarray(request.frame) + 10)
    assert [value(call.get()) for call in calls] == [10, 11, 12]


def test_a_batch_under_asyncio_loses_nothing_when_it_is_cancelled(client):
    server, caller = client.serve("model"), client.create_caller("model")
    calls = [caller.send(n, timeout=PATIENCE) for n in range(5)]

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(server.receive_batch_async(2, wait=PATIENCE), 0.05)
        # After a full batch, the next does not wait.
        batches = [await server.receive_batch_async(2, wait) for wait in (0.01, PATIENCE, PATIENCE)]
        with pytest.raises(tb.DeadlineExceededError):
            await server.receive_batch_async(2, timeout=0.01)
        return batches

    batches = asyncio.run(main())
    assert [[value(each.frame) for each in batch] for batch in batches] == [[0, 1], [2, 3], [4]]
    assert not any(call.wait(0) for call in calls)


def test_closing_ends_a_batch_that_is_gathering_and_gives_its_requests_back(client):
    server, caller = client.serve("model"), client.create_caller("model")
    caller.send(7, timeout=PATIENCE)
    with ThreadPoolExecutor(1) as thread, server:
        gathering = thread.submit(server.receive_batch, 2, wait=10 * PATIENCE)
        eventually(lambda: re.search(r'"in_progress": *1', tbctl("services", "--json")))
    assert isinstance(gathering.exception(), ValueError)
    assert value(client.serve("model").receive(PATIENCE).frame) == 7


def test_map_runs_less_far_ahead_of_large_replies(client, start):
    start(
        python("""
        for request in tb.connect().serve("model"):
            request.reply(request.acquire(tb.TensorSpec([4 << 20], "uint8")))
        """)
    )
    numbers = itertools.count()
    replies = client.create_caller("model").map(numbers, timeout=PATIENCE)
    assert sum(1 for _ in itertools.islice(replies, 100)) == 100
    assert next(numbers) <= 100 + 64
