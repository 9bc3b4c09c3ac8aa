import asyncio
import select
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, eventually, python, stat

import tensorbroker as tb

NUMBER = tb.TensorSpec([], "int64")


@pytest.fixture
def publisher(client):
    return client.create_stream("s", NUMBER, allow_lossless=True)


def value(frame):
    return int(np.asarray(frame))


def test_a_for_loop_gets_every_frame_of_another_process(client, start):
    code = """
        spec = tb.TensorSpec([100], "int64")
        with tb.connect().create_stream("s", spec, allow_lossless=True) as stream:
            stream.wait_for_subscribers()
            for i in range(300):
                stream.publish_copy(np.full(100, i), timeout=None)
    """
    start(python(code))
    frames = client.subscribe("s", delivery="lossless", wait=PATIENCE)
    assert [np.asarray(frame).sum() for frame in frames] == list(range(0, 30000, 100))
    assert frames.stats() == (300, 0, 0)


@pytest.mark.parametrize(("size", "count"), [(8, 3000), (1 << 17, 150)])
def test_a_subscriber_keeps_as_many_frames_as_it_likes(client, size, count):
    publisher = client.create_stream("s", tb.TensorSpec([size // 8], "int64"))
    subscriber = client.subscribe("s")
    kept = []
    for number in range(count):
        publisher.publish_copy(np.full(size // 8, number))
        kept.append(np.asarray(subscriber.receive(PATIENCE)))
    assert [array[-1] for array in kept] == list(range(count))


def test_a_backlog_outlasts_the_depth(client, publisher):
    recorder, viewer = client.subscribe("s", backlog=50), client.subscribe("s")
    for number in range(50):
        publisher.publish_copy(number)
    assert (value(recorder.receive()), value(viewer.receive())) == (0, 44)


def test_a_loan_of_another_layout_leaves_the_next_alone(client, publisher):
    subscriber = client.subscribe("s")
    with publisher.acquire(layout=tb.TensorSpec([100_000], "int64")) as loan:
        np.asarray(loan)[:] = 7
        publisher.publish(loan)
    publisher.publish(publisher.acquire())
    assert np.asarray(subscriber.receive()).sum() == 700_000
    assert np.asarray(subscriber.receive()).shape == ()


def test_a_publisher_is_readable_once_a_wait_may_succeed(client, publisher):
    assert select.select([publisher], [], [], 0)[0]
    with pytest.raises(tb.DeadlineExceededError):
        publisher.wait_for_subscribers(timeout=0)
    assert not select.select([publisher], [], [], 0)[0]
    with client.subscribe("s"):
        assert select.select([publisher], [], [], PATIENCE)[0]


def test_a_frame_carries_its_header(client, publisher):
    subscriber = client.subscribe("s")
    publisher.publish_copy(5, timestamp_ns=9, source=tb.FrameId(3, 4), user_data=b"\0\xff")
    frame = subscriber.receive(PATIENCE)
    assert (frame.id, frame.source) == ((publisher.stream_id, 1), (3, 4))
    assert (frame.timestamp_ns, frame.user_data, value(frame)) == (9, b"\0\xff", 5)
    assert subscriber.take(1).sequence == 1
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(frame)[...] = 0
    assert value(client.redeem(frame.share())) == 5


def test_publish_copy_converts_nothing(publisher):
    for data in 1.5, [1, 2]:
        with pytest.raises(ValueError, match=r"carries int64\[\]"):
            publisher.publish_copy(data)
    assert publisher.publish_copy(1) == 1


def test_a_loan_survives_an_error_and_is_published_once(publisher):
    loan = publisher.acquire()
    with pytest.raises(ValueError, match="256"):
        publisher.publish(loan, user_data=bytes(257))
    loan.set_layout(tb.Layout([tb.TensorSpec([2], "int32")]))
    np.asarray(loan)[:] = [1, 2]
    assert publisher.publish(loan) == 1
    with pytest.raises(ValueError, match="published"):
        publisher.publish(loan)


def test_receive_tells_the_reasons_for_no_frame_apart(client):
    publisher = client.create_stream("s", NUMBER)
    subscriber = client.subscribe("s")
    with pytest.raises(TimeoutError):
        subscriber.receive(0.01)
    publisher.close()
    with pytest.raises(tb.UnavailableError):
        subscriber.receive()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(subscriber.receive)
        with client.create_stream("s", NUMBER, wait=PATIENCE) as successor:
            successor.publish_copy(1)
            assert value(waiting.result(PATIENCE)) == 1
    with pytest.raises(tb.StreamEndedError):
        subscriber.receive()


def test_a_loop_warns_and_waits_for_the_next_publisher(client, caplog):
    publisher = client.create_stream("s", NUMBER)
    with ThreadPoolExecutor() as pool, client.subscribe("s") as subscriber:
        values = pool.submit(lambda: [value(frame) for frame in subscriber])
        publisher.publish_copy(1)
        publisher.close()
        eventually(lambda: "no publisher" in caplog.text)
        with client.create_stream("s", NUMBER, wait=PATIENCE) as successor:
            successor.publish_copy(2)
        assert values.result(PATIENCE) == [1, 2]


def test_closing_ends_another_threads_loop(client, publisher):
    with ThreadPoolExecutor() as pool:
        with client.subscribe("s") as subscriber:
            values = pool.submit(lambda: [value(frame) for frame in subscriber])
            publisher.publish_copy(1)
            eventually(lambda: subscriber.stats().delivered == 1)
        assert values.result(PATIENCE) == [1]


def test_every_waiting_thread_hears_of_the_end(client, publisher):
    def waiting():
        return sum(frame.f_code.co_name == "_next_item" for frame in sys._current_frames().values())

    with ThreadPoolExecutor(8) as pool, client.subscribe("s") as subscriber:
        waits = [pool.submit(subscriber.receive) for _ in range(8)]
        eventually(lambda: waiting() == 8)
        publisher.end()
        for wait in waits:
            assert isinstance(wait.exception(PATIENCE), tb.StreamEndedError)


def test_every_waiting_task_hears_that_the_publisher_has_gone(client, publisher):
    async def main():
        subscriber = client.subscribe("s")
        waits = [asyncio.create_task(subscriber.receive_async()) for _ in range(4)]
        await asyncio.sleep(0)
        publisher.close()
        return await asyncio.wait_for(asyncio.gather(*waits, return_exceptions=True), PATIENCE)

    assert [type(error) for error in asyncio.run(main())] == [tb.UnavailableError] * 4


def test_holding_too_many_names_max_held(client, publisher):
    subscriber = client.subscribe("s", max_held=1)
    for i in range(2):
        publisher.publish_copy(i)
    array = np.asarray(subscriber.receive())
    with pytest.raises(tb.ResourceExhaustedError, match="max_held"):
        subscriber.receive()
    del array
    assert value(subscriber.receive()) == 1


def test_fileno_is_readable_with_news(client, publisher):
    subscriber = client.subscribe("s")
    client.subscribe("s")  # By the time that this one is admitted, the first has had its wake-up.
    assert select.select([subscriber], [], [], 0)[0] == []
    publisher.publish_copy(1)
    assert select.select([subscriber], [], [], PATIENCE)[0] == [subscriber]


def test_async_for_lets_other_tasks_run(client, publisher):
    subscriber = client.subscribe("s")

    async def publish():
        with publisher:
            for i in range(5):
                await asyncio.sleep(0.01)
                publisher.publish_copy(i)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(subscriber.receive_async(), 0.01)
        task = asyncio.create_task(publish())
        values = [value(frame) async for frame in subscriber]
        await task
        return values

    assert asyncio.run(main()) == [0, 1, 2, 3, 4]


def test_a_slice_outlives_its_frame_subscriber_and_client(client):
    publisher = client.create_stream("s", tb.TensorSpec([64], "int64"))
    with tb.connect() as other, other.subscribe("s") as subscriber:
        publisher.publish_copy(np.full(64, -1))
        with subscriber.receive() as frame:
            kept = np.asarray(frame)[10:20]
    for i in range(1000):
        publisher.publish_copy(np.full(64, i))
    assert kept.tolist() == [-1] * 10
    del kept
    publisher.close()
    eventually(lambda: stat("bytes") == 0)


@pytest.mark.parametrize("buffer_per_plane", [False, True])
@pytest.mark.parametrize(("width", "height"), [(1920, 1080), (1919, 1079)])
def test_padded_planes_keep_their_layout(client, buffer_per_plane, width, height):
    padding = {"row_alignment": 2048, "height_alignment": 16, "buffer_per_plane": buffer_per_plane}
    publisher = client.create_stream("s", tb.Layout.for_image("NV12", width, height, **padding))
    subscriber = client.subscribe("s")
    random = np.random.default_rng(1)
    planes = [random.integers(256, size=s, dtype="u1") for s in [(height, width), (540, 960, 2)]]
    loan = publisher.acquire()
    np.asarray(loan["Y"])[:], np.asarray(loan["UV"])[:] = planes
    publisher.publish(loan)
    frame = subscriber.receive()
    publisher.set_layout(tb.Layout.for_image("RGB", 2000, 1000))
    publisher.publish(publisher.acquire())

    assert np.asarray(subscriber.receive()).shape == (1000, 2000, 3)
    assert frame.layout.image == ("NV12", width, height)
    assert frame["UV"].spec.offset == (0 if buffer_per_plane else 2048 * 1088)
    assert all(map(np.array_equal, frame, planes))
    assert frame.segment("Y")[2048 : 2048 + width] == planes[0][1].tobytes()


def test_metadata_crosses_with_its_frame_alone(client):
    publisher = client.create_stream("s", NUMBER, metadata_bytes=1024)
    subscriber = client.subscribe("s")
    box = tb.Rectangle(1, 2, 3, 4)
    metadata = tb.FrameMetadata(
        regions=(tb.RegionOfInterest("Fußgänger", box, 7, -1, ("detection, score=0.5;",)),),
        crop=box,
        timestamps=(tb.ReferenceTimestamp("timestamp/x-ntp", 2**63),),
    )
    loan = publisher.acquire()
    with pytest.raises(ValueError, match="crop"):
        loan.set_metadata(tb.FrameMetadata(crop=(1, 2, -3, 4)))
    loan.set_metadata(metadata)
    publisher.publish(loan)
    publisher.publish(publisher.acquire())
    assert subscriber.receive(0).metadata == metadata
    assert subscriber.receive(0).metadata == tb.FrameMetadata()


def test_a_picture_of_a_later_format_has_typed_planes_and_a_fourcc(client):
    publisher = client.create_stream("s", tb.Layout.for_image("p010", 5, 3))
    subscriber = client.subscribe("s")
    publisher.publish(publisher.acquire())
    frame = subscriber.receive(0)
    assert frame.layout.image == ("P010", 5, 3)
    assert frame.layout.drm_fourcc == int.from_bytes(b"P010", "little")
    assert frame.layout.drm_modifier == 0
    planes = [(array.dtype, array.shape) for array in map(np.asarray, frame)]
    assert planes == [(np.uint16, (3, 5)), (np.uint16, (2, 3, 2))]
