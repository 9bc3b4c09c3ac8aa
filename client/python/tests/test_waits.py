"""Default waits outlast a slow peer and say whom they wait for, and a join waits under asyncio."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, eventually

import tensorbroker as tb
from tensorbroker import _waiting

NUMBER = tb.TensorSpec([], "int64")


@pytest.fixture(autouse=True)
def early_warnings(monkeypatch):
    monkeypatch.setattr(_waiting, "FIRST_WARNING_SECONDS", 0.05)


def test_a_subscriber_waits_for_its_publisher_and_says_so(client, caplog):
    with ThreadPoolExecutor() as threads:
        subscribing = threads.submit(client.subscribe, "late")
        eventually(lambda: "a publisher of stream 'late'" in caplog.text)
        publisher = client.create_stream("late", NUMBER)
        publisher.publish_copy(7)
        assert subscribing.result(PATIENCE).receive(PATIENCE)[()] == 7


def test_closing_the_client_ends_that_wait(client, caplog):
    with ThreadPoolExecutor() as threads:
        subscribing = threads.submit(client.subscribe, "never")
        eventually(lambda: "never" in caplog.text)
        client.close()
        with pytest.raises(ValueError, match="closed"):
            subscribing.result(PATIENCE)


def test_a_lossless_publisher_waits_for_its_subscriber_and_names_it(client, caplog):
    publisher = client.create_stream("s", NUMBER, allow_lossless=True)
    subscriber = tb.connect(name="warming-up").subscribe("s", delivery="lossless")
    with ThreadPoolExecutor() as threads:
        publishing = threads.submit(lambda: [publisher.publish_copy(each) for each in range(50)])
        eventually(lambda: "warming-up" in caplog.text)
        assert [subscriber.receive(PATIENCE)[()] for _ in range(50)] == list(range(50))
        assert publishing.result(PATIENCE)[-1] == 50


def test_a_join_under_asyncio_sleeps_logs_matches_and_ends(client, caplog, monkeypatch):
    left, right = client.create_stream("left", NUMBER), client.create_stream("right", NUMBER)
    join = tb.TimeJoin([client.subscribe("left"), client.subscribe("right")])
    polls, poll = [], join._next_item
    monkeypatch.setattr(join, "_next_item", lambda *args: polls.append(1) or poll(*args))

    async def publish():
        for time in 1, 2, 3:
            left.publish_copy(0, timestamp_ns=time)
        while 'stream "right" has had no frame' not in caplog.text:
            await asyncio.sleep(0.01)
        for time in 2, 3:
            right.publish_copy(0, timestamp_ns=time)
        left.end()

    async def main():
        with pytest.raises(TimeoutError, match="no frames have matched"):
            await join.receive_async(0.01)
        caplog.clear()
        join._warning = None
        publishing = asyncio.create_task(publish())
        times = [[each.timestamp_ns for each in match] async for match in join]
        await publishing
        return times

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == [[2, 2], [3, 3]]
    assert len(polls) < 20
