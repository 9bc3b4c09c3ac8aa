"""NVIDIA's driver through ctypes, with the kernels of kernels.ptx."""

import ctypes
import mmap
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np


class Gpu:
    """The first GPU, whose context is then current on this thread, and a stream on it."""

    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        context, self._module, stream, words = c_void_p(), c_void_p(), c_void_p(), c_uint64()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)
        ptx = Path(__file__).with_name("kernels.ptx").read_bytes()
        self.call("cuModuleLoadData", byref(self._module), ptx)
        self._kernels = {name: c_void_p() for name in ("fill", "sum", "read_clock")}
        for name, kernel in self._kernels.items():
            self.call("cuModuleGetFunction", byref(kernel), self._module, name.encode())
        self.call("cuStreamCreate", byref(stream), 1)
        self.stream = stream.value
        # The gate, and words for results, which both the CPU and the GPU reach.
        self.words = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint64)
        start = c_void_p(self.words.ctypes.data)
        self.call("cuMemHostRegister_v2", start, c_size_t(mmap.PAGESIZE), 2)
        self.call("cuMemHostGetDevicePointer_v2", byref(words), start, 0)
        self.gate = words.value
        self.words[0] = 1

    def call(self, name, *arguments):
        if error := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} gave {error}")

    def allocate(self, size):
        self.call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        return address.value

    def launch(self, name, *arguments, stream=None):
        values = [c_uint64(each) for each in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        on = c_void_p(self.stream if stream is None else stream)
        self.call("cuLaunchKernel", self._kernels[name], 1, 1, 1, 1, 1, 1, 0, on, pointers, None)

    def copy(self, direction, to, source, size):
        """`direction` is HtoD, DtoH or DtoD. It does not wait."""
        ends = c_uint64(to), c_uint64(source), c_size_t(size), c_void_p(self.stream)
        self.call(f"cuMemcpy{direction}Async_v2", *ends)

    def finish(self):
        self.call("cuStreamSynchronize", c_void_p(self.stream))
