"""How what publish_copy() is given fits the layout of its stream."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import dtype_of
from ._native import Layout
from ._sources import Source
from ._types import TensorSpec

_Types: TypeAlias = Mapping[str, tuple[str, tuple[int, ...]]]

# OpenCV has these as one array, with the colour in further rows below the picture.
_STACKED_FORMATS = ("NV12", "NV21", "I420", "YV12")
_MOST_KINDS_OF_ARRAY = 1024

UNTYPED = (list, tuple, int, float)
"""What has no type of its own for its elements."""


class Fitting:
    """For a stream with this layout, or with none."""

    def __init__(self, layout: Layout | None) -> None:
        self._layout = layout
        specs = layout.tensors if layout else []
        self._specs = {spec.name or str(place): spec for place, spec in enumerate(specs)}
        self._only = specs[0] if len(specs) == 1 else None
        self.of_arrays: dict[object, Layout] = {}
        """By shape and type, the layouts of frames whose bytes are just those of such an array."""

    def convert(self, data: Any) -> Any:
        """Gives lists the types that the stream has, and takes OpenCV's planes apart."""
        if isinstance(data, UNTYPED):
            if self._only:
                return _typed(data, self._only)
            if isinstance(data, list | tuple) and not data and self._specs:
                return {name: _typed(data, spec) for name, spec in self._specs.items()}
        elif isinstance(data, Mapping):
            return {name: _typed(each, self._specs.get(name)) for name, each in data.items()}
        elif isinstance(data, np.ndarray) and self._is_stacked(data):
            shapes = {name: tuple(spec.shape) for name, spec in self._specs.items()}
            ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
            planes = zip(shapes, np.split(data.reshape(-1), ends[:-1]), strict=True)
            return {name: plane.reshape(shapes[name]) for name, plane in planes}
        return data

    def layout_for(self, source: Source) -> Layout:
        """The stream's, with the source's lengths."""
        if self._layout is None:
            return source.layout()
        specs = {"": self._only} if self._only and not source.is_set else self._specs
        carried = {name: (str(spec.dtype), tuple(spec.shape)) for name, spec in specs.items()}
        given = {name: (dtype_of(each), each.shape) for name, each in source.arrays.items()}
        if given == carried:
            return self._layout
        if self._layout.image or _any_length(given) != _any_length(carried):
            raise ValueError(
                f"the stream carries {_describe(carried, given)}, not {_describe(given, carried)}; "
                "convert the data, or call set_layout()"
            )
        places = {spec.name: spec for spec in source.specs()}
        resized = [
            replace(spec, shape=place.shape, strides=place.strides, offset=place.offset)
            for name, spec in specs.items()
            for place in [places[name]]
        ]
        return Layout(resized, metadata=self._layout.metadata)

    def note(self, array: NDArray[Any], layout: Layout) -> None:
        """Such an array has been copied to a frame with this layout."""
        if (
            array.flags.c_contiguous
            and array.dtype.isnative
            and layout.nbytes == array.nbytes
            and len(self.of_arrays) < _MOST_KINDS_OF_ARRAY
            and [(tuple(spec.strides), spec.offset) for spec in layout.tensors]
            == [(array.strides, 0)]
        ):
            self.of_arrays[array.shape, array.dtype] = layout

    def _is_stacked(self, array: NDArray[Any]) -> bool:
        image = self._layout and self._layout.image
        if not image or image.format not in _STACKED_FORMATS or image.width % 2 or image.height % 2:
            return False
        planes = 2 if image.format.startswith("NV") else 3
        return len(self._specs) == planes and array.shape == (image.height * 3 // 2, image.width)


def _typed(values: Any, spec: TensorSpec | None) -> Any:
    """A list as an array of that type, unless that would change more than a float's last digits."""
    if spec is None or type(values) not in UNTYPED or spec.dtype not in np.sctypeDict:
        return values
    array = np.asarray(values)
    if array.shape == (0,):
        return np.empty((0, *spec.shape[1:]), spec.dtype)
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        typed = array.astype(spec.dtype)
    rounds = typed.dtype.kind in "fc"
    same = np.isinf(typed) == np.isinf(array) if rounds else typed == array
    return typed if same.all() else array


def _any_length(types: _Types) -> dict[str, object]:
    return {name: (dtype, len(shape), shape[1:]) for name, (dtype, shape) in types.items()}


def _describe(types: _Types, other: _Types) -> str:
    """The first few of those in which the two differ."""
    texts = [
        f"{name!r} as " * bool(name) + f"{dtype}{list(shape)}"
        for name, (dtype, shape) in types.items()
        if other.get(name) != (dtype, shape)
    ]
    return ", ".join(texts[:4]) + ", ..." * (len(texts) > 4) or f"only {len(types)} tensors"
