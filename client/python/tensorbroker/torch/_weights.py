"""A module's weights from a name, with no copy."""

from collections.abc import Iterator
from typing import TypeAlias

import torch

from .._client import Client
from .._errors import bad_argument, invalid_argument
from .._native import TensorSet
from ._checkpoint import State, state_for, tensors_of

# For each parameter or buffer, the memory that it is to have.
_Plan: TypeAlias = dict[torch.Tensor, torch.Tensor]


def load_weights(
    module: torch.nn.Module, client: Client, name: str, *, wait: float | None = 0.0
) -> int:
    """Points the module's state at the tensors of a set, with no copy. Gives its generation.

    It takes what load_state_dict() or transformers' from_pretrained() takes, and extra tensors. The
    module may be on the meta device. It takes the set's types, and is put in eval mode with no
    gradients. What it writes to its weights stays its own. After an error it is unchanged.

    A set in CUDA memory moves the module to its GPU. One in shared memory is registered with CUDA
    if the module is on a GPU, which suits a GPU that shares the CPU's memory.
    """
    if not isinstance(module, torch.nn.Module):
        raise bad_argument("module", "a torch.nn.Module", module)
    if not isinstance(client, Client):
        raise bad_argument("client", "a tensorbroker.Client", client)
    with client.open_set(name, wait=wait) as weights:
        install(module, weights, name, keep_types=False)
        module.eval().requires_grad_(False)
        return weights.generation


def install(module: torch.nn.Module, weights: TensorSet, name: str, keep_types: bool) -> None:
    plan = _plan(module, state_for(module, weights, keep_types), name)
    for own, shared in plan.items():
        if keep_types or own.is_floating_point() != shared.is_floating_point():
            plan[own] = shared.to(own.dtype)
    gpu = next((each.device for each in plan.values() if each.is_cuda), None)
    for key, buffer in module.named_buffers():
        if buffer.is_meta and buffer not in plan:
            raise invalid_argument(
                f"the module's {key!r} is on the meta device, and state_dict() leaves it out; "
                "build this module on the CPU"
            )
        if gpu and not keep_types and buffer not in plan and not buffer.is_cuda:
            plan[buffer] = buffer.to(gpu)
    _assign(module, plan)


def _members(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, str, torch.Tensor]]:
    """Each parameter and buffer: its key, the module that has it, its name there, and itself."""
    for path, part in module.named_modules():
        for members in part.named_parameters, part.named_buffers:
            for name, own in list(members(recurse=False, remove_duplicate=False)):
                yield f"{path}.{name}".lstrip("."), part, name, own


def _plan(module: torch.nn.Module, state: State, name: str) -> _Plan:
    """Lets load_state_dict(), with all its hooks, say what goes where, and then undoes that."""
    members, expected = list(_members(module)), tensors_of(module)
    learning = {own for *_, own in members if own.requires_grad and own.is_leaf}
    try:
        for own in learning:  # Or it would refuse integers.
            own.requires_grad = False
        outcome = module.load_state_dict(state, strict=False, assign=True)
        loaded = [getattr(part, member) for _, part, member, _ in members]
    except RuntimeError as error:
        raise invalid_argument(_other_shape(expected, state, name) or str(error)) from None
    finally:
        for _, part, member, own in members:
            setattr(part, member, own)
        for own in learning:
            own.requires_grad = True
    if missing := [key for key in outcome.missing_keys if key in expected]:
        raise invalid_argument(
            f"{name!r} lacks {len(missing)} of the module's tensors, such as {missing[:3]}; "
            f"its own are named like {list(state)[:3]}"
        )
    plan: _Plan = {}
    first_keys: dict[torch.Tensor, str] = {}
    for (key, _, _, own), new in zip(members, loaded, strict=True):
        first = first_keys.setdefault(own, key)
        if new is not own and not _same(plan.setdefault(own, new.detach()), new):
            raise invalid_argument(
                f"{first!r} and {key!r} of {name!r} differ, and the module ties them"
            )
    return plan


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() or bool(torch.equal(a, b))


def _other_shape(expected: State, state: State, name: str) -> str | None:
    for key, own in expected.items():
        if key in state and not torch.nn.parameter.is_lazy(own) and state[key].shape != own.shape:
            shapes = f"{list(state[key].shape)}, and the module's is {list(own.shape)}"
            return f"{key!r} of {name!r} has the shape {shapes}"
    return None


def _assign(module: torch.nn.Module, plan: _Plan) -> None:
    replacements = {}
    for own, shared in plan.items():
        if not own.is_meta:  # The object stays, and with it every tie.
            own.requires_grad = own.requires_grad and shared.is_floating_point()
            own.data = shared
        elif isinstance(own, torch.nn.Parameter):
            replacements[own] = torch.nn.Parameter(shared, requires_grad=False)
        else:
            replacements[own] = shared
    for _, part, name, own in _members(module) if replacements else ():
        if own in replacements:
            setattr(part, name, replacements[own])
