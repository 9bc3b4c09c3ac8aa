"""A torch module's weights from a name, with no copy. Importing this imports torch.

The memory is read-only and torch does not know that, so a write to a weight kills the process. The
module is therefore put in eval mode, and its weights need no gradient.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import torch

from ._client import Client
from ._closing import Closing
from ._errors import Error, InvalidArgumentError, NotFoundError, bad_argument
from ._native import TensorSet
from ._receiving import log

__all__ = ["WeightFollower", "follow_weights", "load_weights"]

# Each parameter or buffer, with the memory that it is to have.
_Pairs: TypeAlias = list[tuple[torch.Tensor, torch.Tensor]]

_PAUSE_SECONDS = 0.25


def load_weights(
    module: torch.nn.Module, client: Client, name: str, *, wait: float | None = 0.0
) -> int:
    """Points the module's state at the tensors of the same names in a set. Gives its generation.

    Tied weights stay tied, and the set needs one of their names. It may have other tensors too.
    The module may be on the meta device, and takes the set's types. After an error it is unchanged.
    A set in CUDA memory moves the module to its GPU. One in shared memory is registered with CUDA
    if the module is on a GPU, which suits a GPU that shares the CPU's memory.
    """
    if not isinstance(client, Client):
        raise bad_argument("client", "a tensorbroker.Client", client)
    with client.open_set(name, wait=wait) as weights:
        _assign(module, pairs := _match(module, weights, name))
        if pairs and pairs[0][1].is_cuda:
            for buffer in module.buffers():  # Those that state_dict() leaves out go along.
                if buffer.device.type == "cpu":
                    buffer.data = buffer.to(pairs[0][1].device)
        module.eval()
        return weights.generation


def follow_weights(
    module: torch.nn.Module, client: Client, name: str, *, wait: float | None = 0.0
) -> "WeightFollower":
    """As load_weights(), and again whenever the name is bound to other weights."""
    return WeightFollower(module, client, name, load_weights(module, client, name, wait=wait))


class WeightFollower(Closing[torch.nn.Module]):
    """Made by follow_weights(). Use the module only inside `with follower.pinned():`.

    A thread waits for new weights, and swaps all of them at once when no such block is running. If
    they do not fit, or the daemon is away, the module keeps the weights that it has. A forked child
    catches up at its first block. Close the follower when you are done; otherwise it runs until the
    client is closed.
    """

    def __init__(self, module: torch.nn.Module, client: Client, name: str, generation: int) -> None:
        super().__init__(module)
        self._client, self._name = client, name
        self._generation = generation
        self._followings: dict[int, _Following] = {}
        self._following()

    @property
    def generation(self) -> int:
        """The generation of the weights that the module has now."""
        return self._generation

    @contextmanager
    def pinned(self) -> Iterator[int]:
        """Keeps the weights as they are, and gives their generation. Blocks may overlap or nest.

        Do not await inside one: tasks that overlap would put a swap off for ever.
        """
        following, thread = self._following(), threading.get_ident()
        with following.changed:
            # New blocks let a swap go first, unless it is waiting for this thread.
            following.changed.wait_for(lambda: not following.swapping or following.pins[thread])
            following.pins[thread] += 1
        try:
            yield self._generation
        finally:
            with following.changed:
                following.pins -= Counter([thread])
                following.changed.notify_all()

    def _following(self) -> "_Following":
        if (following := self._followings.get(os.getpid())) is None:
            fresh = _Following()
            if self._followings and (module := self._native_or_none) is not None:  # A forked child.
                with suppress(Error), self._client.open_set(self._name) as new:
                    if new.generation != self._generation:
                        self._swap(fresh, module, _match(module, new, self._name), new.generation)
            following = self._followings.setdefault(os.getpid(), fresh)
            if following is fresh:
                threading.Thread(
                    target=self._follow, args=[fresh], name="tb-weights", daemon=True
                ).start()
        return following

    def _follow(self, following: "_Following") -> None:
        seen, said = self._generation, ""
        while (module := self._native_or_none) is not None and not self._client.closed:
            try:
                with self._client.open_set(self._name, newer_than=seen, wait=_PAUSE_SECONDS) as new:
                    seen, said = new.generation, ""
                    self._swap(following, module, _match(module, new, self._name), seen)
            except NotFoundError:
                continue
            except (Error, ValueError, BufferError, RuntimeError) as error:
                if said != str(error) and not self._client.closed:
                    log.warning("keeping the weights that the module has: %s", error)
                said = str(error)
                time.sleep(_PAUSE_SECONDS)

    def _swap(
        self, following: "_Following", module: torch.nn.Module, pairs: _Pairs, generation: int
    ) -> None:
        with following.changed:
            following.swapping = True
            try:
                following.changed.wait_for(lambda: not following.pins)
                if not self.closed:
                    _assign(module, pairs)
                    self._generation = generation
            finally:
                following.swapping = False
                following.changed.notify_all()


class _Following:
    """A WeightFollower's locking state in one process.

    A forked child makes its own, since the parent's threads do not exist there.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.pins: Counter[int] = Counter()  # By thread.
        self.swapping = False


