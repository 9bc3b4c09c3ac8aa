import copy
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from snippets import snippets
from support import EXAMPLES, PATIENCE, address, eventually, file_behind, run, stat, tbctl

import tensorbroker as tb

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


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"])
def test_any_torch_tensor_goes_in(client, torch, name):
    original = torch.arange(6.0, requires_grad=True).reshape(2, 3).T.to(getattr(torch, name)).conj()
    publisher = client.create_stream("s", tb.TensorSpec([9, 2], original.dtype))
    subscriber = client.subscribe("s")
    publisher.publish_copy(original)
    for each in client.clone(original), subscriber.receive(0):
        assert torch.from_dlpack(each).dtype == original.dtype
        assert torch.from_dlpack(each).tolist() == original.tolist()


def tied_model(torch, width=4):
    model = torch.nn.Sequential(
        torch.nn.Embedding(9, width), torch.nn.BatchNorm1d(width), torch.nn.Linear(width, 9)
    )
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_module_gets_its_weights_with_no_copy(client, torch, device):
    from tensorbroker.torch import load_weights

    trained, tokens = tied_model(torch).to(torch.bfloat16).eval(), torch.arange(5)
    shared = client.clone({k: v for k, v in trained.state_dict().items() if k != "0.weight"})
    shared.bind("m")
    with torch.device(device):
        model = tied_model(torch)
    load_weights(model, client, "m")
    assert torch.equal(model(tokens), trained(tokens))
    assert model[2].weight is model[0].weight
    torch.from_dlpack(shared["2.weight"]).fill_(7)
    assert model[0].weight.unique().tolist() == [7]


def test_weights_that_do_not_fit_change_nothing(client, torch):
    from tensorbroker.torch import load_weights

    model = tied_model(torch)
    before = model[0].weight.data_ptr()
    client.put("wide", tied_model(torch, 5).state_dict())
    client.put("part", {"0.weight": model[0].weight})
    with pytest.raises(ValueError, match=r"shape \[9, 5\], and the module's is \[9, 4\]"):
        load_weights(model, client, "wide")
    with pytest.raises(ValueError, match="lacks 5 of the module's tensors"):
        load_weights(model, client, "part")
    assert (model[0].weight.data_ptr(), model.training) == (before, True)


def test_what_would_give_wrong_answers_is_refused(client, torch):
    from tensorbroker.torch import load_weights

    model = tied_model(torch)
    client.put("untied", model.state_dict() | {"2.weight": torch.zeros(9, 4)})
    with pytest.raises(ValueError, match="differ, and the module ties them"):
        load_weights(model, client, "untied")
    client.put("copied", model.state_dict() | {"2.weight": model[0].weight.clone()})
    load_weights(model, client, "copied")
    model.register_buffer("positions", torch.zeros(1, device="meta"), persistent=False)
    with pytest.raises(ValueError, match="'positions' is on the meta device"):
        load_weights(model, client, "copied")


def test_a_trunk_on_the_meta_device_takes_its_part_of_a_checkpoint(client, torch):
    from tensorbroker.torch import load_weights

    trained, steps = torch.nn.GRU(3, 3), torch.ones(2, 3)
    client.put("m", {"trunk." + key: value for key, value in trained.state_dict().items()})
    model = torch.nn.GRU(3, 3, device="meta")
    model.base_model_prefix = "trunk"
    load_weights(model, client, "m")
    assert torch.equal(model(steps)[0], trained(steps)[0])


def test_a_swap_waits_for_pinned_blocks_and_frees_the_old_weights(client, torch, caplog):
    from tensorbroker.torch import follow_weights

    model, newer = tied_model(torch), tied_model(torch)
    first = client.put("m", model.state_dict())
    with follow_weights(model, client, "m") as follower:
        client.put("m", tied_model(torch, 5).state_dict())
        eventually(lambda: "keeping the weights" in caplog.text)
        with follower.pinned() as generation:
            second = client.put("m", newer.state_dict())
            eventually(lambda: follower._gate().closing)
            with follower.pinned() as nested:
                assert generation == nested == first
        with follower.pinned() as generation:
            assert generation == second
            assert torch.equal(model[2].weight, newer[2].weight)
        eventually(lambda: stat("buffers") == 1)


