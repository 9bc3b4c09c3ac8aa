"""An array stays right whatever the program does with it, and a frame acts like one."""

import gc
import io
import multiprocessing
import os
import pickle
import pydoc
import signal

import numpy as np
import pytest
from support import PATIENCE, file_behind, python, run, stat

import tensorbroker as tb

SIZES = pytest.mark.parametrize("size", [100, 1 << 20])
GRID = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)


def stream(client, layout, **options):
    return client.create_stream("s", layout, **options), client.subscribe("s")


def of_bytes(client, size, **options):
    return stream(client, tb.TensorSpec([size], np.uint8), **options)


def values(array):
    return set(np.unique(array).tolist())


@SIZES
@pytest.mark.parametrize("way", [lambda frame: frame.writable(), np.from_dlpack])
def test_a_write_to_a_frame_is_seen_by_nobody_else(client, size, way):
    publisher, subscriber = of_bytes(client, size)
    for mark in range(20):
        publisher.publish_copy(np.full(size, mark, np.uint8))
        frame = subscriber.receive(0)
        own = way(frame)
        if not own.flags.writeable:
            pytest.skip("this NumPy takes all of DLPack as read-only")
        own += 100
        assert (values(own), values(frame), values(way(frame))) == ({mark + 100}, {mark}, {mark})


@SIZES
def test_copy_on_write_copies_nothing_at_first_and_needs_no_daemon(client, daemon, size):
    client.put("a", np.zeros(size, np.uint8))
    tensor = client.open("a")
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (5, 13):
        daemon.send_signal(signal.SIGSTOP)
    assert file_behind(tensor[5::2].writable()) == file_behind(np.asarray(tensor)) != 0


def test_writable_of_a_writable_handle_is_the_shared_memory(client):
    tensor = client.create_tensor([2], "int8")
    tensor.writable()[1] = 5
    assert np.asarray(tensor).tolist() == [0, 5]


@SIZES
@pytest.mark.parametrize(
    "way",
    [
        np.asarray,
        np.from_dlpack,
        lambda loan: np.asarray(loan[0].raw()),
        lambda loan: np.asarray(loan.buffers()[0]),
        lambda loan: np.ndarray(loan.shape, np.uint8, loan),
    ],
)
@pytest.mark.parametrize("slots", [None, 12])
def test_an_array_of_a_loan_is_private_after_publish(client, size, way, slots):
    publisher, subscriber = of_bytes(client, size, slots=slots)
    for mark in range(30):
        loan = publisher.acquire()
        array = way(loan)
        if not array.flags.writeable:
            pytest.skip("this NumPy takes all of DLPack as read-only")
        array[:] = mark
        publisher.publish(loan)
        array[::2] = 255
        assert (values(subscriber.receive(0)), values(array)) == ({mark}, {mark, 255})


@SIZES
def test_every_way_to_write_a_loan_sees_the_others(client, size):
    publisher, subscriber = of_bytes(client, size)
    loan = publisher.acquire()
    first, second = np.asarray(loan), np.asarray(loan[0][10:])
    loan.clear()
    first[10] = 1
    loan[0][11:12].copy_from(client.clone(np.uint8([2])))
    io.BytesIO(b"\3").readinto(loan)
    assert (second[:3].tolist(), np.asarray(loan.clone())[0]) == ([1, 2, 0], 3)
    publisher.publish(loan)
    assert subscriber.receive(0)[[0, 10, 11]].tolist() == [3, 1, 2]


@SIZES
def test_a_loan_that_could_not_be_published_is_still_shared(client, size):
    publisher = client.create_stream(
        "s", tb.TensorSpec([size], np.uint8), depth=1, allow_lossless=True
    )
    subscriber = client.subscribe("s", delivery="lossless")
    publisher.publish_copy(np.zeros(size, np.uint8))
    loan = publisher.acquire()
    array = np.asarray(loan)
    with pytest.raises(TimeoutError):
        publisher.publish(loan, timeout=0)
    array[:] = 7
    subscriber.receive(0)
    publisher.publish(loan)
    assert values(subscriber.receive(0)) == {7}


@SIZES
def test_arrays_of_requests_and_replies_are_private_once_sent(client, size):
    server, caller, spec = client.serve("s"), client.create_caller("s"), tb.TensorSpec([size], "u1")
    for mark in range(5):
        asked = np.asarray(loan := caller.acquire(spec))
        asked[:] = mark
        pending = caller.send(loan)
        asked[:] = 255
        request = server.receive(PATIENCE)
        answered = np.asarray(loan := request.acquire(spec))
        answered[:] = np.asarray(request.frame) + 1
        request.reply(loan)
        answered[:] = 255
        assert values(pending.get()) == {mark + 1}


@SIZES
def test_an_ndarray_on_a_frame_outlives_its_with_block(client, size):
    publisher, subscriber = of_bytes(client, size)
    publisher.publish_copy(np.full(size, 1, np.uint8))
    with subscriber.receive(0) as frame:
        array = np.ndarray((size,), np.uint8, buffer=frame)
    del frame
    for _ in range(40):
        publisher.publish_copy(np.full(size, 9, np.uint8))
    assert values(array) == {1}


def test_a_frame_that_was_only_written_out_is_released_by_close(client):
    publisher = client.create_stream("s", tb.TensorSpec([1 << 20], np.uint8))
    subscriber, frames = client.subscribe("s", max_held=1), []
    for _ in range(3):
        publisher.publish_copy(np.zeros(1 << 20, np.uint8))
        with subscriber.receive(0) as frame:
            io.BytesIO().write(frame)
        frames.append(frame)
    assert subscriber.stats().delivered == 3


