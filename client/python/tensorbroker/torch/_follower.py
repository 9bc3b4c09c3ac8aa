"""A module whose weights change whenever their name is bound again."""

import functools
import inspect
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from .._client import Client
from .._closing import Closing
from .._errors import Error, NotFoundError
from .._native import TensorSet
from .._waiting import log
from ._weights import install, load_weights

_PAUSE_SECONDS = 0.25
# How long a swap first holds new calls back, while it waits for those that are under way.
_FIRST_HOLD_SECONDS = 2.0


def follow_weights(
    module: torch.nn.Module, client: Client, name: str, *, wait: float | None = 0.0
) -> "WeightFollower":
    """As load_weights(), and again whenever the name is bound to other weights."""
    return WeightFollower(module, client, name, load_weights(module, client, name, wait=wait))


class WeightFollower(Closing[torch.nn.Module]):
    """Made by follow_weights(). A thread waits for new weights, and swaps all of them at once.

    It never does so during a call of the module, of one of its methods or of one of its children,
    nor during a pinned() block. The module keeps its types. If the weights do not fit, or the
    daemon is away, it keeps those that it has. A forked child catches up at its first call. The
    follower runs until it or the client is closed.
    """

    def __init__(self, module: torch.nn.Module, client: Client, name: str, generation: int) -> None:
        super().__init__(module)
        self._client, self._name = client, name
        self._generation = generation
        self._gates: dict[int, _Gate] = {}  # By process.
        self._calls = [_PinnedCall(self, *entry) for entry in _entries(module)]
        self._gate()

    @property
    def generation(self) -> int:
        """The generation of the weights that the module has now."""
        return self._generation

    @contextmanager
    def pinned(self) -> Iterator[int]:
        """Keeps the weights as they are over several calls, and gives their generation.

        Blocks may overlap or nest. A swap waits for a moment with none, which tasks that await
        inside overlapping blocks may never leave.
        """
        with self._gate():
            yield self._generation

    def close(self) -> None:
        """Stops following. The module keeps the weights that it has."""
        super().close()
        while self._calls:
            self._calls.pop().remove()

    def _gate(self) -> "_Gate":
        if (gate := self._gates.get(os.getpid())) is None:
            fresh = _Gate()
            with fresh.shut():
                if (gate := self._gates.setdefault(os.getpid(), fresh)) is not fresh:
                    return gate
                if len(self._gates) > 1:  # A forked child.
                    with suppress(Error), self._client.open_set(self._name) as new:
                        self._swap(new)
            threading.Thread(
                target=self._follow, args=[gate], name="tb-weights", daemon=True
            ).start()
        return gate

    def _follow(self, gate: "_Gate") -> None:
        seen, said = self._generation, ""
        while not self.closed and not self._client.closed:
            try:
                with self._client.open_set(self._name, newer_than=seen, wait=_PAUSE_SECONDS) as new:
                    seen, said = new.generation, ""
                    with gate.shut():
                        self._swap(new)
            except NotFoundError:
                continue
            except Exception as error:  # The module's own hooks may raise anything.
                if said != str(error) and not self._client.closed:
                    log.warning("keeping the weights that the module has: %s", str(error))
                said = str(error)
                time.sleep(_PAUSE_SECONDS)

    def _swap(self, new: TensorSet) -> None:
        if (module := self._native_or_none) is not None and new.generation != self._generation:
            install(module, new, self._name, keep_types=True)
            self._generation = new.generation


class _Gate:
    """A readers-writer lock, which a thread may enter again. Each process has its own."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: Counter[int] = Counter()  # By thread.
        self.closing = False

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self.closing and thread not in self._inside:
                self._changed.wait()
            self._inside[thread] += 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._inside[thread] -= 1
            if self._inside[thread] == 0:
                del self._inside[thread]
                self._changed.notify_all()

    @contextmanager
    def shut(self) -> Iterator[None]:
        """Waits until nobody is inside, and keeps others out."""
        with self._changed:
            hold = _FIRST_HOLD_SECONDS
            # One who is inside may be waiting for a thread that is held back, so it opens at times.
            while not self._empties_within(hold):
                self._changed.wait(_PAUSE_SECONDS)
                hold *= 2
            with self:  # Loading may call the module's methods.
                yield

    def _empties_within(self, seconds: float) -> bool:
        self.closing = True
        try:
            return self._changed.wait_for(lambda: not self._inside, seconds)
        finally:
            self.closing = False
            self._changed.notify_all()


def _entries(module: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, str, bool]]:
    """The methods that a program calls, and whether each is that of the whole module's call."""
    yield module, "_call_impl", True  # It runs the hooks too.
    yield module, "forward", False
    for name, _ in inspect.getmembers(type(module), inspect.isfunction):
        is_own = not name.startswith("_") and not hasattr(torch.nn.Module, name)
        if is_own and inspect.isfunction(inspect.getattr_static(module, name)):
            yield module, name, False
    parts = list(module.children())
    for part in parts:  # It grows by what containers have.
        if isinstance(part, torch.nn.ModuleList | torch.nn.ModuleDict):
            parts.extend(part.children())
        elif next(part.parameters(), None) is not None:
            yield part, "forward", False


class _PinnedCall:
    """Takes the place of a method, and keeps a swap out of each call of it."""

    def __init__(
        self, follower: WeightFollower, owner: torch.nn.Module, name: str, is_whole: bool
    ) -> None:
        self._earlier = vars(owner).get(name)
        method = getattr(owner, name)
        functools.update_wrapper(self, method, updated=())
        self._follower, self._owner, self._name = follower, owner, name
        self._method: Callable[..., Any] = method
        self._is_whole = is_whole
        vars(owner)[name] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_whole and torch.compiler.is_compiling():  # A lock would break the graph.
            return self._method(*args, **kwargs)
        with self._follower._gate():
            return self._method(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in ("__code__", "__defaults__", "__kwdefaults__"):  # For torch.export.
            raise AttributeError(name)
        return getattr(self._method, name)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is self:
            del vars(self._owner)[self._name]
            if self._earlier is not None:
                vars(self._owner)[self._name] = self._earlier

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module follows nothing, and calls its own method."""
        if self._earlier is not None:
            return functools.partial, (self._earlier,)
        return getattr, (self._owner, self._name)
