"""The four processes of client/examples/pipeline, with a real model."""

import importlib
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, EXAMPLES, PATIENCE, eventually, stat

pytestmark = pytest.mark.models

CHELSEA = EXAMPLES / "data/chelsea.png"
CATS = range(281, 286)  # ImageNet's five kinds of domestic cat.


def load(path):
    return np.asarray(importlib.import_module("PIL.Image").open(path).convert("RGB"))


def in_one_process(pixels):
    """The original model under torch, after the same preprocessing in NumPy."""
    timm, torch = map(importlib.import_module, ["timm", "torch"])
    side = min(pixels.shape[:2])
    top, left = ((extent - side) // 2 for extent in pixels.shape[:2])
    square = pixels[top : top + side, left : left + side] / 255
    edges = np.arange(225) * side // 224
    sums = np.add.reduceat(np.add.reduceat(square, edges[:-1], 0), edges[:-1], 1)
    scaled = sums / np.outer(np.diff(edges), np.diff(edges))[..., None]
    normal = (scaled - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    return model(torch.tensor(normal).float().permute(2, 0, 1)[None]).detach().numpy()


class Pipeline:
    def __init__(self, start, picture, source):
        self.start, self.picture = start, picture
        self.model = Path(os.environ["TENSORBROKER_MODEL"])
        self.labels = self.model / "labels.txt"
        steps = [f'{source} location="{CHELSEA}"', "decodebin", "videoconvert"]
        steps += ["video/x-raw,format=RGB"]
        steps += ["tensorbrokersink stream=camera wait-for-subscribers=1 allow-copy=false"]
        plugin = {"GST_PLUGIN_PATH": str(BUILD / "lib/gstreamer-1.0")}
        launch = ["sh", "-c", "exec gst-launch-1.0 -q -e " + " ! ".join(steps)]
        self.camera = start(launch, env=os.environ | plugin)
        self.preprocess = start([BUILD / "bin/pipeline_preprocess"])
        self.start_inference()
        script = EXAMPLES / "pipeline/draw.py"
        self.draw = start([sys.executable, script, picture, "--labels", self.labels])

    def start_inference(self):
        self.infer = self.start([BUILD / "bin/pipeline_infer", self.model / "model.onnx"])

    def await_a_cat(self):
        """Gives the number of the camera's frame."""
        number, label = self.draw.stdout.readline().removeprefix("frame ").split(": ")
        assert self.labels.read_text().splitlines().index(label.rsplit(" (")[0]) in CATS
        return int(number)

    def finish(self):
        stages = self.camera, self.preprocess, self.infer, self.draw
        assert [stage.wait(PATIENCE) for stage in stages] == [0] * 4
        saved, original = load(self.picture), load(CHELSEA)
        assert np.array_equal(saved[40:], original[40:])
        assert saved[:30].min() == 0 and saved[:30].max() == 255  # White text on a black band.
        eventually(lambda: stat("bytes") == 0)


def test_one_picture_gets_all_the_way_through(start, tmp_path):
    pipeline = Pipeline(start, tmp_path / "result.png", "filesrc")
    assert pipeline.await_a_cat() == 1
    pipeline.finish()


def test_outputs_equal_one_process_before_and_after_a_crash(client, start, tmp_path):
    wanted = in_one_process(load(CHELSEA))
    endless_video = "multifilesrc caps=image/png,framerate=5/1"
    pipeline = Pipeline(start, tmp_path / "result.png", endless_video)

    def check_next_outputs():
        with client.subscribe("outputs") as outputs, next(outputs) as frame:
            np.testing.assert_allclose(np.asarray(frame["logits"]), wanted, atol=1e-3)
            assert np.array_equal(frame, load(CHELSEA))
            return frame.source.sequence

    pipeline.await_a_cat()
    before = check_next_outputs()
    pipeline.infer.kill()
    pipeline.infer.wait()
    with client.subscribe("outputs") as outputs, pytest.raises(ConnectionError):
        while True:
            outputs.receive(PATIENCE)
    pipeline.start_inference()
    after = check_next_outputs()
    assert after > before
    eventually(lambda: pipeline.await_a_cat() >= after)
    pipeline.camera.send_signal(signal.SIGINT)
    pipeline.finish()
