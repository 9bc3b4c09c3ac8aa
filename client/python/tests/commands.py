"""tbctl's long-running commands, for the tests of record, replay, bridge and metrics."""

import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
from support import BUILD, PATIENCE, eventually

import tensorbroker as tb

TBCTL = BUILD / "bin/tbctl"


def environment():
    return os.environ | {"TENSORBROKER_PYTHON": sys.executable}


def finished(*args, **options):
    command, options = [TBCTL, *map(str, args)], {"env": environment()} | options
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


class Command:
    """It runs with --json. `log` is what it has written to standard error so far."""

    def __init__(self, start, *args, under=()):
        command = [*under, TBCTL, "--json", *map(str, args)]
        self.process = start(command, stderr=subprocess.PIPE, env=environment())
        self.log = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with open(os.dup(self.process.stderr.fileno())) as lines:
            for line in lines:
                self.log += line
                print(line, end="", file=sys.stderr)

    def says(self, text, times=1):
        eventually(lambda: self.log.count(text) >= times or not self._reader.is_alive())
        assert self.log.count(text) >= times
        return self

    def summary(self):
        assert self.process.wait(PATIENCE) == 0
        self._reader.join()
        assert "Traceback" not in self.log
        return json.loads(self.process.stdout.read())

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.summary()


class Detector:
    """Forwards the crops of a camera's frames on "s/crops", and each whole frame on "s/found"."""

    PIXELS = np.random.default_rng(1).integers(256, size=(240, 320, 3), dtype=np.uint8)
    REGIONS = (
        tb.RegionOfInterest("cat", tb.Rectangle(-1.5, 2.25, 11.5, 7.75), score=0.75, class_id=0),
        tb.RegionOfInterest("dog", tb.Rectangle(100, 50, 20, 10), score=0.0, class_id=-3),
    )

    def __init__(self, client):
        self.camera = client.create_stream("camera", tb.Layout.for_image("RGB", 320, 240))
        self.frames = client.subscribe("camera")
        self.found, self.crops = client.create_stream("s/found"), client.create_stream("s/crops")

    def detect(self):
        for publisher in self.found, self.crops:
            publisher.wait_for_subscribers(1, PATIENCE)
        self.camera.publish_copy(self.PIXELS)
        with self.frames.receive(PATIENCE) as frame:
            metadata = tb.FrameMetadata(self.REGIONS)
            self.found.forward(frame, tensors={"count": [2]}, metadata=metadata)
            self.crops.forward([frame.crop(each) for each in self.REGIONS], metadata=metadata)

    def check(self, found, crops):
        assert found.metadata.regions == crops.metadata.regions == self.REGIONS
        assert np.array_equal(found, self.PIXELS) and np.asarray(found["count"]).tolist() == [2]
        cat, dog = crops.parts
        assert np.array_equal(cat, self.PIXELS[2:10, :10])
        assert np.array_equal(dog, self.PIXELS[50:60, 100:120])
        assert dog.layout.image == ("RGB", 20, 10)
        assert dog.metadata.regions[1].box == (0, 0, 20, 10)
        assert crops.layout.nbytes < 4096  # The rest of the picture stays behind.
