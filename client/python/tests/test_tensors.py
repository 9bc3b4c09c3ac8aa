import hashlib
import io
import pickle

import numpy as np
import pytest
from support import address, eventually, python, run, stat, tbctl

import tensorbroker as tb

GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    **{np.dtype(code).name: GRID.astype(code) for code in "?bBhHiIqQefdFD"},
    "strided": GRID[:, ::2, 1:],
    "reversed": GRID[::-1, :, ::-1],
    "fortran": np.asfortranarray(GRID),
    "broadcast": np.broadcast_to(GRID[0, 0], (3, 4)),
    "big-endian": GRID.astype(">f4"),
    "empty": np.zeros((0, 6), np.float32),
    "scalar": np.array(2.5),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_comes_back_as_it_went_in(client, array):
    client.put("a", array)
    tensor = client.open("a")
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype.name)
    assert np.asarray(tensor).dtype == array.dtype.newbyteorder("=")
    assert np.array_equal(np.asarray(tensor), array)
    if array.dtype != bool or np.__version__ >= "2":  # NumPy 1.24's DLPack has no bool.
        assert np.array_equal(np.from_dlpack(tensor), array)


def test_bytes_go_in_as_uint8(client):
    assert bytes(client.clone(b"a\0\0").raw()) == b"a\0\0"


@pytest.mark.parametrize(
    "data",
    [np.array([{}]), np.array(["a"]), np.zeros(1, "i4,U1"), np.zeros(1, "M8[s]"), np.ma.array([1])],
)
def test_what_is_not_numbers_is_refused(client, data):
    with pytest.raises(TypeError, match="a tensor h"):
        client.put("a", data)
    assert client.list_names() == []


def test_bad_descriptions_are_value_errors(client):
    for shape, dtype in ([-1], "uint8"), ([1] * 9, "uint8"), ([1], "float7"), ([2**70], "uint8"):
        with pytest.raises(ValueError):
            client.create_tensor(shape, dtype)


def test_another_process_writes_the_same_pages(client):
    tensor = client.create_tensor([4], np.int32)
    array = np.asarray(tensor)
    tensor.bind("shared")
    run(python("np.asarray(tb.connect().open('shared', writable=True))[2] = 7"))
    assert array.tolist() == [0, 0, 7, 0]


def test_tbctl_reads_what_python_put(client, tmp_path):
    client.put("a", ARRAYS["strided"])
    tbctl("get", "a", tmp_path / "a.npy")
    assert np.array_equal(np.load(tmp_path / "a.npy"), ARRAYS["strided"])


@pytest.mark.parametrize("convert", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("key", [1, np.s_[:, 1:, ::2], np.s_[-1, :, 2], np.s_[1, 2, 3]])
def test_views_are_numpys_views(client, convert, key):
    tensor = client.clone(GRID)
    wanted = np.asarray(tensor)[(*np.index_exp[key], ...)]
    view = convert(tensor[key])
    assert (address(view), view.strides) == (address(wanted), wanted.strides)
    assert np.array_equal(view, GRID[key])


def test_bad_indices(client):
    tensor = client.clone(GRID)
    for key in 2, -3, (0, 0, 0, 0):
        with pytest.raises(IndexError):
            tensor[key]
    assert tensor[2:1].shape == (0, 3, 4)


def test_a_consumer_that_ignores_strides_is_refused(client):
    tensor = client.clone(GRID)
    assert hashlib.sha1(tensor).digest() == hashlib.sha1(GRID).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha1(tensor.transpose([2, 1, 0]))


def test_read_only_cannot_be_written(client):
    client.put("a", GRID)
    tensor = client.open("a")
    for array in np.asarray(tensor), np.asarray(tensor[0]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    with pytest.raises(TypeError):
        io.BytesIO(b"x").readinto(tensor)
    with pytest.raises(PermissionError, match="read-only"):
        tensor.clear()
    assert tensor.raw().readonly
    assert np.asarray(tensor.clone()).flags.writeable


@pytest.mark.skipif(np.__version__ < "2", reason="from_dlpack has no `copy` yet")
def test_dlpack_copies_on_request(client):
    client.put("a", GRID)
    np.from_dlpack(client.open("a"), copy=True)[:] = 0
    assert np.array_equal(client.open("a"), GRID)


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, memoryview, tb.Tensor.__dlpack__])
def test_an_export_keeps_the_hold_and_then_lets_go(client, export):
    with client.clone(GRID) as tensor:
        exported = export(tensor)
    with pytest.raises(ValueError, match="closed"):
        np.asarray(tensor)
    tensor.close()
    client.clone(GRID).close()  # Releases go in order, so once this one is seen, any earlier is.
    eventually(lambda: stat("buffers") == 1)
    del exported
    eventually(lambda: stat("buffers") == 0)


