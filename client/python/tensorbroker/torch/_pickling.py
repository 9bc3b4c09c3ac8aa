"""Pickles as multiprocessing does, but moves no tensor to /dev/shm, and sets large arrays aside."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from ._slabs import Bytes

SMALL_BYTES = 64 << 10  # An array of up to this size stays in the pickle.


def dumps(value: object) -> tuple[bytes, list[Bytes]]:
    """The pickle, and the `buffers` that pickle.loads() needs for it."""
    large: list[Bytes] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) > SMALL_BYTES:
            large.append(np.frombuffer(raw, np.uint8))
        return len(raw) <= SMALL_BYTES

    file = io.BytesIO()
    _Pickler(file, 5, True, stays_inside).dump(value)  # type: ignore[call-arg]
    return file.getvalue(), large


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is just numbers and strides, in the CPU's memory."""
    special = tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided
    return tensor.is_cpu and not special


class _Pickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cpu:
            plain = is_plain(value)
            if plain and value.is_shared():  # The program has asked for that.
                return NotImplemented
            if plain and type(value) is torch.Tensor and value.numel() and value.is_leaf:
                return _reduce(value)
            return value.__reduce_ex__(5)
        if isinstance(value, torch.TypedStorage) and value._untyped_storage.device.type == "cpu":
            return NotImplemented if value._untyped_storage.is_shared() else value.__reduce__()
        return NotImplemented


def _reduce(tensor: torch.Tensor) -> tuple[Any, ...]:
    dense = tensor.detach().resolve_conj().resolve_neg()
    if not dense.is_contiguous():
        dense = dense.clone()  # It has no gaps, and keeps the order of its axes in memory.
    raw = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    form = dense.dtype, tuple(dense.shape), dense.stride(), tensor.requires_grad
    return _rebuild, (pickle.PickleBuffer(raw), *form)


def _rebuild(
    raw: Any, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...], learns: bool
) -> torch.Tensor:
    tensor = torch.frombuffer(raw, dtype=dtype)
    return tensor.as_strided_(shape, strides).requires_grad_(learns)
