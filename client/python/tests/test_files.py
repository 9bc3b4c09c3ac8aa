"""tbctl's files, against the libraries that people write and read them with."""

import io
import json
import os
import pty
import subprocess
import zipfile

import numpy as np
import pytest
import safetensors
from PIL import Image
from safetensors.numpy import load_file, save_file
from support import BUILD, EXAMPLES, tbctl

import tensorbroker as tb

TYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
MODEL = {f"layer.{code}": np.arange(6).reshape(2, 3).astype(code) for code in TYPES}
MODEL |= {"scalar": np.array(2.5), "none": np.zeros((0, 4), "f4")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def described(arrays):
    return {
        name: (np.asarray(each).dtype, np.shape(each), bytes(np.asarray(each).tobytes()))
        for name, each in arrays.items()
    }


def refusal(*args):
    done = subprocess.run([BUILD / "bin/tbctl", *args], capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


def test_safetensors_both_ways(client):
    save_file(MODEL, "in.safetensors", {"format": "pt"})
    tbctl("load", "m", "in.safetensors")
    assert described(client.open_set("m").to_dict()) == described(MODEL)
    tbctl("save", "m", "out.safetensors")
    assert described(load_file("out.safetensors")) == described(MODEL)
    assert safetensors.safe_open("out.safetensors", "np").metadata() == {"format": "pt"}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_both_ways(client, save):
    save("in.npz", **MODEL)
    tbctl("load", "m", "in.npz")
    assert client.open_set("m").names == list(MODEL)
    tbctl("save", "m", "out.npz")
    assert described(np.load("out.npz")) == described(MODEL)


def test_shards_both_ways(client, tmp_path):
    model = {name: np.full(200_000, ord(name), "i2") for name in "abcde"}
    client.put("m", model)
    tbctl("save", "m", "model.safetensors.index.json", "--shard-mib", "1")
    shards = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(shards.values())) == 3
    assert described({name: load_file(shard)[name] for name, shard in shards.items()}) == described(
        model
    )
    tbctl("load", "again", ".")
    assert described(client.open_set("again").to_dict()) == described(model)


def test_a_bad_archive_leaves_the_name_as_it_was(tmp_path):
    np.savez("pickled.npz", good=[1], bad=np.array([{}]))
    np.savez_compressed("bomb.npz", zeros=np.zeros(64 << 20, "u1"))
    np.savez("flipped.npz", a=np.full(50_000, 7, "u1"))
    flipped = (
        (tmp_path / "flipped.npz").read_bytes().replace(b"\7" * 30_000, b"\7" * 29_999 + b"\6")
    )
    (tmp_path / "flipped.npz").write_bytes(flipped)
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80")
    header = io.BytesIO()
    np.save(header, np.zeros(8, "u1"))
    with zipfile.ZipFile("liar.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", header.getvalue() + bytes(64 << 20))
        archive.filelist[0].file_size = header.tell()
    with tb.local_daemon(config="budget_mib: 16"):
        generation = tb.connect().put("m", [1])
        assert 'member "bad.npy": it holds pickled' in refusal("load", "m", "pickled.npz")
        assert "RESOURCE_EXHAUSTED" in refusal("load", "m", "bomb.npz")
        assert "CRC" in refusal("load", "m", "flipped.npz")
        assert "torch.save" in refusal("load", "m", "model.pt")
        assert "inflates past" in refusal("load", "m", "liar.npz")
        assert tb.connect().open("m").generation == generation


def test_progress_shows_on_a_terminal_only():
    np.savez("m.npz", a=np.zeros(1024, "u1"))
    command = [BUILD / "bin/tbctl", "load", "m", "m.npz"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=True)
    assert b"loading: 0 B of 1.0 KiB (0%)" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)


def jpeg(mode="RGB", **options):
    file = io.BytesIO()
    cat = Image.open(EXAMPLES / "data/chelsea.png").resize((67, 45))
    cat.convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def as_a_webcam_sends(data):
    """With no Huffman tables, and with bytes to spare before a marker."""
    while (start := data.find(b"\xff\xc4")) >= 0:
        data = data[:start] + data[start + 2 + int.from_bytes(data[start + 2 : start + 4], "big") :]
    return data[:-2] + bytes(20) + data[-2:] + bytes(100)