def test_torch_writes_a_frame_and_shared_weights_and_nobody_sees_it(client, torch):
    from tensorbroker.torch import load_weights

    def net():
        return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4))

    client.put("net", (original := net()).state_dict())
    load_weights(model := net(), client, "net")
    publisher = client.create_stream("s", tb.TensorSpec((2, 3, 200, 200), "float32"))
    subscriber = client.subscribe("s")
    publisher.publish_copy(torch.full((2, 3, 200, 200), 255.0))
    x = torch.from_dlpack(frame := subscriber.receive(0))
    x /= 255
    model.train()(x)
    assert (x.max(), np.min(frame), model[1].num_batches_tracked) == (1, 255, 1)
    model.load_state_dict(net().state_dict())
    load_weights(model, client, "net")
    assert torch.equal(model[0].weight, original[0].weight) and model[1].num_batches_tracked == 0


def test_frombuffer_outlives_close(client, torch):
    with client.clone(np.arange(1 << 20, dtype=np.int32)) as tensor:
        view = torch.frombuffer(tensor, dtype=torch.int32)
    assert view[-1] == (1 << 20) - 1


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_frombuffer_and_asarray_of_read_only_memory_can_be_written(client, torch):
    client.put("a", np.ones(100_000, np.float32))
    tensor = client.open("a")
    for view in torch.frombuffer(tensor, dtype=torch.float32), torch.asarray(tensor):
        assert (view.mul_(2).min(), np.max(tensor)) == (2, 1)


def test_weights_that_only_the_set_ties_stay_apart(client, torch):
    from tensorbroker.torch import load_weights

    model, ones = (
        torch.nn.Sequential(*(torch.nn.Linear(1, 1, False) for _ in "ab")),
        torch.ones(1, 1),
    )
    client.put("m", {"0.weight": ones, "1.weight": ones})
    load_weights(model, client, "m")
    model[0].weight.zero_()
    assert model[1].weight == 1


@pytest.mark.parametrize(
    ("kind", "dtype"), [("Mixtral", "bfloat16"), ("Llama", "bfloat16"), ("T5", "float16")]
)
def test_a_checkpoint_gets_the_types_of_from_pretrained(client, torch, tmp_path, kind, dtype):
    import transformers

    from tensorbroker.torch import follow_weights

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
    more = {} if kind == "T5" else {"intermediate_size": 8, "num_key_value_heads": 1}
    config = getattr(transformers, kind + "Config")(**sizes, **more)
    make = getattr(transformers, kind + ("ForCausalLM" if more else "ForConditionalGeneration"))

    def load():
        model = make(config).to(getattr(torch, dtype))
        if kind == "Llama":
            model.model.norm.float()
        model.save_pretrained(tmp_path)
        generation = int(tbctl("load", "m", tmp_path).split()[-1])
        return generation, make.from_pretrained(tmp_path, dtype=dtype).state_dict()

    def assert_has(state):
        for key, own in model.state_dict().items():
            assert own.dtype == state[key].dtype and torch.equal(own, state[key]), key

    model, (_, first) = make(config), load()
    with follow_weights(model, client, "m") as follower:
        assert_has(first)
        generation, second = load()
        eventually(lambda: follower.generation == generation)
        assert_has(second)


def test_a_followed_module_can_be_exported(client, torch):
    from tensorbroker.torch import follow_weights

    model, x = torch.nn.Sequential(torch.nn.Linear(2, 2)), torch.ones(2)
    client.put("m", model.state_dict())
    with follow_weights(model, client, "m"):
        assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_torch_agrees_on_every_code(client, torch, name):
    codes = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
    shared = client.clone(codes)
    assert np.array_equal(shared.dequantize(), codes.float(), equal_nan=True)
    assert torch.from_dlpack(shared).dtype == codes.dtype


