"""The conversion that transformers 5 does to a checkpoint as it loads it.

This calls the step that from_pretrained() does. That function itself would change torch's default
type for every thread while it runs.
"""

import sys
from collections import Counter
from typing import Any

import torch


def convert(
    module: Any, stored: dict[str, torch.Tensor], fits: bool, keep_types: bool
) -> dict[str, torch.Tensor]:
    """Those of the module's tensors that `stored` has. What is only renamed keeps its memory.

    It is empty for any other module, and for a checkpoint that `fits` as it is.
    """
    modeling = sys.modules.get("transformers.modeling_utils")
    is_theirs = modeling and isinstance(module, modeling.PreTrainedModel)
    if not (modeling and is_theirs and hasattr(modeling, "LoadStateDictConfig")):
        return {}
    sizes: Counter[torch.dtype] = Counter()
    for each in stored.values():
        sizes[each.dtype] += each.numel()
    floats = [dtype for dtype, _ in sizes.most_common() if dtype.is_floating_point]
    if not floats or floats[0].itemsize == 1:  # A quantised model's types are its own business.
        return {}
    wider = {} if keep_types else module._get_dtype_plan(floats[0])
    is_mixed = len(floats) > 1 and any(
        key in stored and stored[key].dtype != own.dtype for key, own in module.state_dict().items()
    )
    if fits and (keep_types or not (wider or is_mixed)):
        return {}
    twin = _skeleton(module, None if keep_types else floats[0])
    config = modeling.LoadStateDictConfig(
        device_map={"": next(iter(stored.values())).device},
        dtype=floats[0],
        dtype_plan=wider,
        weight_mapping=modeling.get_model_conversion_mapping(twin),
    )
    modeling.convert_and_load_state_dict_in_model(twin, stored, config)
    loaded = twin.state_dict().items()
    return {key: each for key, each in loaded if torch.is_tensor(each) and not each.is_meta}


def _skeleton(module: Any, dtype: torch.dtype | None) -> Any:
    """A twin whose tensors are on the meta device. Its floats have that type, or else their own."""

    def hollow(own: Any) -> Any:
        kind = dtype if own.is_floating_point() else None
        empty = torch.empty_like(own, dtype=kind, device="meta")
        return torch.nn.Parameter(empty, False) if isinstance(own, torch.nn.Parameter) else empty

    def each(change: Any, members: dict[str, Any]) -> dict[str, Any]:
        return {name: None if own is None else change(own) for name, own in members.items()}

    twin = object.__new__(type(module))
    vars(twin).update(
        vars(module),
        _parameters=each(hollow, module._parameters),
        _buffers=each(hollow, module._buffers),
        _modules=each(lambda part: _skeleton(part, dtype), module._modules),
    )
    return twin
