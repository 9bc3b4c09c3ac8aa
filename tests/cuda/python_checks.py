"""The Python package on a GPU, or on the stand-in. It is unittest, which every machine has."""

import contextlib
import ctypes
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

import bench
import numpy as np
import run
from driver import Gpu

import tensorbroker as tb

try:
    import torch
except ImportError:
    torch = None

PATIENCE = 60
CUDA = 2
WORDS = tb.TensorSpec([512], "int64")
TBCTL = Path(tb.__file__).parent / "bin/tbctl"
GPU = Gpu()


def place_in(capsule):
    """The pointer and the device of a DLManagedTensor."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    start = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    device = (ctypes.c_int32 * 2).from_address(start + 8)
    return ctypes.c_uint64.from_address(start).value, tuple(device)


def values(tensor):
    return np.asarray(tensor.clone()).tolist()


class Foreign:
    """Another library's CUDA tensor."""

    def __init__(self, tensor):
        self._view, self.streams = tensor.as_cuda(), []
        self.__dlpack_device__ = self._view.__dlpack_device__

    def __dlpack__(self, **options):
        self.streams.append(options["stream"])
        return self._view.__dlpack__(**options)


class Checks(unittest.TestCase):
    def setUp(self):
        self.addCleanup(tb.local_daemon().close)
        self.addCleanup(GPU.words.fill, 1)
        self.client = tb.connect(timeout=PATIENCE)

    def frames_held(self):
        streams = json.loads(subprocess.check_output([TBCTL, "streams", "--json"]))["streams"]
        return len(streams[0]["subscribers"][0]["held"])

    def eventually(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)


