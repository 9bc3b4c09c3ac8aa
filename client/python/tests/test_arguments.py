"""The looser forms in which programs pass their arguments."""

import math
import weakref
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import tensorbroker as tb

NUMBER = tb.TensorSpec([], "int64")


@pytest.fixture
def ends(client):
    return client.create_stream("s", NUMBER), client.subscribe("s")


@pytest.mark.parametrize(
    ("flag", "meaning"),
    [(1, True), (np.True_, True), (0, False), (np.False_, False), (None, False)],
)
def test_a_number_or_none_is_a_flag(client, flag, meaning):
    tensor = client.create_tensor([1], "uint8")
    assert client.redeem(tensor.share(writable=flag)).readonly is not meaning
    tensor.bind("t")
    assert client.open("t", writable=flag).readonly is not meaning


def test_numpy_scalars_are_numbers(client):
    publisher = client.create_stream("s", NUMBER, depth=np.int32(3), allow_lossless=np.True_)
    subscriber = client.subscribe("s", max_held=np.uint8(2), wait=np.float32(1))
    publisher.publish(publisher.acquire(np.float32(1)), timestamp_ns=np.int64(7), timeout=1)
    assert subscriber.receive(np.float64(1)).timestamp_ns == 7
    assert subscriber.take(np.uint64(1)).sequence == 1


@pytest.mark.parametrize("seven", [Fraction(15, 2), Decimal(7), np.float32(7), np.timedelta64(7)])
def test_whatever_has_an_int_is_a_whole_number(ends, seven):
    publisher, subscriber = ends
    publisher.publish(publisher.acquire(), timestamp_ns=seven, source=())
    frame = subscriber.receive(0)
    assert (frame.timestamp_ns, frame.source) == (7, None)


@pytest.mark.parametrize("note", [b"a\0b", bytearray(b"a\0b"), "a\0b"])
def test_user_data_is_bytes_or_text(ends, note):
    publisher, subscriber = ends
    publisher.publish(publisher.acquire(), user_data=note, source=[3, 4])
    frame = subscriber.receive(0)
    assert (frame.user_data, frame.source) == (b"a\0b", (3, 4))


def test_a_bad_argument_leaves_the_loan(ends):
    publisher, _ = ends
    loan = publisher.acquire()
    with pytest.raises(TypeError):
        publisher.publish(loan, timestamp_ns=1.5)
    with pytest.raises(tb.InvalidArgumentError, match="256"):
        publisher.publish(loan, user_data=bytes(257))
    assert publisher.publish(loan) == 1


def test_a_timeout_of_nan_is_refused_though_nothing_would_wait(ends):
    publisher, subscriber = ends
    publisher.publish_copy(np.int64(1))
    for call in (publisher.acquire, subscriber.receive):
        with pytest.raises(ValueError, match="timeout"):
            call(math.nan)
    with pytest.raises(ValueError, match="timeout"):
        publisher.publish(publisher.acquire(), timeout=math.nan)
    assert subscriber.stats().pending == 1


def test_handles_take_weak_references(client, ends):
    publisher, subscriber = ends
    publisher.publish_copy(np.int64(1))
    tensor = client.create_tensor([1], "uint8")
    for handle in (tensor, tensor.layout, publisher.acquire(), subscriber.receive(0)):
        assert weakref.ref(handle)() is handle
