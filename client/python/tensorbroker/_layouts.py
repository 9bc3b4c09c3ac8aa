"""The forms of a layout."""

from collections.abc import Sequence
from typing import TypeAlias

from ._native import Layout
from ._types import TensorSpec

LayoutLike: TypeAlias = Layout | TensorSpec | Sequence[TensorSpec]


def deserialize(serialized: bytes) -> Layout:
    """Pickles name this function, so it must stay here."""
    return Layout.deserialize(serialized)
