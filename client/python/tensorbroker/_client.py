"""A process's connection to tensorbrokerd."""

import os
from collections.abc import Sequence
from typing import Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arrays import LayoutLike, as_layout, as_numbers
from ._caller import Caller
from ._closing import Closing
from ._errors import AlreadyExistsError, NotFoundError, UnavailableError
from ._native import Tensor, TensorSet
from ._prefix_subscriber import PrefixSubscriber
from ._publisher import Publisher
from ._server import Server
from ._subscriber import Subscriber
from ._types import Permissions, TensorSpec
from ._waiting import in_slices

MemoryKinds: TypeAlias = str | Sequence[str]


def connect(
    runtime_dir: str | bytes | os.PathLike[str] | None = None,
    *,
    timeout: float = 10.0,
    name: str = "",
) -> "Client":
    """Connects to the daemon in `runtime_dir`, else $TENSORBROKER_DIR, else /run/tensorbroker.

    This call, and each later one, waits up to `timeout` seconds for the daemon. `name` is what
    listings and errors call this client, in place of its program's name.
    """
    chosen = runtime_dir or os.environ.get("TENSORBROKER_DIR") or "/run/tensorbroker"
    directory = os.path.abspath(os.fsencode(chosen))
    # A connection keeps the timeout that it was made with, so the one that waits is thrown away.
    in_slices(lambda seconds: _native.Client(directory, seconds, name), timeout, UnavailableError)
    return Client(_native.Client(directory, timeout, name))


def _kinds(memory: MemoryKinds) -> list[str]:
    return [memory] if isinstance(memory, str) else list(memory)


