"""Recordings that are damaged, hostile or another program's."""

import io
import random
import shutil
import struct
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import zstandard
from commands import finished
from mcap.data_stream import RecordBuilder
from mcap.records import Chunk, Header
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer
from snippets import snippets
from support import run

import tensorbroker as tb
from tensorbroker._commands.console import CommandError
from tensorbroker._commands.recording import Recording
from tensorbroker._commands.schema import SAMPLE_SCHEMA, SAMPLE_TYPE, Sample

pytestmark = pytest.mark.commands

OURS = {"tensorbroker.version": "1", "kind": "stream"}


def sample(claimed=4, data=b"abcd"):
    message = Sample(buffers=[data])
    message.layout.ParseFromString(tb.Layout(tb.TensorSpec([claimed], "uint8")).serialize())
    return message.SerializeToString()


def mcap_of(messages, metadata=OURS, foreign=False, **options):
    """Each message has a chunk of its own."""
    writer = Writer(file := io.BytesIO(), 1, **{"compression": CompressionType.NONE} | options)
    writer.start()
    if foreign:
        schema = writer.register_schema("sensor_msgs/msg/Image", "ros2msg", b"")
        writer.add_message(writer.register_channel("/image\x1b[2J", "cdr", schema), 0, b"x", 0)
    schema = writer.register_schema(SAMPLE_TYPE, "protobuf", SAMPLE_SCHEMA)
    channel = writer.register_channel("s", "protobuf", schema, metadata)
    for time, message in enumerate(messages):
        writer.add_message(channel, time, message, time)
    writer.finish()
    return file.getvalue()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "r.mcap"


def replay(path, contents):
    path.write_bytes(contents)
    result = finished("replay", path)
    assert "Traceback" not in result.stderr
    return result


def readable(path, contents):
    path.write_bytes(contents)
    try:
        recording = Recording([str(path)], ("",), 1 << 20)
    except CommandError:
        return []
    return [each.data for each in recording.between(recording.start_ns, float("inf"))]


def test_a_recording_of_version_1_replays(client):
    result = finished("replay", Path(__file__).parent / "data/version1.mcap", "--speed", 0)
    assert result.stdout == "camera: 3 frames, 0 dropped\n"
    assert np.asarray(client.open("weights")).tolist() == [1, 2, 3]


def test_the_page_decodes_it_as_written(path):
    shutil.copy(Path(__file__).parent / "data/version1.mcap", path.with_name("run.mcap"))
    code = snippets("python")["recording.the_format.1"].code
    lines = run([sys.executable, "-c", code], cwd=path.parent).splitlines()
    assert lines == ["weights [3] 24"] + ["camera [2, 4] 8"] * 3


def test_a_cut_at_any_byte_keeps_the_whole_chunks_before_it(path):
    messages = [sample(data=b"msg%d" % number) for number in range(3)]
    whole = mcap_of(messages)
    ends = [whole.index(each) + len(each) for each in messages]
    for size in [*range(0, len(whole), 61), *range(ends[0] - 2, ends[2] + 2)]:
        assert readable(path, whole[:size]) == messages[: sum(end <= size for end in ends)]
    # After a power cut, the end of a file can be zeros.
    assert readable(path, whole[: ends[1] - 2] + bytes(64 << 20)) == messages[:1]
    assert readable(path, whole[: ends[1]] + bytes(64 << 20)) == messages[:2]


@pytest.mark.parametrize("compression", list(CompressionType))
def test_random_damage_never_gives_a_wrong_frame(path, compression):
    messages = [sample(data=b"msg%d" % number) for number in range(3)]
    whole, chance = mcap_of(messages, compression=compression), random.Random(1)
    for _ in range(400):
        damaged = bytearray(whole[: chance.choice([len(whole), len(whole) - 9])])
        for _ in range(chance.randint(1, 4)):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 255, chance.randrange(256)])
        assert set(readable(path, damaged)) <= set(messages)


@pytest.mark.parametrize("end", [None, -20])
def test_a_damaged_chunk_is_left_out_and_the_rest_is_played(path, end):
    whole = mcap_of([sample(), sample(data=b"here"), sample()])
    result = replay(path, whole.replace(b"here", b"h3re")[:end])
    assert (result.returncode, result.stdout) == (1, "s: 2 frames, 0 dropped\n")
    assert "fails its checksum" in result.stderr


@pytest.mark.parametrize("stated", [10, 1 << 40])
def test_a_chunk_is_not_inflated_past_its_size(path, stated):
    Header("", "").write(records := RecordBuilder())
    Chunk("zstd", zstandard.compress(bytes(256 << 20)), 0, 0, 0, stated).write(records)
    tracemalloc.start()
    try:
        assert readable(path, MCAP0_MAGIC + records.end() + struct.pack("<BQ", 6, 1 << 29)) == []
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_another_programs_channel_is_refused_beside_ours(path):
    result = replay(path, mcap_of([sample()], foreign=True))
    assert (result.returncode, result.stdout) == (0, "s: 1 frames, 0 dropped\n")
    assert '"/image\\u001b[2J"' in result.stderr
    assert '"sensor_msgs/msg/Image" in "cdr"' in result.stderr


def test_a_file_with_no_chunks_replays(path):
    assert replay(path, mcap_of([sample()] * 2, use_chunking=False)).stdout.startswith("s: 2 ")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"#ROSBAG V2.0\n", "not an MCAP file"),
        (mcap_of([], foreign=True), "no stream or name"),
        (mcap_of([sample()], OURS | {"tensorbroker.version": "2"}), 'version is "2"'),
        (mcap_of([sample()], OURS | {"depth": "99999999"}), "its depth"),
        (mcap_of([sample(claimed=1 << 30)]), "and 4 came with it"),
        (mcap_of([sample(), sample(claimed=1 << 39)]), "--max-mib"),
        (mcap_of([sample(), b"\xff"]), "not a valid Sample"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_played_is_named(path, contents, cause):
    result = replay(path, contents)
    assert result.returncode == 1
    assert cause in result.stderr
