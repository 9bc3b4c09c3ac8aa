"""From one array of any library to something that can be copied into a tensor."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.ma import MaskedArray  # Now, since a child that is forked during an import hangs on it.
from numpy.typing import NDArray

from . import _native
from ._native import Tensor

Array: TypeAlias = NDArray[Any] | Tensor
"""Either borrows the caller's memory, unless that was a list, or a device's other than CUDA's."""

_CPU, _CUDA, _PINNED = 1, 2, 3  # DLPack's devices.
_OF_ML_DTYPES = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)


def as_array(data: Any) -> Array:
    """Gives `data` as a tensor can hold it with nothing lost, or raises TypeError."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    if isinstance(data, MaskedArray):
        raise TypeError("a tensor has no mask; pass the array's filled() values")
    if hasattr(type(data), "state_dict"):
        raise TypeError("a module is not an array; pass its state_dict()")
    speaks_dlpack = not isinstance(data, np.ndarray) and hasattr(data, "__dlpack__")
    array = _through_dlpack(data) if speaks_dlpack else np.asarray(data)
    if (
        isinstance(array, Tensor)
        or array.dtype.kind in "biufc"
        or array.dtype.name in _OF_ML_DTYPES
    ):
        return array
    raise TypeError(
        f"a tensor holds numbers, not elements of dtype {array.dtype}; convert with astype()"
    )


def dtype_of(array: Array) -> str:
    return array.dtype if isinstance(array, Tensor) else array.dtype.name


def gpu_of(array: Array) -> int | None:
    return _native.gpu_of(array) if isinstance(array, Tensor) else None


def identity(array: Array) -> tuple[object, ...]:
    """Equal for arrays that are the same elements in the same memory, as tied weights are."""
    if isinstance(array, Tensor) and gpu_of(array) is not None:
        return _native.cuda_pointer(array), array.dtype, array.shape, array.strides
    elements = np.frombuffer(array.raw(), np.uint8) if isinstance(array, Tensor) else array
    return elements.__array_interface__["data"][0], array.dtype, array.shape, array.strides


def copy_array(source: Array, target: Tensor) -> None:
    if isinstance(source, Tensor):
        target.copy_from(source)
    elif target.memory.startswith("cuda"):
        dense = np.require(source, source.dtype.newbyteorder("="), ["C", "W"])
        _native.upload(target, _native.from_dlpack(dense.reshape(-1).view(np.uint8).__dlpack__()))
    elif target.dtype in _OF_ML_DTYPES:
        np.ndarray(target.shape, source.dtype, target.raw(), strides=target.strides)[...] = source
    else:
        np.copyto(np.asarray(target), source)


def _through_dlpack(data: Any) -> Array:
    of_torch = hasattr(data, "resolve_conj")  # A tensor that was not delivered raises its error.
    try:
        if of_torch:  # It exports no gradient, and no lazy sign.
            data = data.detach().resolve_conj().resolve_neg()
            if data.is_cuda:  # It exports only from the current device.
                with sys.modules["torch"].cuda.device(data.device):
                    return _native.from_dlpack(_capsule_of(data))
            data = data.cpu()
        return _native.from_dlpack(_capsule_of(data))
    except Exception as error:
        try:  # NumPy can step backwards, and some libraries give it what DLPack cannot say.
            return np.asarray(data) if hasattr(data, "__array__") else np.from_dlpack(data)
        except Exception:
            raise TypeError(f"this {type(data).__name__} cannot be copied: {error}") from error


def _capsule_of(data: Any) -> object:
    device = data.__dlpack_device__()[0]
    # The library copies on the legacy default stream, which is 1, so that must wait for the data.
    stream = {"stream": 1} if device == _CUDA else {}
    moved = None if device in (_CPU, _CUDA, _PINNED) else (_CPU, 0)
    try:
        return data.__dlpack__(max_version=(1, 1), dl_device=moved, **stream)
    except TypeError:  # It is from before DLPack 1.0.
        return data.__dlpack__(**stream)
