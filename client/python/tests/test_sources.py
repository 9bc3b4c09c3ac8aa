"""What put, clone, publish_copy and calls take: DLPack, dicts, records, and other lengths."""

import pickle

import numpy as np
import pytest
from support import address

import tensorbroker as tb

POINT = np.dtype([("xyz", ">f4", 3), ("ring", "u1"), ("time", [("s", "<u4"), ("ns", "<u4")])])


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def points(count):
    cloud = np.zeros(count, POINT)
    cloud["xyz"] = np.arange(3 * count).reshape(count, 3)
    cloud["time"]["ns"] = np.arange(count) + 100
    return cloud


def values(tensors):
    return {name: np.asarray(tensor).tolist() for name, tensor in tensors.to_dict().items()}


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:, ::2], np.s_[::-1], np.s_[:0]])
def test_a_source_that_has_only_dlpack(client, view):
    array = np.arange(12.0).reshape(3, 4)[view]
    assert np.array_equal(client.clone(OnlyDLPack(array)), array)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_types_that_numpy_lacks_come_by_dlpack(client, dtype):
    original = client.create_tensor([2], dtype)
    original.raw()[:2] = b"@?"
    publisher, subscriber = client.create_stream("s", original.spec), client.subscribe("s")
    publisher.publish_copy(OnlyDLPack(original))
    for copy in client.clone(OnlyDLPack(original)), subscriber.receive(0)[0]:
        assert (copy.dtype, copy.raw()) == (dtype, original.raw())


def test_a_dict_is_a_set_in_which_ties_stay(client):
    tied = np.arange(6).reshape(2, 3)
    client.put("m", {"a": tied, "none": np.zeros(0), "turned": tied.T, "b": tied[:], "n": 2.5})
    with client.open_set("m") as model:
        assert values(model) == {
            "a": tied.tolist(),
            "none": [],
            "turned": tied.T.tolist(),
            "b": tied.tolist(),
            "n": 2.5,
        }
        assert address(np.asarray(model["a"])) == address(np.asarray(model["b"]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({}, "empty"),
        ({1: 1}, "not 1"),
        ({"a": {}}, "'a' is a dict"),
        ({"a": "text"}, "'a': a tensor"),
    ],
)
def test_a_dict_that_is_no_set_says_why(client, data, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        client.put("m", data)


@pytest.mark.large
def test_a_set_holds_65536_tensors(client):
    model = {f"model.layers.{index}.mlp.weight": np.int32(index) for index in range(65536)}
    client.put("m", model)
    assert values(client.open_set("m")) == model
    with pytest.raises(ValueError, match="limit is 65536"):
        client.put("m", model | {"more": 1})


@pytest.mark.parametrize("cloud", [points(4), points(8)[::-2], points(0)])
def test_records_are_a_strided_tensor_for_each_field(client, cloud):
    fields = client.clone(cloud)
    assert values(fields) == {
        "xyz": cloud["xyz"].tolist(),
        "ring": cloud["ring"].tolist(),
        "time.s": cloud["time"]["s"].tolist(),
        "time.ns": cloud["time"]["ns"].tolist(),
    }
    if len(cloud):
        assert (fields["xyz"].strides, fields["time.ns"].spec.offset) == ((21, 4), 17)


@pytest.mark.parametrize("depth", [6, 5000])
@pytest.mark.parametrize(
    "make", [points, lambda n: np.ones((n, 6)), lambda n: {"boxes": np.ones((n, 4)), "n": n}]
)
def test_a_frame_may_be_shorter_or_longer(client, make, depth):
    usual = tb.layout_of(make(10))
    publisher, subscriber = client.create_stream("s", usual, depth=depth), client.subscribe("s")
    for count in 3, 0, 10, 400, 11:
        publisher.publish_copy(make(count))
        data = make(count)
        named = data if isinstance(data, dict) or data.dtype.names else {"0": data}
        assert values(subscriber.receive(0)) == values(client.clone(named))
        assert publisher.acquire().layout == usual


def test_a_frame_may_differ_in_nothing_else(client):
    rows = client.create_stream("rows", tb.TensorSpec([4, 6], "float64", "boxes"), loans=1)
    for data in np.ones((4, 5)), np.ones(4), np.ones((3, 6), "f4"), {"box": np.ones((4, 6))}:
        with pytest.raises(ValueError, match=r"carries.* float64\[4, 6\], not"):
            rows.publish_copy(data)
    assert rows.publish_copy({"boxes": np.ones((1, 6))}) == 1
    with pytest.raises(ValueError, match="carries"):
        client.create_stream("g", tb.Layout.for_image("GRAY8", 4, 4)).publish_copy(
            np.ones((3, 4), "u1")
        )


def test_a_request_and_its_reply_may_be_dicts(client):
    server, caller = client.serve("echo"), client.create_caller("echo")
    pending = caller.send({"ids": [1, 2], "mask": [True]}, timeout=None)
    with server.receive() as request:
        request.reply_copy(request.frame)
    assert values(pending.get()) == {"ids": [1, 2], "mask": [True]}


@pytest.mark.parametrize(
    "form", [lambda spec: spec, lambda spec: [spec], lambda spec: tb.Layout([spec])]
)
def test_whatever_takes_a_layout_takes_each_form(client, form):
    spec = tb.TensorSpec([2], "int8")
    publisher = client.create_stream("s", form(tb.TensorSpec([9], "int8")))
    loan = publisher.acquire()
    loan.set_layout(form(spec))
    publisher.set_layout(form(spec))
    server, caller = client.serve("echo"), client.create_caller("echo")
    asked = caller.acquire(form(spec))
    made = [loan, publisher, asked, client.create_set(form(spec))]
    assert all(each.layout == tb.Layout(form(spec)) for each in made)
    caller.send(asked)
    assert server.receive().acquire(form(spec)).layout == loan.layout


def test_a_layout_is_pickled_whole():
    for layout in (
        tb.Layout.for_image("P010", 5, 3, row_alignment=64, buffer_per_plane=True),
        tb.Layout(tb.TensorSpec([2], "int4", "q", scales=[0.5]), metadata={"note": "ü\n"}),
    ):
        assert pickle.loads(pickle.dumps(layout)) == layout
    assert layout.metadata == {"note": "ü\n"}
