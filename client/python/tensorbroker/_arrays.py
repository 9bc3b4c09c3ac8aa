"""From what callers have to what the library takes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import Layout
from ._types import TensorSpec

LayoutLike: TypeAlias = Layout | TensorSpec | Sequence[TensorSpec]


def as_layout(layout: LayoutLike) -> Layout:
    if isinstance(layout, Layout):
        return layout
    specs = layout if isinstance(layout, Sequence) else [layout]
    if not all(isinstance(spec, TensorSpec) for spec in specs):
        raise TypeError("a layout is a Layout, a TensorSpec(shape, dtype) or a list of TensorSpecs")
    return Layout(specs)


@lru_cache(maxsize=64)
def dense_layout(shape: tuple[int, ...], dtype: str) -> Layout:
    return Layout([TensorSpec(shape, dtype)])


def as_numbers(data: ArrayLike) -> NDArray[Any]:
    """Gives `data` as an array that a tensor can hold with nothing lost, or raises TypeError."""
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("a tensor has no mask; pass the array's filled() values")
    array = np.asarray(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"a tensor holds numbers, not elements of dtype {array.dtype}; convert with astype()"
        )
    return array
