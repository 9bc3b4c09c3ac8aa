"""tensorbroker.torch.DataLoader, beside torch's own."""

import importlib
import multiprocessing
import os
import subprocess

import numpy as np
import pytest
from support import PATIENCE, eventually, python, run, stat

pytestmark = pytest.mark.models


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def samples():
    return importlib.import_module("loader_samples")


@pytest.fixture
def ours():
    return importlib.import_module("tensorbroker.torch").DataLoader


def assert_same(torch, a, b):
    assert type(a) is type(b)
    if isinstance(a, torch.Tensor):
        assert (a.dtype, a.layout) == (b.dtype, b.layout)
        assert torch.equal(a.to_dense(), b.to_dense())
        assert a.is_sparse or not b.is_contiguous() or a.is_contiguous()
    elif isinstance(a, dict | list | tuple):
        for pair in zip(*(x.items() if isinstance(x, dict) else x for x in (a, b)), strict=True):
            assert_same(torch, *pair)
    else:
        assert np.array_equal(a, b)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("custom", [False, True])
def test_the_same_batches_in_the_same_order_and_all_can_be_kept(
    torch, samples, ours, method, custom
):
    def epochs(kind):
        torch.manual_seed(1)
        loader = kind(
            samples.Nested(),
            batch_size=4,
            shuffle=True,
            num_workers=2,
            persistent_workers=custom,
            collate_fn=samples.padded if custom else None,
            multiprocessing_context=method if kind is ours else "fork",
            timeout=PATIENCE,
        )
        return [next(iter(loader)), list(loader), list(loader)]

    assert_same(torch, epochs(ours), epochs(torch.utils.data.DataLoader))
    eventually(lambda: stat("buffers") == 0)


def test_memory_is_used_again_and_a_batch_can_be_written(torch, ours):
    data = [torch.full((50_000,), n) for n in range(300)]
    for number, batch in enumerate(ours(data, num_workers=1)):
        batch += 1
        assert batch.unique().tolist() == [number + 1]
        assert number % 50 != 49 or stat("buffers") <= 6


def test_any_number_of_batches_can_be_kept(torch, ours):
    data, kept = [torch.full((50_000,), n) for n in range(200)], []
    for batch in ours(data, num_workers=1):
        kept.append(batch[0, -3:].numpy())
    assert [set(each) for each in kept] == [{n} for n in range(200)]
    assert stat("buffers") <= 33


def test_a_worker_may_keep_what_it_has_collated(torch, samples, ours):
    loader = ours(samples.Slices(), batch_size=None, num_workers=1)
    assert [each.unique().item() for each in loader] == list(range(6))


def test_views_stay_views_and_arrays_arrive_writable(samples, ours):
    options = {"collate_fn": samples.as_it_is, "multiprocessing_context": "spawn"}
    ((early, late, array),) = ours(samples.Windows(), batch_size=None, num_workers=1, **options)
    early[0, 1] += 1
    assert (late[0, :2].tolist(), array.flags.writeable) == ([6, 5], True)


def test_a_batch_that_a_forked_child_has_stays_as_it_is(torch, ours):
    batches = iter(ours([torch.full((50_000,), n) for n in range(40)], num_workers=1))
    first, (near, far) = [next(batches).numpy()], multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: far.send(far.recv() + first[0].max())
    )
    child.start()
    first.clear()
    near.send(sum(1 for _ in batches))
    assert near.recv() == 39
    child.join()


def test_a_workers_error_arrives_as_it_does_in_torch(samples, ours):
    with pytest.raises(KeyError, match="no such label"):
        next(iter(ours(range(4), num_workers=1, collate_fn=samples.broken)))


PROGRAM = """
    import os, torch
    from tensorbroker.torch import DataLoader
    {set_up}
    data = torch.utils.data.TensorDataset(torch.ones(8, 100_000))
    for method in "fork", "spawn":
        loader = DataLoader(data, batch_size=2, num_workers=2, multiprocessing_context=method)
        print(sum(int(batch.sum()) for batch, in loader), end=" ")
    print("TENSORBROKER_DIR" in os.environ)
"""


def test_it_starts_a_daemon_and_needs_no_dev_shm(monkeypatch):
    hiding = ["unshare", "-rm", "sh", "-c", 'mount -r -t tmpfs none /dev/shm && exec "$@"', "-"]
    if subprocess.run([*hiding, "true"]).returncode != 0:
        pytest.skip("it needs a mount namespace")
    monkeypatch.delitem(os.environ, "TENSORBROKER_DIR")
    assert run(hiding + python(PROGRAM.format(set_up=""))) == "800000 800000 False"


def test_with_no_budget_the_batches_take_the_pipe():
    set_up = "tb.local_daemon(config='budget_mib: 1')"
    assert run(python(PROGRAM.format(set_up=set_up))) == "800000 800000 True"
