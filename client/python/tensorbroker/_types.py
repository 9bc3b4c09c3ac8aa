"""Plain values."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from ._errors import bad_argument

if TYPE_CHECKING:
    from ._native import Layout


class DType(str):
    """The name of a tensor's type, such as "uint8". It also equals NumPy's type of that name."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        is_type = isinstance(other, type) and issubclass(other, np.generic | int | float | complex)
        return bool(str(self) == (np.dtype(cast(type, other)).name if is_type else other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


dtype_named = functools.cache(DType)


@dataclass(frozen=True)
class TensorSpec:
    """One tensor of a layout.

    `strides` and `offset` are in bytes. By default the tensor is dense, and follows the one before
    it. `dtype` is a type of NumPy or torch, or a name such as "bfloat16" or "int4", and is stored
    as the name.

    In a quantized tensor, real = (stored - zero point) * scale. There is either one scale, or one
    for each index along `scale_axis`.
    """

    shape: Sequence[int]
    dtype: DTypeLike
    name: str = ""
    strides: Sequence[int] = ()
    offset: int | None = None
    buffer: int = 0
    output_slot: int | None = None
    scales: Sequence[float] = ()
    zero_points: Sequence[int] = ()
    scale_axis: int | None = None

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "shape", tuple(map(operator.index, self.shape)))
        except TypeError:
            raise bad_argument("shape", "a list of whole numbers", self.shape) from None
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        for field in ("strides", "scales", "zero_points"):
            object.__setattr__(self, field, tuple(getattr(self, field)))


def _dtype_name(dtype: DTypeLike) -> str:
    try:
        known = np.dtype(dtype)
    except TypeError:
        if str(dtype).startswith("torch."):
            return str(dtype).removeprefix("torch.")
        if isinstance(dtype, str):
            return str(dtype)  # The library has types that NumPy lacks, and checks the name itself.
        raise
    if known.names:
        raise ValueError(
            "records are a tensor for each field; layout_of(records) gives that layout"
        )
    return known.name


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """Who may use a name or a stream besides root and its creator, by uid and gid."""

    read_users: Sequence[int] = ()
    read_groups: Sequence[int] = ()
    write_users: Sequence[int] = ()
    write_groups: Sequence[int] = ()


class Image(NamedTuple):
    """Says that a layout's first tensors are the planes of one picture."""

    format: str
    width: int
    height: int


class PartSpec(NamedTuple):
    """One part of a layout: how many tensors it has, and where it was cropped from."""

    tensors: int
    image: Image | None
    x: int
    y: int


class Rectangle(NamedTuple):
    """In pixels, from the top left. It need not lie in the picture.

    In a frame's metadata, each whole number is an int.
    """

    x: float
    y: float
    width: float
    height: float


class RegionOfInterest(NamedTuple):
    """A part of a picture, such as a detection. `params` are texts about it."""

    label: str
    box: Rectangle
    id: int = 0
    parent_id: int = 0
    params: Sequence[str] = ()
    score: float | None = None
    class_id: int | None = None


class ReferenceTimestamp(NamedTuple):
    """A frame's time by another clock, such as "timestamp/x-ntp"."""

    clock: str
    timestamp_ns: int
    duration_ns: int | None = None


class FrameMetadata(NamedTuple):
    """What is known of a frame besides its bytes."""

    regions: Sequence[RegionOfInterest] = ()
    crop: Rectangle | None = None
    timestamps: Sequence[ReferenceTimestamp] = ()


class FrameId(NamedTuple):
    """Names a frame across processes."""

    stream: int
    sequence: int


class StreamDescription(NamedTuple):
    """What a stream is like now. The layout is its pool's, and a frame may have its own."""

    id: int
    layout: "Layout"
    depth: int
    metadata_bytes: int
    allow_lossless: bool


class Window(NamedTuple):
    """The sequence numbers and timestamps of the oldest and newest frames that can be taken."""

    oldest: int
    newest: int
    oldest_timestamp_ns: int
    newest_timestamp_ns: int


class SubscriberStats(NamedTuple):
    """A subscriber's frame counts.

    They add up to the frames published since it was admitted, plus its history.
    """

    delivered: int
    dropped: int
    pending: int