@SIZES
def test_a_forked_child_has_the_arrays_as_they_were(client, size):
    publisher, subscriber = of_bytes(client, size)
    publisher.publish_copy(np.full(size, 1, np.uint8))
    frame, loan = subscriber.receive(0), publisher.acquire()
    arrays = [np.asarray(frame), np.asarray(frame[50:]), frame.writable(), np.asarray(loan)]
    arrays += [np.asarray(frame.clone())]
    arrays[2][:], arrays[3][:] = 2, 3
    near, far = multiprocessing.Pipe()

    def report():
        far.recv()
        far.send([values(each) for each in arrays])
        arrays.clear()
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    arrays.clear()
    frame.close(), loan.close()
    for _ in range(40):
        publisher.publish_copy(np.full(size, 9, np.uint8))
        subscriber.receive(0).clone()
    near.send(None)
    child.join(PATIENCE)
    assert (child.exitcode, near.recv()) == (0, [{1}, {1}, {2}, {3}, {1}])


def test_no_first_call_imports_a_module():
    """A child that is forked during an import would wait for ever on that module's lock."""
    code = """
        import sys
        from multiprocessing.reduction import ForkingPickler
        before = set(sys.modules)
        client = tb.connect()
        client.put("a", {"x": np.ones(3), "y": [1], "z": b"z"})
        picture = tb.Layout.for_image("NV12", 4, 4)
        publisher, subscriber = client.create_stream("s", picture), client.subscribe("s")
        publisher.publish_copy(np.zeros((6, 4), np.uint8), metadata=tb.FrameMetadata())
        frame = subscriber.receive()
        frame.to_rgb(), frame.metadata, frame.clone(), frame[0].writable(), frame[0][::-1]
        np.from_dlpack(frame[0]), frame[0].as_cuda, frame[0].dequantize(), frame.layout.tensors
        ForkingPickler.loads(ForkingPickler.dumps(client.open_set("a")))
        client.create_stream("t", tb.TensorSpec([2], "int8")).publish_copy([1])
        server, pending = client.serve("v"), client.create_caller("v").send([1])
        server.receive().reply_copy([2])
        pending.get()
        try:
            client.open("absent")
        except tb.NotFoundError:
            print(sorted(set(sys.modules) - before))
    """
    assert run(python(code)) == "[]"


def test_a_tensor_in_a_queue_outlives_the_client_that_made_it():
    queue = multiprocessing.SimpleQueue()
    with tb.connect() as client:
        queue.put(client.clone([1, 2]))
    assert stat("tickets") == 1
    assert np.asarray(queue.get()).tolist() == [1, 2]


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1:],
        np.s_[1, 2],
        np.s_[1, 2, 3],
        np.s_[..., 0],
        np.s_[0, ..., ::2],
        np.s_[..., ::-1],
        np.s_[None],
        np.s_[:, None, -1],
        np.s_[0,],
        np.s_[...],
        (),
        [1, 0],
        GRID > 20,
    ],
    ids=repr,
)
def test_a_frame_is_indexed_as_numpy_does(client, key):
    publisher, subscriber = stream(client, tb.layout_of(GRID))
    loan, expected = publisher.acquire(), GRID.copy()
    loan[...] = GRID
    loan[key] = expected[key] = GRID[key] + 100
    publisher.publish(loan)
    frame = subscriber.receive(0)
    assert np.array_equal(frame[key], expected[key])
    assert np.array_equal(frame[0][key], expected[key])


def test_a_frame_of_one_tensor_has_its_shape_and_type(client):
    publisher, subscriber = stream(client, tb.layout_of(GRID))
    publisher.publish_copy(GRID)
    frame = subscriber.receive(0)
    assert (frame.shape, frame[1, 2, 3]) == (GRID.shape, 23)
    assert frame.dtype == "uint8" and frame.dtype == np.uint8 and frame.dtype == GRID.dtype
    assert frame.dtype != np.int8 and pickle.loads(pickle.dumps(frame.dtype)) == "uint8"
    assert np.empty(frame.shape, frame.dtype).dtype == np.uint8
    assert (
        frame[frame[..., 0] == 4].tolist()
        == frame[frame[0][..., 0] == 4].tolist()
        == [[4, 5, 6, 7]]
    )
    assert (frame.ndim, frame[False].shape, len({frame, frame[0]})) == (3, (0, 2, 3, 4), 2)
    assert bytes(pickle.PickleBuffer(frame)) == GRID.tobytes()
    with pytest.raises(TypeError, match="for a row"):
        publisher.acquire()[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        frame[:] = 0
    assert not hasattr(client.clone({"a": 1, "b": 2}), "shape")


def public_calls():
    for name in tb.__all__:
        found = getattr(tb, name)
        yield name, found
        if isinstance(found, type) and not issubclass(found, tuple | Exception):
            for member in dir(found):
                value = getattr(found, member)
                if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                    yield f"{name}.{member}", value


def test_help_is_short_and_says_something_for_every_call():
    for name, call in public_calls():
        assert call.__doc__, name
        if not isinstance(call, type):
            text = pydoc.render_doc(call, renderer=pydoc.plaintext)
            assert len(text.splitlines()) <= 30 and "args" not in text, name
