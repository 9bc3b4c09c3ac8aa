"""The shared memory that a DataLoader's batches travel in.

A worker has a few buffers of the daemon's, its "slabs", which it fills again and again. The main
process maps each once, and counts in its header the batches that it has finished with.
"""

import itertools
import os
import weakref
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._client import Client
from .._errors import Error, ResourceExhaustedError
from .._native import Tensor
from .._waiting import log

Bytes: TypeAlias = NDArray[np.uint8]

_ALIGNMENT = 64  # As torch aligns its own tensors. The header takes as much.
_RETURNED, _FORKED = 0, 1  # The words of the header.
_MOST_SLABS = 64
_MOST_KEPT = 32  # Of one worker's. The program gets copies of any more.
_IDLE_BATCHES = 32  # After so many with no use, a slab is freed.


def address_of(array: Bytes) -> int:
    return int(array.__array_interface__["data"][0])


class Parcel(NamedTuple):
    """Where the large arrays of one batch are."""

    worker: int
    places: list[tuple[int, int, int]]  # Each one's slab, offset and size.
    tickets: dict[int, str]  # For the slabs that are new.
    freed: list[int]


class _Slab:
    def __init__(self, tensor: Tensor) -> None:
        self._memory = tensor.raw()
        self.header = self._memory[:_ALIGNMENT].cast("Q")
        self.size = len(self._memory) - _ALIGNMENT

    def view(self) -> Bytes:
        """A new array, which every view of it keeps alive."""
        return np.frombuffer(self._memory, np.uint8, offset=_ALIGNMENT)


class _OwnSlab(_Slab):
    def __init__(self, tensor: Tensor, number: int) -> None:
        super().__init__(tensor)
        self.number = number
        self.ticket = tensor.share(writable=True, lifetime=None)
        self.address = address_of(self.view())
        self.sent = self.last_batch = 0
        self.in_worker: weakref.ref[Bytes] = weakref.ref(self.view())

    def is_free(self) -> bool:
        return self.header[_RETURNED] == self.sent and self.in_worker() is None


class WorkerSlabs:
    """A worker's end. Where it has no memory to give, the bytes go through the pipe."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slabs: list[_OwnSlab] = []
        self._numbers = itertools.count()
        self._batch = 0
        self._freed: list[int] = []
        self._trouble: Error | None = None

    def allocate(self, size: int, most_slabs: int = _MOST_SLABS // 2) -> Bytes | None:
        free = [slab for slab in self._slabs if slab.is_free() and not slab.header[_FORKED]]
        fitting = [slab for slab in free if size <= slab.size <= 4 * size]
        slab = min(fitting, key=lambda each: each.size, default=None)
        if slab is None and len(self._slabs) >= most_slabs and free:
            self._free(min(free, key=lambda each: each.last_batch))
        elif slab is None and len(self._slabs) >= most_slabs:
            return None
        if (slab := slab or self._add(size)) is None:
            return None
        view = slab.view()
        slab.in_worker, slab.last_batch = weakref.ref(view), self._batch
        return view[:size]

    def pack(self, arrays: list[Bytes]) -> Parcel | None:
        """Copies those that are not in a slab yet, all to one."""
        loose = {index: each for index, each in enumerate(arrays) if self._place_of(each) is None}
        starts = [0, *itertools.accumulate(len(a) + -len(a) % _ALIGNMENT for a in loose.values())]
        if loose:
            if (room := self.allocate(starts[-1], _MOST_SLABS)) is None:
                return None
            arrays = arrays.copy()
            for (index, array), start in zip(loose.items(), starts, strict=False):
                arrays[index] = room[start : start + len(array)]
                arrays[index][:] = array
        places = [(*place, len(each)) for each in arrays if (place := self._place_of(each))]
        used = {slab for slab, _, _ in places}
        tickets = {slab.number: slab.ticket for slab in used if slab.sent == 0}
        for slab in used:
            slab.sent += 1
        self._trim()
        freed, self._freed = self._freed, []
        numbered = [(slab.number, offset, size) for slab, offset, size in places]
        return Parcel(os.getpid(), numbered, tickets, freed)

    def close(self) -> None:
        """Takes back the tickets of batches that nobody will read."""
        for slab in self._slabs.copy():
            self._free(slab)

    def _add(self, size: int) -> _OwnSlab | None:
        if self._trouble and not isinstance(self._trouble, ResourceExhaustedError):
            return None
        step = 1 << max(size.bit_length() - 4, 0)  # So that batches of like size share slabs.
        try:
            tensor = self._client.create_tensor([_ALIGNMENT + size + -size % step], np.uint8)
            self._slabs.append(_OwnSlab(tensor, next(self._numbers)))
        except Error as error:
            if self._trouble is None:
                log.warning("a DataLoader's batches take the slow way, by a pipe: %s", error)
            self._trouble = error
            return None
        return self._slabs[-1]

    def _place_of(self, array: Bytes) -> tuple[_OwnSlab, int] | None:
        address = address_of(array)
        for slab in self._slabs:
            if 0 <= address - slab.address < slab.size:
                return slab, address - slab.address
        return None

    def _trim(self) -> None:
        self._batch += 1
        for slab in self._slabs.copy():
            spent = slab.header[_FORKED] or self._batch - slab.last_batch > _IDLE_BATCHES
            if spent and slab.is_free():
                self._free(slab)

    def _free(self, slab: _OwnSlab) -> None:
        self._slabs.remove(slab)
        self._freed.append(slab.number)
        if slab.header[_RETURNED] == 0:
            with suppress(Error):
                self._client.redeem(slab.ticket).close()


_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class _BorrowedSlab(_Slab):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor)
        self.lent = 0
        self._returns = itertools.count(1)

    def lend(self) -> Bytes:
        view = self.view()
        self.lent += 1
        weakref.finalize(view, self._give_back, os.getpid(), _forks).atexit = False
        return view

    def _give_back(self, pid: int, forks: int) -> None:
        if pid == os.getpid():
            if forks != _forks:  # A child may be reading the batch, so it must never change.
                self.header[_FORKED] = 1
            self.header[_RETURNED] = next(self._returns)


class MainSlabs:
    """The main process's end."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._of_workers: dict[int, dict[int, _BorrowedSlab]] = {}

    def unpack(self, parcel: Parcel) -> list[Bytes]:
        slabs = self._of_workers.setdefault(parcel.worker, {})
        for number in parcel.freed:
            slabs.pop(number, None)
        for number, ticket in parcel.tickets.items():
            slabs[number] = _BorrowedSlab(self._client.redeem(ticket))
        kept = sum(slab.lent != slab.header[_RETURNED] for slab in slabs.values())
        views = {number: slabs[number].lend() for number in {place[0] for place in parcel.places}}
        arrays = [views[number][offset : offset + size] for number, offset, size in parcel.places]
        return arrays if kept < _MOST_KEPT else [each.copy() for each in arrays]
