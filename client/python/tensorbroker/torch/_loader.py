"""torch's DataLoader, with a multiprocessing context whose queues use the daemon's memory.

torch still decides what each worker loads, and in which order the batches are given.
"""

import functools
import multiprocessing
import os
import pickle
from collections.abc import Callable, Sequence
from multiprocessing.context import BaseContext
from multiprocessing.queues import Queue
from typing import Any

import torch
from torch.utils.data._utils import collate

from .._client import Client, connect
from .._errors import ResourceExhaustedError
from .._local_daemon import LocalDaemon
from .._native import Tensor
from . import _locks
from ._pickling import SMALL_BYTES, dumps, is_plain
from ._slabs import Bytes, MainSlabs, WorkerSlabs, address_of

_worker_slabs: WorkerSlabs | None = None  # In a worker.


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """torch's DataLoader, whose workers collate straight into memory that is used again and again.

    It takes the same arguments, and gives the same batches in the same order. They can be written
    and kept. It needs no /dev/shm. It uses the daemon in $TENSORBROKER_DIR, or else one of its own.
    """

    multiprocessing_context: Any

    def __iter__(self) -> Any:
        if self.num_workers == 0:
            return super().__iter__()
        chosen = self.multiprocessing_context
        home = os.environ.get("TENSORBROKER_DIR") or _private_daemon(os.getpid()).runtime_dir
        self.multiprocessing_context = _Context(chosen or multiprocessing.get_context(), home)
        try:
            return super().__iter__()
        finally:
            self.multiprocessing_context = chosen


@functools.cache
def _private_daemon(_pid: int) -> LocalDaemon:
    return LocalDaemon(None, "")


class _Context(BaseContext):
    """Has what torch and a Queue ask of a context."""

    def __init__(self, base: Any, home: str) -> None:
        self._base, self.home = base, home
        self._copies: dict[tuple[int, int], tuple[Bytes, Tensor]] = {}

    @functools.cached_property
    def client(self) -> Client:
        return connect(self.home)

    def Process(self, target: Callable[..., None], args: Sequence[object]) -> Any:
        return self._base.Process(target=_work, args=(self.home, _Job(self, target, args)))

    def Queue(self, maxsize: int = 0) -> "_BatchQueue":
        return _BatchQueue(self)

    def Event(self) -> Any:
        return _locks.Event()

    def Lock(self) -> Any:
        return _locks.Lock()

    def BoundedSemaphore(self, value: int = 1) -> Any:
        return _locks.NoLimit()

    def get_start_method(self, allow_none: bool = False) -> Any:
        return self._base.get_start_method(allow_none)

    def share(self, array: Bytes) -> Tensor | bytearray:
        """One of the dataset's arrays, for a worker that is not forked. All get the same copy."""
        key = address_of(array), len(array)
        try:
            if key not in self._copies:
                self._copies[key] = array, self.client.clone(array)
        except ResourceExhaustedError:
            return bytearray(array)
        return self.client.redeem(self._copies[key][1].share())  # Read-only.


class _Job:
    """What a worker is to run, with the dataset."""

    def __init__(self, context: _Context, target: Callable[..., None], args: Sequence[object]):
        self._context, self._call = context, functools.partial(target, *args)

    def __call__(self) -> None:
        self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        data, large = dumps(self._call, is_batch=False)
        return _load_job, (data, [self._context.share(each) for each in large])


def _load_job(data: bytes, large: list[Any]) -> Any:
    buffers = [each if isinstance(each, bytearray) else each.writable() for each in large]
    return pickle.loads(data, buffers=buffers)


def _work(home: str, job: Callable[[], None]) -> None:
    global _worker_slabs
    _worker_slabs = WorkerSlabs(connect(home))
    if collate.default_collate_fn_map[torch.Tensor] is collate.collate_tensor_fn:
        collate.default_collate_fn_map[torch.Tensor] = _stack
    try:
        job()
    finally:
        _worker_slabs.close()


def _stack(batch: Sequence[torch.Tensor], **options: Any) -> torch.Tensor:
    """What default_collate does with tensors in a worker, in a slab."""
    first = batch[0]
    if first.is_quantized:
        return torch.stack(batch)
    if not is_plain(first):
        return collate.collate_tensor_fn(batch, **options)
    shape, size = (len(batch), *first.shape), len(batch) * first.nbytes
    room = _worker_slabs.allocate(size) if _worker_slabs and size > SMALL_BYTES else None
    if room is None:
        return torch.stack(batch, out=torch.empty(shape, dtype=first.dtype))
    return torch.stack(batch, out=torch.frombuffer(room, dtype=first.dtype).view(shape))


class _BatchQueue(Queue):  # type: ignore[type-arg]
    def __init__(self, context: _Context) -> None:
        super().__init__(ctx=context)
        self._slabs = MainSlabs(context.client)  # A worker's copy has none, and needs none.

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        data, large = dumps(obj, is_batch=True)
        parcel = _worker_slabs.pack(large) if _worker_slabs and large else None
        super().put((data, parcel, [] if parcel else list(map(bytearray, large))), block, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        data, parcel, large = super().get(block, timeout)
        return pickle.loads(data, buffers=self._slabs.unpack(parcel) if parcel else large)