class DriverChecks(Checks):
    def test_arrays_are_copied_in_and_out_and_never_mapped(self):
        data = {"a": np.arange(6, dtype=">i2").reshape(2, 3).T, "b": 2.5, "c": np.zeros(0)}
        self.client.put("m", data, memory="cuda")
        opened = self.client.open_set("m")
        self.assertEqual([values(each) for each in opened], [[[0, 3], [1, 4], [2, 5]], 2.5, []])
        with self.assertRaisesRegex(tb.Error, r"clone\(\) it to the host"):
            np.asarray(opened["a"])

    def test_dlpack_gives_the_memory_itself(self):
        for memory in "cuda", "shm":
            tensor = self.client.create_tensor([4], "int64", memory=memory)
            exported = tensor[1:] if memory == "cuda" else tensor[1:].as_cuda()
            pointer, device = place_in(capsule := exported.__dlpack__(stream=GPU.stream))
            self.assertEqual((device, exported.__dlpack_device__()), ((CUDA, 0), (CUDA, 0)))
            GPU.launch("fill", pointer, 2, 7, 0)
            GPU.finish()
            self.assertEqual(values(tensor), [0, 7, 7, 0])
            del capsule

    def test_a_frame_is_held_until_its_consumers_stream_has_passed(self):
        publisher = self.client.create_stream("s", WORDS, memory="cuda")
        subscriber = self.client.subscribe("s")
        publisher.publish_copy(np.full(512, 2))
        with subscriber.receive(PATIENCE) as frame:
            capsule = frame.__dlpack__(stream=GPU.stream)
        GPU.words[0] = 0
        GPU.launch("sum", place_in(capsule)[0], 512, GPU.gate + 8, GPU.gate)
        del capsule
        self.assertEqual(self.frames_held(), 1)
        GPU.words[0] = 1
        self.eventually(lambda: self.frames_held() == 0)
        self.assertEqual(GPU.words[1], 1024)

    def test_each_way_to_publish_waits_for_the_kernel(self):
        publisher = self.client.create_stream("s", WORDS, memory="cuda")
        subscriber = self.client.subscribe("s")
        for value in 1, 2:
            loan = publisher.acquire()
            pointer = loan.as_cuda().pointer
            if value == 1:
                GPU.words[0] = 0
                GPU.launch("fill", pointer, 512, value, GPU.gate)
                publisher.publish_after(loan, GPU.stream, user_data=b"u")
                self.assertRaises(TimeoutError, subscriber.receive, 0.05)
                GPU.words[0] = 1
            else:
                self.hold_the_stream(pointer, value)
                publisher.publish(loan)
                self.assertEqual(GPU.words[0], 1)
            self.assertEqual(set(values(subscriber.receive(PATIENCE))), {value})

    def hold_the_stream(self, pointer, value, seconds=0.05):
        """Starts a kernel that fills 512 words after that long."""
        GPU.words[0] = 0
        GPU.launch("fill", pointer, 512, value, GPU.gate)
        threading.Timer(seconds, GPU.words.fill, [1]).start()

    def test_a_reader_that_runs_ahead_of_its_gpu_waits_for_it(self):
        publisher = self.client.create_stream("s", WORDS, memory="cuda")
        subscriber = self.client.subscribe("s")
        for value in range(3):
            publisher.publish_copy(np.full(512, value))
        GPU.words[0] = 0
        GPU.launch("sum", GPU.gate, 1, GPU.gate + 8, GPU.gate)
        for _ in range(2):
            subscriber.receive(PATIENCE).release_after(GPU.stream)
        self.assertRaises(TimeoutError, subscriber.receive, 0.05)
        GPU.words[0] = 1
        self.assertEqual(subscriber.receive(PATIENCE).sequence, 3)

    def test_nothing_overtakes_or_loses_a_frame_that_waits_for_its_kernel(self):
        publisher = self.client.create_stream("s", WORDS)
        subscriber = self.client.subscribe("s")
        for finish in lambda: publisher.publish_copy(np.full(512, 2)), publisher.close:
            loan = publisher.acquire()
            self.hold_the_stream(loan.as_cuda().pointer, 1)
            publisher.publish_after(loan, GPU.stream)
            finish()
        self.assertEqual([values(subscriber.receive(0))[0] for _ in range(3)], [1, 2, 1])
        self.client.create_stream("s", WORDS, wait=PATIENCE)

    def test_a_request_and_its_reply_wait_for_their_kernels(self):
        server = self.client.serve("f", memory="cuda")
        caller = self.client.create_caller("f", memory="cuda")
        loan = caller.acquire(WORDS, PATIENCE)
        self.hold_the_stream(loan.as_cuda().pointer, 3)
        pending = caller.send(loan, timeout=PATIENCE)
        self.assertEqual(GPU.words[0], 1)
        request = server.receive(PATIENCE)
        loan = request.acquire(WORDS)
        self.hold_the_stream(loan.as_cuda().pointer, 4)
        request.reply(loan)
        self.assertEqual(GPU.words[0], 1)
        self.assertEqual(set(values(pending.get())), {4})

    def test_a_release_does_not_break_the_capture_of_a_graph(self):
        publisher = self.client.create_stream("s", WORDS, memory="cuda")
        subscriber = self.client.subscribe("s")
        for value in range(2):
            publisher.publish_copy(np.full(512, value))
        elsewhere, captured = [subscriber.receive(PATIENCE).as_cuda() for _ in range(2)]
        elsewhere, captured = elsewhere.__dlpack__(stream=1), captured.__dlpack__(stream=GPU.stream)
        GPU.call("cuStreamBeginCapture_v2", ctypes.c_void_p(GPU.stream), 0)
        del elsewhere, captured
        self.eventually(lambda: self.frames_held() == 1)
        GPU.call("cuStreamEndCapture", ctypes.c_void_p(GPU.stream), ctypes.byref(ctypes.c_void_p()))
        self.eventually(lambda: self.frames_held() == 0)

    def test_publishing_does_not_break_the_capture_of_a_graph(self):
        publisher = self.client.create_stream("s", WORDS, memory="cuda")
        loan = publisher.acquire()
        GPU.call("cuStreamBeginCapture_v2", ctypes.c_void_p(GPU.stream), 0)
        self.assertEqual(publisher.publish(loan), 1)
        GPU.call("cuStreamEndCapture", ctypes.c_void_p(GPU.stream), ctypes.byref(ctypes.c_void_p()))

    def test_another_librarys_tensors_stay_on_the_gpu_and_stay_tied(self):
        foreign = Foreign(self.client.clone(np.arange(8), memory="cuda")[::2])
        copy = self.client.clone({"a": foreign, "b": foreign})
        self.assertEqual((copy.memory, values(copy["b"])), ("cuda", [0, 2, 4, 6]))
        self.assertEqual(copy["a"].as_cuda().pointer, copy["b"].as_cuda().pointer)
        self.assertEqual(
            np.asarray(self.client.clone(foreign, memory="shm")).tolist(), [0, 2, 4, 6]
        )
        self.assertEqual(set(foreign.streams), {1})

    def test_a_name_on_the_gpu_is_recorded(self):
        try:
            import mcap  # noqa: F401
        except ImportError:
            self.skipTest("this needs the extra that records")
        self.client.put("m", [1, 2], memory="cuda")
        with tempfile.TemporaryDirectory() as folder:
            for command in "record m -o r --duration 0.01", "replay r --prefix 2":
                line = [sys.executable, "-m", "tensorbroker", *command.split()]
                subprocess.run(line, cwd=folder, check=True)
        self.assertEqual(values(self.client.open("2m")), [1, 2])


