"""Late joiners, many streams, joins, batches and healing."""

import asyncio
import json
import signal
import time

import numpy as np
import pytest
from support import BUILD, PATIENCE, eventually, python, tbctl

import tensorbroker as tb

NUMBER = tb.TensorSpec([], "int64")


def value(frame):
    return int(np.asarray(frame))


def publish(publisher, *numbers):
    for number in numbers:
        publisher.publish_copy(np.int64(number), timestamp_ns=number)


def test_a_late_joiner_has_the_history_and_the_window(client):
    publisher = client.create_stream("s", NUMBER, depth=60)
    assert client.subscribe("s").window() is None
    publish(publisher, 10, 20, 30)
    subscriber = client.subscribe("s", history=1)
    assert value(subscriber.receive(0)) == 30
    assert subscriber.window() == tb.Window(1, 3, 10, 30)
    assert value(subscriber.take_nearest(18)) == 20
    assert value(subscriber.take(tb.FrameId(publisher.stream_id, 1))) == 10
    with pytest.raises(tb.NotFoundError):
        subscriber.take_nearest(18, tolerance=1e-9)
    with pytest.raises(tb.InvalidArgumentError):
        subscriber.take(tb.FrameId(publisher.stream_id + 1, 1))


def test_receive_event_tells_a_streams_arrival_frames_and_departure(client):
    everything = client.subscribe_all("cam/")
    with client.create_stream("cam/a", NUMBER) as publisher:
        assert everything.receive_event(PATIENCE) == ("arrived", "cam/a", None)
        publish(publisher, 7)
        event = everything.receive_event(PATIENCE)
        assert (event.kind, event.stream, value(event.frame)) == ("frame", "cam/a", 7)
    assert asyncio.run(everything.receive_event_async(PATIENCE)) == ("departed", "cam/a", None)


def test_wait_any_gives_the_subscriber_with_news(client):
    publishers = [client.create_stream(name, NUMBER) for name in "ab"]
    subscribers = [client.subscribe(name) for name in "ab"]
    with pytest.raises(TimeoutError):
        tb.wait_any(subscribers, 0.01)
    publish(publishers[1], 5)
    assert tb.wait_any(subscribers) is subscribers[1]
    with pytest.raises(TypeError, match="subscribers"):
        tb.wait_any(publishers)


def test_a_loop_over_many_streams_outlasts_one_that_is_full(client, caplog):
    full = client.create_stream("cam/a", NUMBER, slots=10)
    rival = client.subscribe("cam/a")
    roomy = client.create_stream("cam/b", NUMBER)
    everything = client.subscribe_all("cam/")
    publish(roomy, 1)
    assert value(next(everything)) == 1
    assert '"cam/a" is left out' in caplog.text
    rival.close()
    full.close()


def test_subscribe_all_under_asyncio(client):
    async def watch():
        everything = client.subscribe_all("cam/")
        event = asyncio.create_task(everything.receive_event_async())
        await asyncio.sleep(0.01)
        publisher = client.create_stream("cam/a", NUMBER)
        publish(publisher, 1)
        assert await event == ("arrived", "cam/a", None)
        frame = await anext(everything)
        assert (frame.stream_name, value(frame), everything.streams) == ("cam/a", 1, ["cam/a"])
        assert everything.stats() == (1, 0, 0)

    asyncio.run(watch())


def test_a_join_ends_with_its_streams(client):
    with client.create_stream("a", NUMBER) as first, client.create_stream("b", NUMBER) as second:
        join = tb.TimeJoin([client.subscribe("a"), client.subscribe("b")], tolerance=2e-9)
        publish(first, 10, 20, 30)
        publish(second, 12, 23, 29)
    assert [tuple(map(value, frames)) for frames in join] == [(10, 12), (30, 29)]
    assert join.unmatched == 2
    with pytest.raises(ValueError, match="tolerance"):
        tb.TimeJoin([], tolerance=-1)


def test_a_batch_of_frames_is_full_or_has_what_came(client):
    publisher, subscriber = client.create_stream("s", NUMBER), client.subscribe("s")
    publish(publisher, 1, 2, 3)
    assert list(map(value, subscriber.receive_batch(2, wait=PATIENCE))) == [1, 2]
    assert list(map(value, subscriber.receive_batch(8, wait=0.01))) == [3]
    with pytest.raises(tb.DeadlineExceededError):
        subscriber.receive_batch(8, timeout=0)
    for most in (0, -1):
        with pytest.raises(ValueError, match="most"):
            subscriber.receive_batch(most)
    publisher.end()
    with pytest.raises(tb.StreamEndedError):
        subscriber.receive_batch(8)


@pytest.mark.parametrize("max_held", [None, 1])
def test_a_batch_can_have_the_newest_frame_of_each_stream(client, max_held):
    left, right = (client.create_stream(f"cam/{name}", NUMBER) for name in "lr")
    cameras = client.subscribe_all("cam/", max_held=max_held)
    publish(left, 1, 2, 3)
    publish(right, 11, 12)
    assert sorted(map(value, cameras.receive_batch(8, wait=PATIENCE, newest=True))) == [3, 12]
    publish(left, 4)
    publish(right, 13)
    assert sorted(map(value, cameras.receive_batch(2, wait=PATIENCE))) == [4, 13]


@pytest.mark.parametrize(
    "wait",
    [
        "client.subscribe_all('p').receive()",
        "client.serve('model').receive()",
        "client.serve('model').receive_batch(8, wait=1)",
        "client.subscribe('s').receive_batch(8, wait=1)",
        "list(client.create_caller('idle').map([1, 2], timeout=None))",
        "client.create_caller('nobody').call(1, timeout=None)",
        "client.create_caller('idle').call(1, timeout=None)",
        "tb.wait_any([client.subscribe('s')])",
        "tb.TimeJoin([client.subscribe('s'), client.subscribe('s')]).receive()",
    ],
)
def test_ctrl_c_ends_each_wait(client, start, wait):
    with client.create_stream("s", NUMBER), client.serve("idle"):
        waiter = start(
            python(f"""
            import signal
            signal.signal(signal.SIGINT, signal.default_int_handler)
            client = tb.connect()
            try:
                print("waiting", flush=True)
                {wait}
            except KeyboardInterrupt:
                print("interrupted")
            """)
        )
        waiter.stdout.readline()
        time.sleep(0.3)
        waiter.send_signal(signal.SIGINT)
        assert waiter.communicate(timeout=PATIENCE)[0] == "interrupted\n"


def test_a_loop_carries_on_through_a_restart_and_a_new_publisher(daemon, start):
    client = tb.connect(name="stage one")
    publisher = client.create_stream("s", NUMBER)
    assert json.loads(tbctl("streams", "--json"))["streams"][0]["publisher"]["name"] == "stage one"
    reader = start(python("for f in tb.connect().subscribe('s'): print(np.asarray(f), flush=True)"))
    publisher.wait_for_subscribers()
    publish(publisher, 1)
    assert reader.stdout.readline() == "1\n"
    daemon.kill()
    daemon.wait()
    eventually(lambda: publisher.orphaned)
    publisher.close()
    time.sleep(1.5)  # For long enough that the reader notices the silence.
    start([BUILD / "bin/tensorbrokerd"])
    with client.create_stream("s", NUMBER) as again:
        publish(again, 2)
        again.wait_for_subscribers()
    assert reader.communicate(timeout=PATIENCE)[0] == "2\n"
