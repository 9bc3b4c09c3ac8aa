"""Forwarded frames, their crops and parts, and the story that stays with a frame."""

import multiprocessing
import os
import subprocess
import threading
import time

import numpy as np
import pytest
from snippets import snippets
from support import BUILD, PATIENCE, eventually, file_behind, python, stat, tbctl

import tensorbroker as tb
from tensorbroker import _waiting

RGB = tb.Layout.for_image("RGB", 320, 240)  # Over 64 KiB, so it is not copied.
NV12 = tb.Layout.for_image("NV12", 320, 240)
NUMBER = tb.TensorSpec([1], "int64")
CAT = tb.RegionOfInterest("cat", tb.Rectangle(10.5, -2, 30, 40.25), score=0.75, class_id=0)
DOG = tb.RegionOfInterest("dog", tb.Rectangle(100, 50, 20, 10))
SOURCES = [tb.FrameId(7, 8), tb.FrameId(9, 10)]
STORY = (1234, SOURCES, b"mine", (CAT,))


class Stream:
    """Both ends of one. Each call publishes a frame, and gives it as it is received."""

    def __init__(self, client, name, layout=None, **options):
        self.publisher = client.create_stream(name, layout, **options)
        self.subscriber = client.subscribe(name)

    def noise(self, regions=(), **story):
        loan = self.publisher.acquire()
        for buffer in loan.buffers():
            buffer[:] = os.urandom(len(buffer))
        loan.set_metadata(tb.FrameMetadata(regions))
        self.publisher.publish(loan, **story)
        return self.subscriber.receive(PATIENCE)

    def forward(self, frame, **options):
        self.publisher.forward(frame, **options)
        return self.subscriber.receive(PATIENCE)

    def copy(self, data, **options):
        self.publisher.publish_copy(data, **options)
        return self.subscriber.receive(PATIENCE)


@pytest.fixture
def camera(client):
    return Stream(client, "camera", RGB)


@pytest.fixture
def stage(client):
    return Stream(client, "stage")


@pytest.fixture
def frame(camera):
    return camera.noise([CAT], timestamp_ns=1234, source=SOURCES, user_data=b"mine")


def story_of(frame):
    return frame.timestamp_ns, frame.sources, frame.user_data, frame.metadata.regions


def planes_of(tensors):
    return [np.asarray(each).tolist() for each in tensors]


def test_a_frame_arrives_in_the_cameras_own_memory(camera, stage):
    forwarded = stage.forward(original := camera.noise())
    assert file_behind(np.asarray(forwarded)) == file_behind(np.asarray(original)) != 0
    assert np.array_equal(forwarded, original)
    assert (forwarded.layout, forwarded.readonly) == (RGB, True)
    assert (forwarded.stream_name, forwarded.sequence) == ("stage", 1)
    assert forwarded.sources == [original.id]


def test_a_forwarded_frame_keeps_its_story_but_for_what_is_given(stage, frame):
    assert story_of(stage.forward(frame)) == STORY
    dog = tb.FrameMetadata([DOG])
    assert story_of(stage.forward(frame, metadata=dog)) == (*STORY[:3], (CAT, DOG))
    changed = stage.forward(
        frame, metadata=dog, keep_metadata=False, timestamp_ns=0, source=frame.id, user_data=b""
    )
    assert story_of(changed) == (0, [frame.id], b"", (DOG,))


def test_a_view_is_forwarded(stage, frame):
    forwarded = stage.forward(frame[0][10:20, ::2, 1])
    assert np.array_equal(forwarded, np.asarray(frame)[10:20, ::2, 1])
    assert story_of(forwarded) == STORY


def test_tensors_come_beside_the_picture_and_replace_their_namesakes(client, stage, frame):
    detected = stage.forward(frame, tensors={"boxes": [[1, 2, 3, 4]], "scores": [0.5]})
    assert (detected.names[1:], detected.layout.image) == (["boxes", "scores"], RGB.image)
    assert np.array_equal(detected, frame)

    tracker = Stream(client, "tracker", tb.TensorSpec([2], "int32", "boxes"))
    loan = tracker.publisher.acquire()
    np.asarray(loan)[:] = 5, 6
    tracked = tracker.forward(detected, tensors=loan)
    assert tracked.names[1:] == ["scores", "boxes"]
    assert planes_of(tracked) == [*planes_of(frame), [0.5], [5, 6]]
    with pytest.raises(ValueError, match="closed"):
        np.asarray(loan)