@pytest.mark.parametrize(
    "make",
    [
        lambda: jpeg(subsampling=0),
        lambda: jpeg(progressive=True),
        lambda: jpeg("L"),
        lambda: jpeg("CMYK"),
        lambda: as_a_webcam_sends(jpeg(subsampling=1)),
    ],
)
def test_a_jpeg_has_the_pixels_that_pillow_reads(client, tmp_path, make):
    (tmp_path / "a.jpg").write_bytes(make())
    wanted = Image.open("a.jpg")
    tbctl("put", "a", "a.jpg")
    pixels = np.asarray(wanted if wanted.mode == "L" else wanted.convert("RGB")).astype(int)
    assert np.abs(np.asarray(client.open("a")) - pixels).max() <= 1


def test_a_jpeg_with_a_hole_is_refused(tmp_path):
    whole = jpeg()
    (tmp_path / "a.jpg").write_bytes(whole[:-300] + whole[-2:])
    assert "premature end of data segment" in refusal("put", "a", "a.jpg")


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_whatever_png_is_read_can_be_written(client, dtype, channels):
    pixels = np.random.default_rng(1).integers(
        np.iinfo(dtype).max, size=(5, 7, *channels), dtype=dtype
    )
    client.put("a", pixels)
    tbctl("get", "a", "a.png")
    tbctl("put", "b", "a.png")
    assert np.array_equal(client.open("b"), pixels)
    if dtype == "u1" or not channels:  # Pillow has no 16-bit colour.
        assert np.array_equal(Image.open("a.png"), pixels)
    tbctl("get", "b", "b.jpg")
    assert Image.open("b.jpg").size == (7, 5)


@pytest.mark.parametrize(
    ("stored", "size", "dtype"),
    [
        ("F4", 4, "float4_e2m1fn"),
        ("F6_E2M3", 6, "float6_e2m3fn"),
        ("F6_E3M2", 6, "float6_e3m2fn"),
        ("F8_E8M0", 8, "float8_e8m0fnu"),
        ("F8_E4M3FNUZ", 8, "float8_e4m3fnuz"),
        ("F8_E5M2FNUZ", 8, "float8_e5m2fnuz"),
    ],
)
def test_every_small_float_goes_through_a_file_and_dlpack(client, tmp_path, stored, size, dtype):
    entry = {"dtype": stored, "shape": [2, 4], "data_offsets": [0, size]}
    header, data = json.dumps({"w": entry}).encode(), bytes(range(1, size + 1))
    (tmp_path / "in.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    tbctl("load", "m", "in.safetensors")
    tensor = tb._native.from_dlpack(client.open("m").__dlpack__(max_version=(1, 1)))
    assert (tensor.dtype, tensor.shape) == (dtype, (2, 4))
    client.put("copy", {"w": tensor})
    tbctl("save", "copy", "out.safetensors")
    ((_, saved),) = safetensors.deserialize((tmp_path / "out.safetensors").read_bytes())
    assert (saved["dtype"], saved["shape"], bytes(saved["data"])) == (stored, [2, 4], data)


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz", "m.safetensors.index.json"])
def test_quantisation_survives_a_file(client, name):
    specs = [
        tb.TensorSpec([2, 2], "int8", "w", scales=[0.1, 3], zero_points=[3, -1], scale_axis=1),
        tb.TensorSpec([1], "uint8", "b", scales=[1 / 3], zero_points=[128]),
        tb.TensorSpec([1], "uint8", "plain"),
    ]
    weights = client.create_set(specs)
    weights.bind("m")
    tbctl("save", "m", name)
    tbctl("load", "again", name)
    assert client.open_set("again").layout == weights.layout


def test_a_text_member_is_left_out_and_named(client):
    np.savez("m.npz", data=np.arange(3.0), format=b"csr", classes=["cat", "dog"])
    done = subprocess.run([BUILD / "bin/tbctl", "load", "m", "m.npz"], capture_output=True)
    assert b'"format" is left out' in done.stderr and b'"classes" is left out' in done.stderr
    assert described(client.open_set("m").to_dict()) == described({"data": np.arange(3.0)})


@pytest.mark.large
def test_the_largest_set_goes_through_a_file(client):
    name = "model.language_model.layers.{}.mlp.experts.{}.down_proj.weight_scale_inv"
    save_file(
        {name.format(*divmod(n, 512)): np.int32([[n]]) for n in range(65536)}, "m.safetensors"
    )
    tbctl("load", "m", "m.safetensors")
    arrays = {key: np.from_dlpack(each) for key, each in client.open_set("m").to_dict().items()}
    assert arrays[name.format(127, 511)].item() == len(arrays) - 1 == 65535