def test_torchs_pairs_of_float4_go_both_ways(client, torch):
    pairs = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    shared = client.clone({"w": pairs})["w"]
    assert np.asarray(shared.dequantize()).tolist() == [[0.5, 1, 6, -6]]
    back = torch.from_dlpack(shared)
    assert (back.dtype, back.view(torch.uint8).tolist()) == (pairs.dtype, [[0x21, 0xF7]])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_load_state_dict_takes_is_taken(client, torch):
    from tensorbroker.torch import load_weights

    nn, x = torch.nn, torch.randn(1, 2, 4)
    no_count = {k: v for k, v in nn.BatchNorm1d(2).state_dict().items() if "num_batches" not in k}
    older = nn.utils.weight_norm(nn.Conv1d(2, 2, 1)).state_dict()
    for make, state in [
        (lambda: nn.BatchNorm1d(2), no_count),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 1)), older),
        (lambda: nn.LazyLinear(3), nn.Linear(4, 3).state_dict()),
        (lambda: nn.Linear(4, 1, bias=False), {"weight": torch.tensor([[1, 2, 3, 4]])}),
    ]:
        (reference := make().eval()).load_state_dict(state)
        client.put("m", state)
        load_weights(module := make(), client, "m")
        assert torch.equal(module(x), reference(x))


def test_a_checkpoint_whose_keys_transformers_renames(client, torch, tmp_path):
    import transformers

    from tensorbroker.torch import load_weights

    kind, pixels = transformers.ViTForImageClassification, torch.randn(1, 3, 32, 32)
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=32,
    )
    kind(config).save_pretrained(tmp_path)
    tbctl("load", "vit", tmp_path)
    with torch.device("meta"):
        model = kind(config)
    stored = client.open_set("vit")
    assert set(model.state_dict()) != set(stored.names)
    load_weights(model, client, "vit")
    assert torch.equal(model(pixels).logits, kind.from_pretrained(tmp_path)(pixels).logits)
    files = {file_behind(each.numpy()) for each in model.parameters()}
    assert files == {file_behind(np.asarray(stored[0]))}

    client.put("part", {k: v for k, v in stored.to_dict().items() if "classifier" not in k})
    with pytest.raises(ValueError, match="lacks 2 of the module's tensors"):
        load_weights(model, client, "part")


@pytest.mark.parametrize("call", ["__call__", "forward", "predict"])
def test_no_call_mixes_two_generations_and_a_swap_keeps_the_type(client, torch, call):
    from tensorbroker.torch import follow_weights

    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (torch.nn.Parameter(torch.zeros(1)) for _ in range(2))

        def forward(self, meanwhile):
            return self.first.item(), meanwhile(), self.second.item()

        def predict(self, meanwhile):
            return self.first.item(), meanwhile(), self.second.item()

    def swap():
        client.put("m", {"first": torch.ones(1), "second": torch.ones(1)})
        eventually(lambda: follower._gate().closing)

    client.put("m", (model := Two()).state_dict())
    with follow_weights(model, client, "m") as follower:
        twin, first = copy.deepcopy(model.half()), follower.generation
        assert getattr(model, call)(swap) == (0, None, 0)
        eventually(lambda: follower.generation != first)
        assert (model(int), twin(int), model.first.dtype) == ((1, 0, 1), (0, 0, 0), torch.half)
    assert vars(model).keys() == vars(Two()).keys()


def test_a_pinned_block_may_wait_for_threads_that_call_the_module(client, torch):
    from tensorbroker.torch import follow_weights

    client.put("m", (model := torch.nn.Linear(1, 1)).state_dict())
    with follow_weights(model, client, "m") as follower, ThreadPoolExecutor() as threads:
        with follower.pinned() as first:
            before = model(torch.ones(1))
            client.put("m", torch.nn.Linear(1, 1).state_dict())
            eventually(lambda: follower._gate().closing)
            assert threads.submit(model, torch.ones(1)).result(PATIENCE) == before
        eventually(lambda: follower.generation != first)


def test_the_models_page_works_as_written(client):
    def printed_by(name):
        return run([sys.executable, "-c", snippets("python")[name].code]).splitlines()

    assert printed_by("models.in_torch.1") == ["torch.Size([2])"]
    assert printed_by("models.dataloader.1") == ["torch.Size([32, 3, 96, 96])"] * 2


def test_gpt2_in_three_workers_through_a_swap_a_kill_and_a_restart():
    lines = run([sys.executable, EXAMPLES / "python/gpt2_workers.py"]).splitlines()
    assert [line.split(":")[0] for line in lines] == [
        "loaded",
        "swapped",
        "a worker was killed",
        "with no daemon",
        "restarted",
    ]
    assert all("3 of 3 workers agree with transformers, from 1 copy" in line for line in lines)
    texts = [line.split("copy: ")[1] for line in lines]
    assert texts[0] == texts[4] != texts[1] == texts[2] == texts[3]
