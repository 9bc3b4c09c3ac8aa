"""From a set of tensors to the state_dict that a module expects."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import torch

from .._errors import invalid_argument
from .._native import Tensor, TensorSet
from . import _transformers

State: TypeAlias = dict[str, torch.Tensor]


def tensors_of(module: torch.nn.Module) -> State:
    """Its parameters and buffers themselves, by their keys in state_dict()."""
    state = module.state_dict(keep_vars=True)
    return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}


def state_for(module: torch.nn.Module, weights: TensorSet, keep_types: bool) -> State:
    """The set's tensors, copy-on-write, under the keys that the module has for them."""
    own, trunk = tensors_of(module), getattr(module, "base_model_prefix", "")
    stored = _map(weights, own)
    state = stored | _under_own_keys(stored, own, trunk)
    fits = all(key in state and state[key].shape == own[key].shape for key in _shaped(own))
    converted = _transformers.convert(module, stored, fits, keep_types)
    return state | converted | _under_own_keys(converted, own, trunk)


def _shaped(own: State) -> list[str]:
    return [key for key, value in own.items() if not torch.nn.parameter.is_lazy(value)]


def _map(weights: TensorSet, own: State) -> State:
    usual = next(iter(own.values()), torch.empty(0)).device
    state: State = {}
    by_place: dict[object, torch.Tensor] = {}  # Weights that both sides tie are one tensor.
    for key, tensor in weights.to_dict().items():
        device = own[key].device if key in own else usual
        if device.type not in ("cpu", "meta", "cuda"):
            raise invalid_argument(f"the module's {key!r} is on {device}, and the set is not")
        spec = tensor.spec
        place = spec.buffer, spec.offset, spec.shape, spec.strides, spec.dtype, id(own.get(key))
        # A type that torch lacks matters only if the module needs that tensor.
        with suppress(*() if key in own else (BufferError,)):
            if place not in by_place:
                by_place[place] = _as_torch(tensor, device)
            state[key] = by_place[place]
    return state


def _as_torch(tensor: Tensor, device: torch.device) -> torch.Tensor:
    if not tensor.memory.startswith("cuda") and device.type != "cuda":
        return torch.from_dlpack(tensor)
    with torch.cuda.device(device if device.type == "cuda" else -1):  # Which one registers it.
        return torch.from_dlpack(tensor.as_cuda())


def _under_own_keys(stored: State, own: Mapping[str, torch.Tensor], trunk: str) -> State:
    """transformers saves some models without their trunk's name, and tied weights only once."""
    found: State = {}
    for key in own:
        spellings = key, key.removeprefix(trunk + "."), f"{trunk}.{key}"
        found.update([(key, stored[each]) for each in spellings if each in stored][:1])
    ties = {own[key]: value for key, value in found.items()}
    return {key: found.get(key, ties[value]) for key, value in own.items() if value in ties}
