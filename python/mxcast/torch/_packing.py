"""Packing the weights of a model that is in memory."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from .. import _native
from .._arguments import name_of
from .._checkpoints import Reader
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

    They get the bits that `mxcast quantize` would: "nvfp4" is compressed-tensors' convention, the
    default rule is "search", and layers that engines join share a global scale.

    Args:
        filter: Takes each such layer and its name, and says whether to pack it. By default a
            transformers model has the layers packed that the command would take. Any other module
            has all but heads, routers, and layers that share their weight.
    """
    is_model = hasattr(module, "all_tied_weights_keys")
    # A layer by itself needs a name, since the choice goes by names.
    layers = dict(
        module.named_modules(
            prefix="layer" if list(module.parameters(False)) and not is_model else ""
        )
    )
    places = {
        f"{name}.{key}".lstrip("."): (layer, key)
        for name, layer in layers.items()
        for key, weight in layer.named_parameters(recurse=False)
        if weight.is_floating_point() and not isinstance(weight, PackedWeight)
    }
    own_names = {layer: name for name, layer in module.named_modules()}
    uses = Counter(id(weight) for layer in layers.values() for weight in layer.parameters(False))

    def described(name: str) -> tuple[Any, ...]:
        layer, key = places[name]
        weight, own_name = layer.get_parameter(key), own_names[layer]
        is_experts = weight.ndim == 3 and holds_experts(layer, own_name)
        is_wanted = (
            None if is_experts or isinstance(layer, nn.Linear) and key == "weight" else False
        )
        if is_wanted is None and (filter is not None or uses[id(weight)] > 1):
            is_wanted = filter is not None and bool(filter(layer, own_name))
        transposed = has_transposed_experts(layer) if is_experts else None
        return name, weight.shape, name_of(weight.dtype), is_wanted, transposed

    def fetch(name: str) -> Tensor:
        layer, key = places[name]
        return layer.get_parameter(key).detach().cpu()

    def deliver(checkpoint: _native.Checkpoint) -> None:
        reader = Reader(checkpoint, "torch")
        for entry in reader.entries:
            layer, key = places.pop(entry.name)
            plain, pieces = layer.get_parameter(key), tuple(reader.read(entry))
            packed = PackedWeight(Arrangement(pieces, plain.dtype, entry.transposed))
            setattr(layer, key, as_parameter(packed.to(plain.device)))

    count = len(places)
    config = module.config.to_json_string() if is_model and filter is None else None
    _native.pack(list(map(described, places)), scheme, scale_rule, config, fetch, deliver)
    if len(places) == count:
        raise ValueError("nothing to quantize: no plain linear layer or experts were chosen")
    if is_model:
        vars(module)["save_pretrained"] = partial(save_pretrained, module)


def holds_experts(layer: nn.Module, name: str) -> bool:
    return name.endswith("experts") or type(layer).__name__.endswith("Experts")


def has_transposed_experts(layer: Any) -> bool:
    if hasattr(layer, "is_transposed") or not hasattr(layer, "gate_up_proj"):
        return bool(getattr(layer, "is_transposed", False))
    # With H hidden and I inner values, they are [2I, H] and [H, I], or else [H, 2I] and [I, H].
    return bool(layer.gate_up_proj.shape[1] == layer.down_proj.shape[2])
