"""A process's connection to tensorbrokerd."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._caller import Caller
from ._errors import invalid_argument
from ._layouts import LayoutLike
from ._native import Layout, Tensor, TensorSet
from ._prefix_subscriber import PrefixSubscriber
from ._publisher import Publisher
from ._server import Server
from ._sources import Data, Source
from ._subscriber import Subscriber
from ._types import Permissions, StreamDescription, TensorSpec
from ._waiting import Waitable, as_seconds, reminding, wait_on

MemoryKinds: TypeAlias = str | Sequence[str]


def connect(
    runtime_dir: str | bytes | os.PathLike[str] | None = None,
    *,
    timeout: float | None = 10.0,
    name: str = "",
) -> "Client":
    """Connects to the daemon in `runtime_dir`, else $TENSORBROKER_DIR, else /run/tensorbroker.

    This call, and each later one, waits up to `timeout` seconds for the daemon. `name` is what
    listings and errors call this client, in place of its program's name.
    """
    return Client(_native.Client(directory_of(runtime_dir), as_seconds(timeout, "timeout"), name))


def directory_of(runtime_dir: str | bytes | os.PathLike[str] | None) -> bytes:
    chosen = runtime_dir or os.environ.get("TENSORBROKER_DIR") or "/run/tensorbroker"
    return os.path.abspath(os.fsencode(chosen))


def _count(value: int | None, name: str) -> int:
    """For the library, to which 0 means that it was left out."""
    if value == 0:
        raise invalid_argument(f"{name} is 0 and must be at least 1")
    return 0 if value is None else value


def _kinds(memory: MemoryKinds) -> list[str]:
    return (
        list(memory) if isinstance(memory, Iterable) and not isinstance(memory, str) else [memory]
    )


class Client(Waitable[_native.Client]):
    """A connection to the daemon, made by connect().

    Threads may share it, and in a forked child it connects again by itself.

    A `memory` argument lists the acceptable kinds of memory, such as "shm", with the preferred one
    first. Times are in seconds, and None means no limit.
    """

    def create_tensor(
        self, shape: Sequence[int], dtype: DTypeLike, *, memory: MemoryKinds = ()
    ) -> Tensor:
        """New memory, zeroed and writable."""
        return self.create_set(TensorSpec(shape, dtype), memory=memory)[0]

    def create_set(self, layout: LayoutLike, *, memory: MemoryKinds = ()) -> TensorSet:
        """New memory for several tensors, zeroed and writable."""
        return self._native.create_set(layout, _kinds(memory))

    # Sets and records are array-like too.
    @overload
    def clone(  # type: ignore[overload-overlap]
        self, data: TensorSet | Mapping[str, Any] | NDArray[np.void], *, memory: MemoryKinds = ()
    ) -> TensorSet: ...
    @overload
    def clone(self, data: Data, *, memory: MemoryKinds = ()) -> Tensor: ...
    def clone(self, data: Data, *, memory: MemoryKinds = ()) -> TensorSet | Tensor:
        """Copies `data` into new memory of the daemon's, from where it can be shared.

        It takes an array of any library that supports DLPack. A dict of arrays becomes a set, and
        arrays that are the same memory, such as tied weights, are stored once. A NumPy record array
        becomes a tensor for each field. Another library's CUDA tensors stay on their GPU, unless
        `memory` says otherwise.
        """
        if isinstance(data, Tensor):
            return self._native.clone(data, _kinds(memory))
        if isinstance(data, TensorSet):
            return self._native.clone_set(data, _kinds(memory))
        source = Source(data)
        copy = self.create_set(source.tied_layout(), memory=_kinds(memory) or source.memory())
        source.copy_to(copy)
        return copy if source.is_set else copy[0]

    def put(
        self,
        name: str,
        data: Data,
        *,
        permissions: Permissions | None = None,
        memory: MemoryKinds = (),
    ) -> int:
        """Copies `data` as clone() does, and points `name` at the copy, atomically.

        Gives the name's generation.
        """
        with self.clone(data, memory=memory) as copy:
            return copy.bind(name, permissions=permissions)

    def open(
        self, name: str, *, writable: bool = False, newer_than: int = 0, wait: float | None = 0.0
    ) -> Tensor:
        """The tensor that `name` is bound to.

        It waits up to `wait` seconds for the name to exist with a generation above `newer_than`,
        and then raises NotFoundError.
        """
        return self._native.open(name, bool(writable), newer_than, as_seconds(wait, "wait"))

    def open_set(
        self, name: str, *, writable: bool = False, newer_than: int = 0, wait: float | None = 0.0
    ) -> TensorSet:
        """As open(), for any number of tensors. What was a Frame is one again."""
        return self._native.open_set(name, bool(writable), newer_than, as_seconds(wait, "wait"))

    def unbind(self, name: str) -> None:
        """Removes a name. Whoever has opened it keeps what they have."""
        self._native.unbind(name)

    def redeem(self, ticket: str) -> Tensor:
        """Trades a ticket from share() for its tensor."""
        return self._native.redeem(ticket)

    def redeem_set(self, ticket: str) -> TensorSet:
        """As redeem(), for any number of tensors. What was a Frame is one again."""
        return self._native.redeem_set(ticket)

    def list_names(self, prefix: str = "") -> list[str]:
        """The names that this process may open, in byte order."""
        return list(self._native.list_names(prefix))

    def list_streams(self, prefix: str = "") -> list[str]:
        """The streams that this process may subscribe to, in byte order."""
        return list(self._native.list_streams(prefix))

    def describe_stream(self, name: str) -> StreamDescription:
        """Describes a stream without subscribing to it, so its publisher notices nothing."""
        return self._native.describe_stream(name)

    def create_stream(
        self,
        name: str,
        layout: LayoutLike | None = None,
        *,
        depth: int | None = None,
        loans: int = 2,
        slots: int | None = None,
        allow_lossless: bool = False,
        permissions: Permissions | None = None,
        memory: MemoryKinds = (),
        wait: float | None = 2.0,
        metadata_bytes: int = 0,
    ) -> Publisher:
        """Creates a stream, or takes one over, waiting up to `wait` for its publisher to go.

        A stream that only forwards needs no `layout`.

        Subscribers can take the newest `depth` frames. By default that is 6 at most, and a frame of
        over 64 KiB stays only while it is the newest or a subscriber wants it. The publisher can
        write `loans` frames at once. The pool follows its use, unless `slots` fixes its size:
        subscribers then share slots - depth - loans. `metadata_bytes` is room that is made in
        advance for each frame's Loan.set_metadata(), so that it never waits for the daemon.
        """
        geometry = (_count(depth, "depth"), loans, slots or 0, bool(allow_lossless))
        checked = None if layout is None else Layout(layout)
        options = (checked, *geometry, permissions, metadata_bytes, _kinds(memory))
        return Publisher(self._native.create_stream(name, *options, as_seconds(wait, "wait")))

    def subscribe(
        self,
        name: str,
        *,
        delivery: Literal["queue", "latest", "lossless"] = "queue",
        max_held: int | None = None,
        backlog: int | None = None,
        wait: float | None = None,
        history: int = 0,
    ) -> Subscriber:
        """Subscribes to a stream, once it exists. It logs a long wait, which `wait` can limit.

        Every frame published from then on is either delivered or counted as dropped. The subscriber
        starts with up to `history` earlier frames, if the window still has them. It can hold
        `max_held` frames at once, and by default as many as it needs and its budget allows. Up to
        `backlog` frames wait for it, and by default the stream's depth.
        """
        counts = _count(max_held, "max_held"), _count(backlog, "backlog"), history
        seconds = as_seconds(wait, "wait")
        with reminding(f"a publisher of stream {name!r}", seconds):
            options = name, delivery, *counts
            return Subscriber(
                wait_on([self], lambda *wait: self._native.subscribe(*options, *wait), seconds)
            )

    def subscribe_all(
        self,
        prefix: str,
        *,
        delivery: Literal["queue", "latest", "lossless"] = "queue",
        max_held: int | None = None,
        backlog: int | None = None,
        history: int = 0,
    ) -> PrefixSubscriber:
        """Subscribes to every stream whose name starts with `prefix`, present and future.

        `max_held` and `backlog` apply to each stream, and `history` to the streams that exist now.
        A stream that is created later is read from the oldest frame in its window.
        """
        counts = _count(max_held, "max_held"), _count(backlog, "backlog"), history
        return PrefixSubscriber(self._native.subscribe_all(prefix, delivery, *counts))

    def serve(
        self,
        name: str,
        *,
        max_outstanding: int = 0,
        permissions: Permissions | None = None,
        memory: MemoryKinds = (),
    ) -> Server:
        """Becomes one of the workers of a service.

        The readers in `permissions` may call the service, and the writers may also serve it. If
        every worker gives a `max_outstanding`, a caller can have only their sum of calls at once.
        """
        return Server(self._native.serve(name, max_outstanding, permissions, _kinds(memory)))

    def create_caller(self, name: str, *, memory: MemoryKinds = ()) -> Caller:
        """Makes a Caller for the service `name`. This does not wait for a worker; a call does."""
        return Caller(self._native.create_caller(name, _kinds(memory)))