class Client(Closing[_native.Client]):
    """Made by connect(). Threads may share it, and in a forked child it connects again by itself.

    `memory` lists the kinds of memory that will do, best first, such as "shm". Times are in
    seconds, and None is for ever.
    """

    def create_tensor(
        self, shape: Sequence[int], dtype: DTypeLike, *, memory: MemoryKinds = ()
    ) -> Tensor:
        """New memory, zeroed and writable."""
        return self.create_set(TensorSpec(shape, dtype), memory=memory)[0]

    def create_set(self, layout: LayoutLike, *, memory: MemoryKinds = ()) -> TensorSet:
        """New memory for several tensors, zeroed and writable."""
        return self._native.create_set(as_layout(layout), _kinds(memory))

    # A set has __array__, so it is array-like too.
    @overload
    def clone(self, data: TensorSet, *, memory: MemoryKinds = ()) -> TensorSet: ...  # type: ignore[overload-overlap]
    @overload
    def clone(self, data: Tensor | ArrayLike, *, memory: MemoryKinds = ()) -> Tensor: ...
    def clone(
        self, data: TensorSet | Tensor | ArrayLike, *, memory: MemoryKinds = ()
    ) -> TensorSet | Tensor:
        """Copies `data` into new memory of the daemon's, from where it can be shared."""
        if isinstance(data, Tensor | TensorSet):
            return self._native.clone(data, _kinds(memory))
        array = as_numbers(data)
        tensor = self.create_tensor(array.shape, array.dtype, memory=memory)
        np.copyto(np.asarray(tensor), array)
        return tensor

    def put(
        self,
        name: str,
        data: TensorSet | Tensor | ArrayLike,
        *,
        permissions: Permissions | None = None,
        memory: MemoryKinds = (),
    ) -> int:
        """Copies `data` and points `name` at the copy, atomically. Gives the name's generation."""
        with self.clone(data, memory=memory) as copy:
            return copy.bind(name, permissions=permissions)

    def open(
        self, name: str, *, writable: bool = False, newer_than: int = 0, wait: float | None = 0.0
    ) -> Tensor:
        """The tensor that `name` is bound to. It can wait for the name or a newer generation."""
        return in_slices(
            lambda seconds: self._native.open(name, bool(writable), newer_than, seconds),
            wait,
            NotFoundError,
        )

    def open_set(
        self, name: str, *, writable: bool = False, newer_than: int = 0, wait: float | None = 0.0
    ) -> TensorSet:
        """As open(), for any number of tensors."""
        return in_slices(
            lambda seconds: self._native.open_set(name, bool(writable), newer_than, seconds),
            wait,
            NotFoundError,
        )

    def unbind(self, name: str) -> None:
        """Removes a name. Whoever has opened it keeps what they have."""
        self._native.unbind(name)

    def redeem(self, ticket: str) -> Tensor:
        """Trades a ticket from share() for its tensor."""
        return self._native.redeem(ticket)

    def redeem_set(self, ticket: str) -> TensorSet:
        """As redeem(), for any number of tensors."""
        return self._native.redeem_set(ticket)

    def list_names(self, prefix: str = "") -> list[str]:
        """The names that this process may open, in byte order."""
        return self._native.list_names(prefix)

    def list_streams(self, prefix: str = "") -> list[str]:
        """The streams that this process may subscribe to, in byte order."""
        return self._native.list_streams(prefix)

    def create_stream(
        self,
        name: str,
        layout: LayoutLike,
        *,
        depth: int = 6,
        loans: int = 2,
        slots: int | None = None,
        allow_lossless: bool = False,
        permissions: Permissions | None = None,
        memory: MemoryKinds = (),
        wait: float | None = 2.0,
        metadata_bytes: int = 0,
    ) -> Publisher:
        """Creates a stream, or takes one over, waiting up to `wait` for its publisher to go.

        Subscribers can take the newest `depth` frames, and `loans` can be written at once. The
        pool grows and shrinks with its subscribers, unless `slots` fixes it: their max_held then
        share what depth and loans leave over. `metadata_bytes` is the room for each frame's
        Loan.set_metadata().
        """
        geometry = (depth, loans, slots or 0, bool(allow_lossless))
        options = (as_layout(layout), *geometry, permissions, metadata_bytes)
        native = in_slices(
            lambda seconds: self._native.create_stream(name, *options, _kinds(memory), seconds),
            wait,
            AlreadyExistsError,
        )
        return Publisher(native)

    def subscribe(
        self,
        name: str,
        *,
        delivery: Literal["queue", "latest", "lossless"] = "queue",
        max_held: int = 2,
        wait: float | None = 10.0,
        history: int = 0,
    ) -> Subscriber:
        """Waits for the stream to exist. The subscriber is owed every frame from then on.

        It starts with up to `history` earlier ones, as far as the window has them.
        """
        native = in_slices(
            lambda seconds: self._native.subscribe(name, delivery, max_held, history, seconds),
            wait,
            NotFoundError,
        )
        return Subscriber(native)

    def subscribe_all(
        self,
        prefix: str,
        *,
        delivery: Literal["queue", "latest", "lossless"] = "queue",
        max_held: int = 2,
        history: int = 0,
    ) -> PrefixSubscriber:
        """Subscribes to every stream whose name starts with `prefix`, present and future.

        `max_held` is for each stream, and `history` for those that exist. A later one starts with
        all that its window holds.
        """
        return PrefixSubscriber(self._native.subscribe_all(prefix, delivery, max_held, history))

    def serve(
        self,
        name: str,
        *,
        max_outstanding: int = 4,
        permissions: Permissions | None = None,
        memory: MemoryKinds = (),
    ) -> Server:
        """Becomes one of the workers of a service. Readers may call it, and writers serve it too.

        Each caller can have `max_outstanding` requests with this worker at once.
        """
        return Server(self._native.serve(name, max_outstanding, permissions, _kinds(memory)))

    def create_caller(self, name: str, *, memory: MemoryKinds = ()) -> Caller:
        """For calling a service. It does not wait for a worker; a call does."""
        return Caller(self._native.create_caller(name, _kinds(memory)))
