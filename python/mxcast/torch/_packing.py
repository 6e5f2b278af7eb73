"""Packing the weights of a model that is in memory."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import _native
from .._blocks import amax, quantize
from ._operators import scheme_named
from ._packed import PackedWeight, as_parameter
from ._rearranging import Arrangement
from ._saving import save_pretrained


def quantize_(
    module: nn.Module,
    scheme: str,
    *,
    filter: Callable[[nn.Module, str], bool] | None = None,
    scale_rule: str | None = None,
) -> None:
    """Gives a module's linear layers and stacks of experts `PackedWeight`s, in place.

    Each gets the bits that `mxcast quantize` would: "nvfp4" is compressed-tensors' convention, the
    default rule is "search", and layers that engines join share a global scale.

    Args:
        filter: Takes each such layer and its name, and says whether to pack it. By default all are
            packed but the output head, routers, and layers that share their weight. The command
            also keeps what engines need plain, such as a vision tower.
    """
    scheme = "nvfp4_compressed_tensors" if scheme == "nvfp4" else scheme_named(scheme)
    if scale_rule is None and not scheme.startswith(("fp8", "nvfp4_transformer_engine")):
        scale_rule = "search"
    is_wanted = usual_filter(module) if filter is None else filter
    layers = {
        name: layer
        for name, layer in module.named_modules()
        if weight_names(layer, name) and is_wanted(layer, name)
    }
    if not layers:
        raise ValueError("nothing to quantize: no plain linear layer or experts were chosen")
    shared = shared_amaxes(layers) if scheme.startswith("nvfp4") else {}
    for name, layer in layers.items():
        transposed = has_transposed_experts(layer)
        for key in weight_names(layer, name):
            weight = layer.get_parameter(key).detach()
            options: Any = {"global_amax": shared.get(name), "stacked": weight.ndim == 3}
            q = quantize(
                weight.mT if transposed else weight, scheme, scale_rule=scale_rule, **options
            )
            packed = PackedWeight(Arrangement((q,), weight.dtype, transposed))
            setattr(layer, key, as_parameter(packed))
    if hasattr(module, "all_tied_weights_keys"):
        vars(module)["save_pretrained"] = partial(save_pretrained, module)


def weight_names(layer: nn.Module, name: str) -> list[str]:
    """Its parameters that can be packed, and are not yet."""
    is_experts = name.endswith("experts") or type(layer).__name__.endswith("Experts")
    return [
        key
        for key, weight in layer.named_parameters(recurse=False)
        if (key == "weight" if isinstance(layer, nn.Linear) else is_experts and weight.ndim == 3)
        and not isinstance(weight, PackedWeight)
    ]


def has_transposed_experts(layer: Any) -> bool:
    if hasattr(layer, "is_transposed") or not hasattr(layer, "gate_up_proj"):
        return bool(getattr(layer, "is_transposed", False))
    # With H hidden and I inner values, they are [2I, H] and [H, I], or else [H, 2I] and [I, H].
    return bool(layer.gate_up_proj.shape[1] == layer.down_proj.shape[2])


def usual_filter(model: Any) -> Callable[[nn.Module, str], bool]:
    uses = Counter(id(weight) for layer in model.modules() for weight in layer.parameters(False))
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    mixtures = {name for name, layer in model.named_modules() if hasattr(layer, "experts")}

    def is_wanted(layer: nn.Module, name: str) -> bool:
        parent, _, last = name.rpartition(".")
        is_router = "router" in name.split(".") or parent in mixtures and last.endswith("gate")
        is_shared = any(uses[id(weight)] > 1 for weight in layer.parameters(False))
        return not (layer is head or is_router or is_shared)

    return is_wanted


def shared_amaxes(layers: dict[str, Any]) -> dict[str, Tensor]:
    names = [name for name, layer in layers.items() if isinstance(layer, nn.Linear)]
    shared = {}
    for group in _native.fused_groups(names):
        members = [names[index] for index in group]
        largest = torch.stack([amax(layers[name].weight.detach()) for name in members]).max()
        shared.update(dict.fromkeys(members, largest))
    return shared
