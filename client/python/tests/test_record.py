"""tbctl record and replay."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from commands import Command, Detector, finished
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from support import EXAMPLES, PATIENCE, eventually, run, stat, tbctl

import tensorbroker as tb

pytestmark = pytest.mark.commands

NUMBER = tb.TensorSpec([1], "int64")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def record(start):
    return lambda *args: Command(start, "record", *args, "-o", "r.mcap").says("recording")


def decoded(path="r.mcap"):
    """By the official reader, which knows nothing of this project."""
    with open(path, "rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        return [
            (each.channel.topic, each.decoded_message) for each in reader.iter_decoded_messages()
        ]


def delivered():
    streams = json.loads(tbctl("streams", "--json"))["streams"]
    return sum(int(each["delivered"]) for stream in streams for each in stream["subscribers"])


def numbers(path="r.mcap"):
    return [int.from_bytes(sample.buffers[0][:8], "little") for _, sample in decoded(path)]


def replayed(start, client, *args, prefix=""):
    """Each frame, in its own memory, in the order of each stream."""
    replay = Command(start, "replay", *args, "--allow-lossless", "--subscribers", 1, "--speed", 0)
    frames = []
    with client.subscribe_all(prefix, delivery="lossless") as subscriber:
        while True:
            over = replay.process.poll() is not None
            try:
                with subscriber.receive(0.1) as frame:
                    frames.append((frame, frame.layout, b"".join(frame.buffers())))
            except TimeoutError:
                if over:
                    replay.summary()
                    return frames


def record_numbers(client, record, count, *flags, pause=0.0):
    publisher = client.create_stream("n", NUMBER, allow_lossless=True)
    recorder = record("n", "--lossless", *flags)
    for number in range(count):
        publisher.publish_copy([number], timeout=PATIENCE)
        time.sleep(pause)
    summary = recorder.stop()
    publisher.close()
    eventually(lambda: stat("streams") == 0)
    return summary


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_all_of_a_frame_comes_back(client, start, record, compression):
    recorder = record("in/", "in/cam", "--compression", compression)
    picture = tb.Layout.for_image("NV12", 64, 48, buffer_per_plane=True)
    seen = tb.FrameMetadata(
        (tb.RegionOfInterest("cat é", tb.Rectangle(1, 2, 3, 4), 5, -6, ("a", "b")),),
        tb.Rectangle(0, 0, 0, 0),
        (tb.ReferenceTimestamp("ntp", 7), tb.ReferenceTimestamp("ptp", 8, 0)),
    )
    camera = client.create_stream('in/cam "*é', picture, metadata_bytes=999)
    boxes = client.create_stream("in/boxes", tb.TensorSpec([1, 4], "float32"))
    elsewhere = client.create_stream("out", NUMBER)
    for publisher in camera, boxes:
        publisher.wait_for_subscribers(1, PATIENCE)
    for count in range(4):
        loan = camera.acquire()
        loan.buffers()[0][0], loan.buffers()[1][-1] = count, 9
        loan.set_metadata(seen)
        sequence = camera.publish(loan, timestamp_ns=5000 + count, user_data=b"\0\xff")
        eventually(lambda: delivered() >= 1)  # Order is kept among streams that it has joined.
        source = tb.FrameId(camera.stream_id, sequence)
        boxes.publish_copy(np.ones((count * 700, 4), "float32"), timestamp_ns=7, source=source)
        eventually(lambda: delivered() >= 2)
        elsewhere.publish_copy([count])
    assert recorder.stop()["streams"] == {
        name: {"frames": 4, "dropped": 0} for name in ("in/boxes", 'in/cam "*é')
    }
    assert [topic[3:6] for topic, _ in decoded()] == ["cam", "box"] * 4
    assert decoded()[0][1].layout.image.width == 64

    frames = replayed(start, client, "r.mcap", "--prefix", "again/", prefix="again/")
    pictures = [each for each in frames if each[1] == picture]
    results = [each for each in frames if each[1] != picture]
    assert [(data[0], data[-1]) for _, _, data in pictures] == [(n, 9) for n in range(4)]
    assert [layout.tensors[0].shape for _, layout, _ in results] == [(n * 700, 4) for n in range(4)]
    for count, ((frame, *_), (result, *_)) in enumerate(zip(pictures, results, strict=True)):
        assert (frame.stream_name, frame.user_data) == ('again/in/cam "*é', b"\0\xff")
        assert (frame.metadata, result.source) == (seen, frame.id)
        assert frame.timestamp_ns - result.timestamp_ns == 4993 + count


def test_forwarded_frames_and_their_crops_come_back(client, record):
    detector, recorder = Detector(client), record("s/")
    detector.detect()
    eventually(lambda: delivered() >= 3)
    recorder.stop()
    found, crops = (client.subscribe(f"s/{name}") for name in ("found", "crops"))
    detector.found.close()
    detector.crops.close()
    assert finished("replay", "r.mcap", "--subscribers", 1).returncode == 0
    detector.check(found.receive(0), crops.receive(0))


def test_several_sources_come_back(client, start, record):
    numbers, recorder = client.create_stream("n", NUMBER), record("n")
    numbers.wait_for_subscribers(1, PATIENCE)
    ids = [tb.FrameId(numbers.stream_id, numbers.publish_copy([n])) for n in range(2)]
    numbers.publish_copy([2], source=[ids[1], tb.FrameId(1, 1), ids[0]])
    recorder.stop()
    first, second, fused = replayed(start, client, "r.mcap", "--prefix", "a/", prefix="a/")
    assert fused[0].sources == [second[0].id, first[0].id]  # The other was not recorded.


def test_the_robot_fuses_the_same_from_its_recording(start, record):
    recorder = record("")
    fusion = [sys.executable, EXAMPLES / "python/fusion.py"]
    live = run(fusion)
    assert recorder.stop()["dropped"] == 0
    for speed in 1, 0:
        eventually(lambda: stat("streams") == 0)
        replay = Command(start, "replay", "r.mcap", "--subscribers", 1, "--speed", speed)
        assert run([*fusion, "--no-sensors"]) == live
        assert replay.summary()["streams"]["imu"]["frames"] == 1001


def test_names_are_followed_and_a_view_leaves_its_buffer_behind(client, record):
    client.put("m/weights", {"w": np.arange(3)})
    client.put("m/brief", [1])
    client.clone(np.arange(1000))[5:9:2].bind("m/view")
    recorder = record("m/")
    client.unbind("m/brief")
    client.put("m/weights", {"w": np.arange(4)})
    assert recorder.stop()["names"] == 4
    assert len(dict(decoded())["m/view"].buffers[0]) == 16
    assert finished("replay", "r.mcap", "--prefix", "2").returncode == 0
    assert client.list_names("2") == ["2m/view", "2m/weights"]
    assert np.asarray(client.open("2m/view")).tolist() == [5, 7]
    assert np.asarray(client.open_set("2m/weights")["w"]).tolist() == [0, 1, 2, 3]


def test_a_stopped_recorder_stalls_nobody_and_counts_each_drop(client, record):
    publisher = client.create_stream("n", NUMBER, allow_lossless=True)
    recorder = record("n")
    recorder.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, recorder.process.pid, os.WSTOPPED)
    for number in range(100):
        publisher.publish_copy([number], timeout=0)
    recorder.process.send_signal(signal.SIGCONT)
    summary = recorder.stop()
    assert numbers() == list(range(summary["dropped"], 100))
    assert summary["dropped"] >= 94


def test_a_stuck_disk_drops_frames_and_counts_them(client, record):
    os.mkfifo("r.mcap")
    reading = os.open("r.mcap", os.O_RDONLY | os.O_NONBLOCK)
    publisher = client.create_stream("n", tb.TensorSpec([1 << 20], "uint8"), depth=100)
    recorder = record("n", "--buffer-mib", 4)
    for _ in range(100):
        publisher.publish(publisher.acquire())
    eventually(lambda: '"pending":"0"' in finished("streams", "--json").stdout)
    os.set_blocking(reading, True)
    with open("copy.mcap", "wb") as copy, subprocess.Popen("cat", stdin=reading, stdout=copy):
        summary = recorder.stop()
    os.close(reading)
    assert 100 - len(decoded("copy.mcap")) == summary["dropped"] > 50


def test_lossless_loses_nothing_and_still_takes_streams_that_forbid_it(client, record):
    other = client.create_stream("n2", NUMBER)
    publisher = client.create_stream("n", NUMBER, depth=2, allow_lossless=True)
    recorder = record("n", "--lossless").says("allows no lossless subscriber")
    other.wait_for_subscribers(1, PATIENCE)
    other.publish_copy([-1])
    for number in range(3000):
        publisher.publish_copy([number], timeout=PATIENCE)
    assert recorder.stop()["dropped"] == 0
    assert sorted(numbers()) == [*range(3000), 2**64 - 1]


@pytest.mark.parametrize("flags", [["--split-seconds", 0.05], ["--split-mib", 1]])
def test_split_files_replay_together_or_alone(client, start, record, flags):
    client.put("n/name", [7])
    publisher = client.create_stream("n", tb.TensorSpec([1 << 17], "int64"), allow_lossless=True)
    recorder = record("n", "--lossless", *flags)
    for number in range(8):
        publisher.publish_copy(np.full(1 << 17, number), timeout=PATIENCE)
        time.sleep(0.02)
    files = recorder.stop()["files"]
    assert files[:2] == ["r-0001.mcap", "r-0002.mcap"]
    assert all(decoded(file)[0][0] == "n/name" for file in files)
    frames = replayed(start, client, *reversed(files), "--prefix", "2", prefix="2")
    assert [data[0] for _, _, data in frames] == list(range(8))


def test_last_saves_the_recent_past_on_a_signal(client, record):
    client.put("n/name", [7])
    publisher = client.create_stream("n", tb.TensorSpec([50_000], "int64"), allow_lossless=True)
    recorder = record("n", "--last", 1000, "--buffer-mib", 1, "--lossless")
    for number in range(5):
        publisher.publish_copy(np.full(50_000, number))
    recorder.says("less than --last asks")
    assert not os.listdir()
    recorder.process.send_signal(signal.SIGUSR1)
    recorder.says("saved")
    publisher.publish_copy(np.full(50_000, 5))
    assert [numbers(file) for file in recorder.stop()["files"]] == [[7, 3, 4], [7, 4, 5]]


def test_last_forgets_what_is_older(client, record):
    publisher = client.create_stream("n", NUMBER)
    recorder = record("n", "--last", 0.01)
    publisher.publish_copy([1])
    eventually(lambda: '"delivered":"1"' in finished("streams", "--json").stdout)
    time.sleep(0.5)
    assert numbers(*recorder.stop()["files"]) == []


def test_a_range_a_loop_and_the_pace(client, start, record):
    record_numbers(client, record, 6, pause=0.05)
    with open("r.mcap", "rb") as file:
        times = [message.log_time / 1e9 for *_, message in make_reader(file).iter_messages()]
    first, last = ((times[n] + times[n + 1]) / 2 - times[0] for n in (1, 4))
    flags = ["--start", first, "--end", last, "--loop", "--allow-lossless", "--subscribers", 1]
    replay = Command(start, "replay", "r.mcap", *flags, "--speed", 0.5)
    began = time.monotonic()
    with client.subscribe("n", delivery="lossless", max_held=9, wait=PATIENCE) as subscriber:
        frames = [subscriber.receive(PATIENCE) for _ in range(7)]
        assert time.monotonic() - began > 4 * (times[4] - times[2])
        replay.stop()
    assert [np.asarray(frame)[0] for frame in frames] == [2, 3, 4, 2, 3, 4, 2]
    stamps = [frame.timestamp_ns for frame in frames]
    assert stamps == sorted(set(stamps))
    assert (
        "no frame in that time"
        in finished("replay", "r.mcap", "--start", 999, "--prefix", "2").stderr
    )


def test_a_stream_that_comes_back_with_metadata_replays_whole(client, record):
    recorder = record("n")
    for room in 0, 99:
        with client.create_stream("n", NUMBER, metadata_bytes=room) as publisher:
            publisher.wait_for_subscribers(1, PATIENCE)
            loan = publisher.acquire()
            if room:
                loan.set_metadata(tb.FrameMetadata(crop=tb.Rectangle(1, 2, 3, 4)))
            publisher.publish(loan)
            eventually(lambda: '"delivered":"1"' in finished("streams", "--json").stdout)
        eventually(lambda: stat("streams") == 0)
    recorder.stop()
    assert finished("replay", "r.mcap", "--speed", 0).stdout == "n: 2 frames, 0 dropped\n"


def test_a_killed_recorder_leaves_its_whole_chunks(client, start, record):
    publisher = client.create_stream("n", NUMBER)
    recorder = record("n")
    publisher.publish_copy([41])
    eventually(lambda: b")\0\0\0\0\0\0\0" in Path("r.mcap").read_bytes())
    recorder.process.kill()
    result = finished("replay", "r.mcap", "--prefix", "2")
    assert (result.returncode, result.stdout) == (0, "n: 1 frames, 0 dropped\n")
    assert "was cut off" in result.stderr


def test_a_full_disk_ends_the_recording_and_says_so(client, start):
    publisher = client.create_stream("n", tb.TensorSpec([3 << 20], "uint8"), allow_lossless=True)
    limited = ["prlimit", f"--fsize={8 << 20}"]
    recorder = Command(start, "record", "n", "-o", "r.mcap", "--lossless", under=limited)
    recorder.says("recording")
    for _ in range(4):
        publisher.publish(publisher.acquire(), timeout=PATIENCE)
    recorder.says("cannot write")
    assert recorder.process.wait(PATIENCE) == 1
    assert finished("replay", "r.mcap", "--prefix", "2").stdout == "n: 2 frames, 0 dropped\n"


def test_a_file_is_never_replaced_unasked():
    with open("r.mcap", "w") as file:
        file.write("precious")
    assert "--force" in finished("record", "", "-o", "r.mcap").stderr
    assert os.path.getsize("r.mcap") == 8
    assert finished("record", "", "-o", "r.mcap", "--force", "--duration", 0.01).returncode == 0
    assert "no stream or name" in finished("replay", "r.mcap").stderr


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (["record", "a"], 2, "-o"),
        (["record", "a\n", "-o", "r"], 2, "control character"),
        (["record", "a", "-o", "no/r"], 1, "folder"),
        (["record", "a", "-o", "r", "--last", "nan"], 2, "not a number"),
        (["replay", "r"], 1, "does not exist"),
        (["replay", "r", "--readers", "@nobody-at-all"], 2, "no group"),
        (["bridge", "--listen", "tcp/127.0.0.1:0"], 2, "name what to share"),
        (["bridge", "--export", "a"], 2, "say where"),
        (["bridge", "--export", "a", "--listen", "7447"], 2, "not an endpoint"),
        (["bridge", "--export", "a", "--connect", "tcp/127.0.0.1"], 2, "not an endpoint"),
        (["bridge", "--export", "a", "--config", "no.json5"], 1, "no.json5"),
    ],
)
def test_a_mistake_names_its_cause(args, status, cause):
    result = finished(*args)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1)
    assert cause in result.stderr


def test_tbctl_says_how_to_install_what_is_missing(tmp_path):
    result = finished("replay", "r", env={"TENSORBROKER_PYTHON": "/no/python"})
    assert "pip install '.[record]'" in result.stderr
    (tmp_path / "zenoh.py").write_text("raise ImportError(name='zenoh')")
    path = {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    env = os.environ | path | {"TENSORBROKER_PYTHON": sys.executable}
    result = finished("bridge", "--export", "a", "--listen", "tcp/127.0.0.1:0", env=env)
    assert "pip install 'tensorbroker[bridge]'" in result.stderr
