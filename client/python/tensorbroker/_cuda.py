"""A tensor as a GPU sees it."""

from typing import Any

from . import _native
from ._native import Tensor

_CUDA = 2  # DLPack's kDLCUDA.


class CudaView:
    """Made by as_cuda(). Any library's from_dlpack takes it as a CUDA tensor, with no copy.

    It holds the memory. Shared memory is registered with CUDA, once for each buffer or slot.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.pointer, self.device = _native.cuda_pointer(tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __dlpack__(self, *, dl_device: tuple[int, int] | None = None, **options: Any) -> Any:
        return self._tensor.__dlpack__(dl_device=dl_device or self.__dlpack_device__(), **options)
