"""Late joiners, many streams, joins, services and healing."""

import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import BUILD, PATIENCE, eventually, python, tbctl

import tensorbroker as tb

NUMBER = tb.TensorSpec([], "int64")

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


@pytest.mark.parametrize(
    "wait",
    [
        "client.subscribe_all('p').receive()",
        "client.serve('model').receive()",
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
