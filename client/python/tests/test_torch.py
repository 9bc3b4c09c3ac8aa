import importlib

import numpy as np
import pytest
from support import PATIENCE, address

pytestmark = pytest.mark.models


@pytest.fixture
def torch():
    importlib.import_module("grpc")
    return importlib.import_module("torch")


def test_torch_writes_through_a_view(client, torch):
    tensor = client.create_tensor([3, 4], "float32")
    view = torch.from_dlpack(tensor[1:, ::2])
    array = np.asarray(tensor)
    tensor.close()
    view += 1
    assert view.data_ptr() == address(array) + 16
    assert array.tolist() == [[0, 0, 0, 0], [1, 0, 1, 0], [1, 0, 1, 0]]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_torch_agrees_on_small_floats(client, torch, name):
    tensor = client.create_tensor([3], name)
    view = torch.from_dlpack(tensor)
    view.copy_(torch.tensor([-1.5, 0.25, 96]))
    assert view.dtype == getattr(torch, name)
    assert np.asarray(tensor.dequantize()).tolist() == [-1.5, 0.25, 96]


def test_a_torch_tensor_goes_in_and_is_read_back(client, torch):
    original = torch.arange(6).reshape(2, 3).T
    client.put("a", original)
    assert torch.equal(torch.from_dlpack(client.open("a")), original)


def test_frombuffer_of_raw_outlives_the_handle(client, torch):
    with client.clone(np.arange(4, dtype=np.uint8)) as tensor:
        view = torch.frombuffer(tensor.raw(), dtype=torch.uint8)
    assert view.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("source", ["array", "handle", "client"])
def test_forked_dataloader_workers_read_shared_rows(client, torch, source):
    data = np.arange(64, dtype=np.float32).reshape(16, 4)
    client.put("rows", data)
    handle = client.open("rows")
    array = np.asarray(handle)
    rows = {"array": lambda: array, "handle": lambda: handle, "client": lambda: client.open("rows")}

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(data)

        def __getitem__(self, index):
            return np.asarray(rows[source]())[index].copy()

    loader = torch.utils.data.DataLoader(
        Rows(), batch_size=4, num_workers=2, timeout=PATIENCE, multiprocessing_context="fork"
    )
    assert torch.cat(list(loader)).tolist() == data.tolist()