def test_a_crop_is_a_picture_whose_regions_have_moved(client, stage):
    whole = Stream(client, "nv12", NV12).noise([DOG])
    luma, chroma = map(np.asarray, whole)
    crop = whole.crop((99, 41.5, 30, 20))  # It grows to even pixels.
    for each in crop, stage.forward(crop), crop.clone(), client.clone(crop):
        assert each.layout.image == ("NV12", 32, 22)
        assert planes_of(each) == [luma[40:62, 98:130].tolist(), chroma[20:31, 49:65].tolist()]
        assert each.metadata.regions[0].box == (2, 10, 20, 10)
    assert whole.crop(DOG).layout.image == ("NV12", 20, 10)
    with pytest.raises(ValueError, match="no pixel"):
        whole.crop((320, 0, 5, 5))
    with pytest.raises(tb.Error, match=r"Layout\.for_image"):
        client.clone({"luma": luma}).crop(DOG)


def test_a_list_becomes_parts(client, stage, frame):
    other = Stream(client, "nv12", NV12).noise()
    parts = [frame.crop(CAT), frame.crop(DOG), other]
    forwarded = stage.forward(parts, tensors={"count": [3]})
    assert [each.layout.image for each in forwarded.parts] == [
        ("RGB", 31, 39),
        ("RGB", 20, 10),
        ("NV12", 320, 240),
    ]
    assert [*map(planes_of, forwarded.parts)] == [*map(planes_of, parts)]
    assert np.asarray(forwarded["count"]).tolist() == [3]
    assert story_of(forwarded) == (1234, [*SOURCES, other.id], b"mine", (CAT,))
    assert forwarded.parts[1].metadata.regions[0].box == (-89.5, -52, 30, 40.25)
    assert forwarded.layout.parts[1] == (1, ("RGB", 20, 10), 100, 50)
    assert stage.forward([]).parts == frame.parts == []
    assert stage.forward(frame, tensors={}).layout == frame.layout


def test_tbctl_saves_one_part_and_no_more(client, stage, tmp_path):
    crop = Stream(client, "nv12", NV12).noise().crop(DOG)
    stage.forward([crop, crop])
    get = ["get", "--stream", "stage", tmp_path / "part.raw"]
    refused = subprocess.run([BUILD / "bin/tbctl", *get], capture_output=True, text=True)
    assert "choose one with --part" in refused.stderr
    tbctl(*get, "--part", "1")
    assert (tmp_path / "part.raw").read_bytes() == bytes(crop.clone().buffers()[0])


def test_the_stage_in_the_docs_works_as_written(client, camera):
    code = snippets("python")["python.forwarding.1"].code
    names = {"np": np, "client": client, "detect": lambda _: [DOG], **vars(tb)}
    stage = threading.Thread(target=exec, args=(code, names))
    stage.start()
    crops = client.subscribe("crops", wait=PATIENCE)
    camera.publisher.wait_for_subscribers(2, PATIENCE)
    frame = camera.noise()
    assert planes_of(crops.receive(PATIENCE).parts[0]) == planes_of(frame.crop(DOG))
    camera.publisher.end()
    stage.join()


def test_what_cannot_be_forwarded_is_named(client, stage, frame):
    forward = stage.publisher.forward
    with pytest.raises(TypeError, match="a Frame, a view of one"):
        forward(np.asarray(frame))
    with pytest.raises(tb.Error, match="frame"):
        forward(client.clone([1]))
    with pytest.raises(ValueError, match="copy it into a loan"):
        forward(client.clone(frame))
    with pytest.raises(ValueError, match="257 parts"):
        forward([frame] * 257)
    with pytest.raises(TypeError, match="source"):
        forward(frame, source="camera")
    with pytest.raises(ValueError, match="finite"):
        forward(frame, metadata=tb.FrameMetadata([DOG._replace(score=float("nan"))]))
    assert len(stage.forward([frame] * 256).parts) == 256


def test_a_frame_outlasts_the_stage_that_forwarded_it(client, start, camera):
    middle = start(
        python("""
            stage = tb.connect().create_stream("stage")
            for frame in tb.connect().subscribe("camera"):
                stage.forward(frame)
        """)
    )
    results = client.subscribe("stage", wait=PATIENCE)
    camera.publisher.wait_for_subscribers(2, PATIENCE)
    wanted = np.array(camera.noise())
    held = results.receive(PATIENCE)
    middle.kill()
    middle.wait()
    for _ in range(50):
        camera.noise()
    assert np.array_equal(held, wanted)
    for each in held, results, camera.subscriber, camera.publisher:
        each.close()
    eventually(lambda: stat("bytes") == 0)