def _match(module: torch.nn.Module, weights: TensorSet, name: str) -> _Pairs:
    if not isinstance(module, torch.nn.Module):
        raise bad_argument("module", "a torch.nn.Module", module)
    keys_of: dict[torch.Tensor, list[str]] = {}
    for key, value in module.state_dict(keep_vars=True).items():
        if isinstance(value, torch.Tensor):
            keys_of.setdefault(value, []).append(key)
    # transformers saves some models without the name that its classes give their trunk.
    trunk = f"{getattr(module, 'base_model_prefix', '')}."
    pairs, missing = [], []
    for own, keys in keys_of.items():
        spellings = ([key, key.removeprefix(trunk), trunk + key] for key in keys)
        tied = [found for each in spellings for found in [k for k in each if k in weights][:1]]
        if (found := next(iter(tied), None)) is None:
            missing.append(keys[0])
        elif other := next((key for key in tied[1:] if _differ(weights, found, key)), None):
            raise _misfit(f"{found!r} and {other!r} of {name!r} differ, and the module ties them")
        elif weights[found].shape != tuple(own.shape):
            shapes = f"{list(weights[found].shape)}, and the module's is {list(own.shape)}"
            raise _misfit(f"{found!r} of {name!r} has the shape {shapes}")
        elif weights.memory.startswith("cuda") or own.is_cuda:
            with torch.cuda.device(own.device if own.is_cuda else -1):  # Which one registers it.
                pairs.append((own, torch.from_dlpack(weights[found].as_cuda())))
        elif own.device.type not in ("cpu", "meta"):
            raise _misfit(
                f"the module's {keys[0]!r} is on {own.device}, and the set is in host memory"
            )
        else:
            pairs.append((own, torch.from_dlpack(weights[found])))
    if missing:
        raise _misfit(
            f"{name!r} lacks {len(missing)} of the module's tensors, such as {missing[:3]}; "
            f"its own are named like {weights.names[:3]}"
        )
    for key, buffer in module.named_buffers():
        if buffer.is_meta and buffer not in keys_of:
            raise _misfit(
                f"the module's {key!r} is on the meta device, and state_dict() leaves it out; "
                "build this module on the CPU"
            )
    return pairs


def _differ(weights: TensorSet, first: str, second: str) -> bool:
    a, b = weights[first], weights[second]
    if (a.spec.buffer, a.spec.offset, a.shape) == (b.spec.buffer, b.spec.offset, b.shape):
        return False
    return not torch.equal(torch.from_dlpack(a), torch.from_dlpack(b))


def _misfit(message: str) -> InvalidArgumentError:
    error = InvalidArgumentError(message)
    error.code = "INVALID_ARGUMENT"
    return error


def _assign(module: torch.nn.Module, pairs: _Pairs) -> None:
    replacements = {}
    for own, shared in pairs:
        if not own.is_meta:  # The object stays, and with it every tie.
            own.requires_grad_(False)
            own.data = shared
        elif isinstance(own, torch.nn.Parameter):
            replacements[own] = torch.nn.Parameter(shared, requires_grad=False)
        else:
            replacements[own] = shared
    for part in module.modules() if replacements else ():
        members = (
            *part.named_parameters(recurse=False, remove_duplicate=False),
            *part.named_buffers(recurse=False, remove_duplicate=False),
        )
        for key, own in members:
            if own in replacements:
                setattr(part, key, replacements[own])
