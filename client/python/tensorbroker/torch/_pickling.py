"""Pickles as multiprocessing does, but moves no tensor to /dev/shm, and sets large arrays aside."""

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from ._slabs import Bytes

SMALL_BYTES = 64 << 10  # An array of up to this size stays in the pickle.


def dumps(value: object, *, is_batch: bool) -> tuple[bytes, list[Bytes]]:
    """The pickle, and the `buffers` that pickle.loads() needs for it."""
    large: list[Bytes] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) > SMALL_BYTES:
            large.append(np.frombuffer(raw, np.uint8))
        return len(raw) <= SMALL_BYTES

    file = io.BytesIO()
    _Pickler(file, stays_inside, is_batch).dump(value)
    return file.getvalue(), large


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is just numbers and strides, in the CPU's memory."""
    special = tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided
    return tensor.is_cpu and not special


class _Pickler(ForkingPickler):
    def __init__(
        self, file: io.BytesIO, stays_inside: Callable[[pickle.PickleBuffer], bool], is_batch: bool
    ) -> None:
        super().__init__(file, 5, True, stays_inside)
        self._is_batch = is_batch
        self._storages: dict[tuple[int, int], _Storage] = {}  # So that views stay views.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cpu:
            plain = is_plain(value)
            if plain and value.is_shared():  # The program has asked for that.
                return NotImplemented
            if plain and type(value) is torch.Tensor and value.numel() and value.is_leaf:
                return self._reduce(value)
            return value.__reduce_ex__(5)
        if isinstance(value, torch.TypedStorage) and value._untyped_storage.device.type == "cpu":
            return NotImplemented if value._untyped_storage.is_shared() else value.__reduce__()
        if type(value) is np.ndarray and self._is_batch and not value.flags.writeable:
            return value.copy("K").__reduce_ex__(5)
        return NotImplemented

    def _reduce(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        view = tensor.detach().resolve_conj().resolve_neg()
        storage = view.untyped_storage()
        # A batch does not bring along all of the dataset that it is a small part of.
        is_small_part = 2 * view.nbytes < storage.nbytes()
        if self._is_batch and is_small_part and _key_of(storage) not in self._storages:
            view = view.clone()
            storage = view.untyped_storage()
        shared = self._storages.setdefault(_key_of(storage), _Storage(storage))
        form = view.storage_offset(), tuple(view.shape), view.stride()
        return _view_of, (shared, view.dtype, form, tensor.requires_grad)


def _key_of(storage: torch.UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()


class _Storage:
    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        raw = torch.empty(0, dtype=torch.uint8).set_(self._storage).numpy()
        return _storage_of, (pickle.PickleBuffer(raw),)


def _storage_of(raw: Any) -> torch.UntypedStorage:
    return torch.frombuffer(raw, dtype=torch.uint8).untyped_storage()


def _view_of(
    storage: torch.UntypedStorage, dtype: torch.dtype, form: tuple[Any, ...], learns: bool
) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, *form).requires_grad_(learns)