class BundleChecks(unittest.TestCase):
    def test_the_benchmark_goes_on_after_a_side_fails(self):
        def measure(side, size, count):
            return bench.median_us("no such side", size, count) if "pinned" in side else len(side)

        with contextlib.redirect_stdout(io.StringIO()) as printed:
            self.assertFalse(bench.compare("small", 8, 1, 1, measure))
        _, pinned, last = printed.getvalue().splitlines()
        self.assertIn("FAILED: a process ended with 1", pinned)
        self.assertIn("1x is met", last)

    def test_the_tests_go_on_after_one_crashes(self):
        with tempfile.TemporaryDirectory() as folder:
            program, path = Path(folder, "tests"), Path(folder, "report")
            program.write_text(
                "#!/bin/sh\ncase $1 in *list*) printf 'S.\\n  a  # 1\\n  b\\n';;"
                " *.a) kill -9 $$;; esac"
            )
            program.chmod(0o755)
            run.Report(path, os.environ).googletest(str(program))
            self.assertRegex(path.read_text(), r"FAILED +S.a, .*\npassed +S.b")


@unittest.skipUnless(os.environ.get("TENSORBROKER_REAL_GPU"), "this needs torch and a real GPU")
class TorchChecks(Checks):
    def test_a_tensor_goes_in_and_comes_out_with_no_copy(self):
        original = torch.arange(6, device="cuda").to(torch.bfloat16).reshape(2, 3).T
        shared = self.client.clone(original)
        self.assertEqual(shared.memory, "cuda")
        self.assertEqual(torch.from_dlpack(shared).data_ptr(), shared.as_cuda().pointer)
        self.assertTrue(torch.equal(torch.from_dlpack(shared), original))

    def test_frames_follow_a_side_stream(self):
        for memory in "cuda", "shm":
            publisher = self.client.create_stream(memory, WORDS, memory=memory)
            subscriber = self.client.subscribe(memory)
            with torch.cuda.stream(stream := torch.cuda.Stream()):
                for value in range(20):
                    loan = publisher.acquire(PATIENCE)
                    torch.from_dlpack(loan.as_cuda()).fill_(value)
                    publisher.publish_after(loan, stream)
                    total = torch.from_dlpack(subscriber.receive(PATIENCE).as_cuda()).sum()
                    self.assertEqual(total.item(), 512 * value)

    def test_a_module_gets_weights_that_are_on_the_gpu(self):
        from tensorbroker.torch import load_weights

        trained, inputs = torch.nn.Linear(4, 2).cuda(), torch.ones(4, device="cuda")
        self.client.put("m", trained.state_dict())
        for device in "meta", "cpu", "cuda":
            load_weights(model := torch.nn.Linear(4, 2, device=device), self.client, "m")
            self.assertTrue(torch.equal(model(inputs), trained(inputs)))


if __name__ == "__main__":
    unittest.main()
