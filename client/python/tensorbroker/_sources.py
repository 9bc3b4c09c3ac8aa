"""What callers have, as the tensors of a layout: an array, a dict of arrays, or records."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Array, as_array, copy_array, dtype_of, gpu_of, identity
from ._native import Layout, Tensor, TensorSet
from ._types import TensorSpec


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Data: TypeAlias = ArrayLike | SupportsDLPack | Mapping[str, ArrayLike | SupportsDLPack]

_ALIGNMENT = 64  # As the library places tensors.


def layout_of(data: Data) -> Layout:
    """The layout that a copy of `data` has. Use it to create a stream of dicts or of records."""
    return data.layout if isinstance(data, TensorSet) else Source(data).layout()


class Source:
    """The arrays in `data`, by name. That of a lone array is empty."""

    def __init__(self, data: Any) -> None:
        self._records: NDArray[Any] | None = None
        self._layout = data.layout if isinstance(data, TensorSet) else None
        if isinstance(data, TensorSet):
            data = data[0] if len(data) == 1 else data.to_dict()
        if isinstance(data, np.ndarray | np.void) and data.dtype.names:
            self._records = np.asanyarray(data)
            data = dict(_fields(self._records))
        self.is_set = isinstance(data, Mapping)
        self.arrays: dict[str, Array] = _named_arrays(data) if self.is_set else {"": as_array(data)}

    def memory(self) -> list[str]:
        """The kinds that keep the arrays on their GPU, if they are all on one, or in its reach."""
        gpus = {gpu_of(array) for array in self.arrays.values()}
        return [f"cuda:{gpus.pop()}", "shm"] if len(gpus) == 1 and None not in gpus else []

    def layout(self) -> Layout:
        if self._layout is not None:
            return self._layout._packed()
        if self.is_set:
            return Layout(self.specs())
        array = self.arrays[""]
        return _dense_layout(array.shape, dtype_of(array))

    def specs(self) -> list[TensorSpec]:
        """Dense, except that the fields of records stay side by side."""
        specs = [_spec_of(name, array) for name, array in self.arrays.items()]
        if self._records is None:
            return specs
        model = np.empty(self._records.shape, self._records.dtype)  # Its pages are not touched.
        return [
            replace(spec, strides=field.strides, offset=field.ctypes.data - model.ctypes.data)
            for spec, (_, field) in zip(specs, _fields(model), strict=True)
        ]

    def tied_layout(self) -> Layout:
        """As layout(), but arrays that are one in memory stay one."""
        if not self.is_set or self._records is not None:
            return self.layout()
        offsets: dict[object, int] = {}
        specs, end = [], 0
        for spec, array in zip(self.specs(), self.arrays.values(), strict=True):
            offset = offsets.setdefault(identity(array), end)
            if offset == end:
                end += array.nbytes + -array.nbytes % _ALIGNMENT
            specs.append(replace(spec, offset=offset))
        return Layout(specs)

    def targets_in(self, tensors: TensorSet) -> dict[str, Tensor]:
        """The set's tensors, by the names that the arrays would have."""
        return {"": tensors[0]} if not self.is_set and len(tensors) == 1 else tensors.to_dict()

    def copy_to(self, tensors: TensorSet) -> None:
        for name, target in self.targets_in(tensors).items():
            copy_array(self.arrays[name], target)


@lru_cache(maxsize=64)
def _dense_layout(shape: tuple[int, ...], dtype: str) -> Layout:
    return Layout(TensorSpec(shape, dtype))


def _spec_of(name: str, array: Array) -> TensorSpec:
    if not isinstance(array, Tensor):
        return TensorSpec(array.shape, array.dtype, name)
    return replace(array.spec, name=name, strides=(), offset=None, buffer=0, output_slot=None)


def _fields(records: NDArray[Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name in records.dtype.names or ():
        if records[name].dtype.names:
            yield from _fields(records[name], f"{prefix}{name}.")
        else:
            yield prefix + name, records[name]


def _named_arrays(data: Mapping[Any, Any]) -> dict[str, Array]:
    if not data:
        raise ValueError("the dict is empty, and a set needs a tensor")
    arrays = {}
    for name, value in data.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"a tensor's name is a str that is not empty, not {name!r}")
        if isinstance(value, Mapping):
            raise TypeError(
                f"{name!r} is a dict, and sets do not nest; pass that one, or flatten it"
            )
        try:
            arrays[name] = as_array(value)
        except TypeError as error:
            raise TypeError(f"{name!r}: {error}") from None
    return arrays