def test_types_that_numpy_or_dlpack_lack(client):
    tensor = client.create_set(tb.TensorSpec([4], "int4", scales=[0.5]))[0]
    tensor.raw()[:] = b"\x21\xf3"
    with pytest.raises(TypeError, match=r"NumPy has no int4.*dequantize"):
        np.asarray(tensor)
    with pytest.raises(BufferError, match="DLPack has no int4"):
        np.from_dlpack(tensor)
    assert np.asarray(tensor.dequantize()).tolist() == [0.5, 1, 1.5, -0.5]


def test_strides_that_dlpack_cannot_say(client):
    tensor = client.create_set(tb.TensorSpec([2, 2], "float32", strides=[10, 4]))[0]
    assert np.asarray(tensor).strides == (10, 4)
    with pytest.raises(BufferError, match="step 10 bytes"):
        np.from_dlpack(tensor)


def test_named_outputs_are_views(client):
    boxes = tb.TensorSpec([5, 4], "float32", "boxes", output_slot=1)
    outputs = client.create_set([boxes, tb.TensorSpec([5], "int8", "scores", offset=100)])
    np.asarray(outputs["scores"])[:] = 3
    outputs.bind("outputs")
    opened = client.open_set("outputs")
    assert [tensor.name for tensor in opened] == opened.names == ["boxes", "scores"]
    assert address(np.asarray(opened[-1])) - address(np.asarray(opened.output(1))) == 100
    assert np.asarray(opened["scores"]).tolist() == [3] * 5
    assert tb.Layout(opened.layout.tensors) == opened.layout
    assert "boxes" in opened and "masks" not in opened
    with pytest.raises(LookupError, match="boxes"):
        opened["masks"]
    with pytest.raises(TypeError, match=r"2 tensors.*boxes"):
        np.asarray(opened)


def test_names(client):
    first = client.put("model/a", [1], permissions=tb.Permissions(read_groups=[44]))
    held = client.open("model/a")
    with pytest.raises(tb.NotFoundError) as error:
        client.open("model/a", newer_than=first, wait=0.3)
    assert error.value.code == "NOT_FOUND"
    second = client.put("model/a", [2])
    assert client.open("model/a", newer_than=held.generation).generation == second
    assert (client.list_names("model/"), client.list_names("x")) == (["model/a"], [])
    client.unbind("model/a")
    assert (client.list_names(), np.asarray(held).tolist()) == ([], [1])


def test_a_ticket_outlives_its_sender_and_works_once(client):
    ticket = run(python("print(tb.connect().clone([1, 2, 3])[1:].share())"))
    tensor = client.redeem(ticket)
    assert (np.asarray(tensor).tolist(), tensor.readonly) == ([2, 3], True)
    with pytest.raises(tb.NotFoundError):
        client.redeem(ticket)


def test_plain_pickle_is_refused(client):
    with pytest.raises(TypeError, match=r"share\(\)"):
        pickle.dumps(client.clone(GRID))


def test_raw_keeps_the_memory_for_a_consumer_that_holds_no_buffer(client):
    with client.clone(np.arange(4, dtype=np.uint8)) as tensor:
        array = np.ndarray(4, np.uint8, buffer=tensor.raw())
    assert array.base is not tensor
    assert array.tolist() == [0, 1, 2, 3]