def test_a_timestamp_is_given_or_inherited_or_the_present(client, camera):
    results = Stream(client, "results", NUMBER)
    left, right = camera.noise(timestamp_ns=5), camera.noise(timestamp_ns=6)
    fused = results.copy([1], source=[right, left, right.id])
    assert (fused.timestamp_ns, fused.source, fused.sources) == (6, right.id, [right.id, left.id])
    left.close()
    assert results.noise(source=left).timestamp_ns == 5
    assert results.noise(source=left, timestamp_ns=0).timestamp_ns == 0
    before = time.monotonic_ns()
    assert before <= results.noise(source=left.id).timestamp_ns <= time.monotonic_ns()


def test_a_frame_has_64_sources_at_most(client):
    results = Stream(client, "results", NUMBER)
    ids = [tb.FrameId(1, number + 1) for number in range(65)]
    assert results.noise(source=ids[:64]).sources == ids[:64]
    with pytest.raises(ValueError, match="64"):
        results.noise(source=ids)


def test_the_story_stays_with_a_copy_a_name_and_a_ticket(client, stage, frame):
    frame.bind("bound")
    client.put("put", frame)
    kept = [frame.clone(), client.clone(frame), client.redeem_set(frame.share())]
    kept += [client.open_set("bound"), client.open_set("put")]
    assert [each.id for each in kept] == [frame.id] * 5
    for each in *kept, stage.copy(frame), Stream(client, "typed", RGB).copy(frame):
        assert (story_of(each), each.layout.image) == (STORY, RGB.image)
        assert np.array_equal(each, frame)


def test_a_copy_of_a_picture_keeps_the_tensors_beside_it(client, stage, frame):
    detected = stage.forward(frame, tensors={"scores": [0.5]})
    client.put("put", detected)
    detected.bind("bound")
    copies = Stream(client, "copies").copy(detected), detected.clone()
    for each in *copies, client.open_set("put"), client.open_set("bound"):
        assert (story_of(each), each.layout.image) == (STORY, RGB.image)
        assert planes_of(each) == planes_of(detected)


def test_a_copy_of_parts_has_parts(client, stage, frame):
    crops = stage.forward([frame.crop(CAT), frame.crop(DOG)])
    for each in Stream(client, "copies").copy(crops), crops.clone(), client.clone(crops):
        assert [*map(planes_of, each.parts)] == [*map(planes_of, crops.parts)]
        assert [part.metadata for part in each.parts] == [part.metadata for part in crops.parts]


def test_a_copy_of_a_bound_crop_or_view_has_only_its_own_bytes(client, frame):
    for view in frame.crop(DOG), frame[0][50:60, 100:120]:
        view.bind("view")
        copy = client.open_set("view").clone()
        assert (copy.layout.nbytes, copy.id) == (600, frame.id)
        assert np.array_equal(copy, view)


def tell_the_story(frames, stories):
    frame = frames.get(timeout=PATIENCE)
    stories.put((story_of(frame), planes_of(frame)))


def test_the_story_goes_through_a_queue(stage, frame):
    context = multiprocessing.get_context("spawn")
    frames, stories = context.Queue(), context.Queue()
    worker = context.Process(target=tell_the_story, args=(frames, stories))
    worker.start()
    frames.put(stage.forward(frame, tensors={"scores": [0.5]}))
    assert stories.get(timeout=PATIENCE) == (STORY, [*planes_of(frame), [0.5]])
    worker.join()


def test_a_join_logs_why_nothing_matches(client, caplog, monkeypatch):
    monkeypatch.setattr(_waiting, "FIRST_WARNING_SECONDS", 0.05)
    early, late = Stream(client, "early", NUMBER), Stream(client, "late", NUMBER)
    join = tb.TimeJoin([client.subscribe("early"), client.subscribe("late")], tolerance=0.001)
    early.noise(timestamp_ns=10**9)
    late.noise(timestamp_ns=4 * 10**9)

    def match_once_it_has_warned():
        eventually(lambda: caplog.text)
        early.noise(timestamp_ns=4 * 10**9)

    (helper := threading.Thread(target=match_once_it_has_warned)).start()
    assert [each.timestamp_ns for each in join.receive(PATIENCE)] == [4 * 10**9] * 2
    helper.join()
    (warning,) = caplog.messages
    assert 'stream "early" is 3s before that of stream "late"' in warning
