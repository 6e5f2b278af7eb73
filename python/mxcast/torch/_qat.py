"""Quantization-aware training, against exactly the weights that `quantize_` packs.

The parameters stay plain and keep their names, so optimizers and checkpoints see an ordinary model.
While a layer or its parent runs, the rounded weight hides the parameter in the layer's `__dict__`.
The parent counts because some read a child's weight and never call the child.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .. import _native
from .._blocks import amax, fake_quantize, quantize
from .._schemes import FACTS
from ._activations import ACTIVATIONS
from ._packer import Member, Options, Packer
from ._parts import Filter, Part, Place, packers
from ._training import TrainingLinear

ROUNDING, HOOKS = "_mxcast_rounding", "_mxcast_hooks"


@dataclass
class Group:
    """Layers that share their global scales."""

    places: list[Place]
    largest_input: Tensor | None = None
    is_trained: bool = False


@dataclass
class Rounding:
    """Of one layer."""

    has_activations: bool
    weights: dict[str, tuple[Member, Group]] = field(default_factory=dict)
    is_held_by_parent: bool = False


def prepare_qat_(
    module: nn.Module, scheme: str, activations: bool = False, *, filter: Filter | None = None
) -> None:
    """Has a module run on the weights that `quantize_(module, scheme)` would pack, in place.

    Gradients pass straight through to the parameters. Train as usual, and then call `quantize_`.

    Args:
        activations: Rounds each of those layers' input too, as engines do, and the saved model
            declares that. Under NVFP4, its global scale is from the largest input in training.
        filter: As for `quantize_`, which must then be given the same.
    """
    if any(ROUNDING in vars(layer) for layer in module.modules()):
        raise ValueError("the module is already prepared for training")
    if activations and _native.packing_recipe(scheme, None)[0] not in ACTIVATIONS:
        raise ValueError(f"no engine quantizes the activations of {scheme}")
    options = Options(scheme, activations=activations_for(scheme, activations, filter))
    roundings: dict[nn.Module, Rounding] = {}
    for part, packer in packers(module, options, filter):
        for members in packer.groups:
            group = Group([part.places[member.name] for member in members])
            for member, (layer, key, _) in zip(members, group.places, strict=True):
                if isinstance(layer, TrainingLinear):
                    raise ValueError(f"{member.name} is a TrainingLinear's, which rounds it again")
                if activations and not isinstance(layer, nn.Linear):
                    raise ValueError(f"the inputs of the stack {member.name} cannot be rounded")
                roundings.setdefault(layer, Rounding(activations)).weights[key] = member, group
    for each in module.modules():
        hooks: list[RemovableHandle] = []
        if each in roundings:
            setattr(each, ROUNDING, roundings[each])
            hooks.append(each.register_forward_pre_hook(before_layer))
            hooks.append(each.register_forward_hook(after_layer, always_call=True))
        if any(child in roundings for child in each.children()):
            hooks.append(each.register_forward_pre_hook(before_parent))
            hooks.append(each.register_forward_hook(after_parent, always_call=True))
        if hooks:
            setattr(each, HOOKS, hooks)


def rounded(weight: Tensor, member: Member, group: Group) -> Tensor:
    facts, matrices = FACTS[member.scheme], weight.mT if member.transposed else weight
    options: Any = {"scale_rule": member.scale_rule, "stacked": weight.ndim == 3}
    if len(group.places) > 1:
        options["global_amax"] = torch.stack([amax(each.weight) for each in group.places]).max()
    # Each projection has its own tiles or its own FP8 scale, but they share a global scale.
    parts = matrices.chunk(1 if facts.block_rows == 1 else member.projections, -2)
    results = [fake_quantize(part, member.scheme, **options) for part in parts]
    result = results[0] if len(results) == 1 else torch.cat(results, -2)
    return result.mT.contiguous() if member.transposed else result


def hide_parameters(layer: nn.Module, rounding: Rounding) -> None:
    for key, (member, group) in rounding.weights.items():
        layer.__dict__[key] = rounded(Place(layer, key, "").weight, member, group)


def show_parameters(layer: nn.Module, rounding: Rounding) -> None:
    for key in rounding.weights:
        layer.__dict__.pop(key, None)


def before_layer(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    rounding: Rounding = getattr(layer, ROUNDING)
    if not rounding.is_held_by_parent:
        hide_parameters(layer, rounding)
    if not rounding.has_activations:
        return inputs
    (x,), (member, group) = inputs, rounding.weights["weight"]
    scheme, rule = ACTIVATIONS[member.scheme]
    if FACTS[scheme].has_global_scale and (layer.training or not group.is_trained):
        largest = amax(x) if group.largest_input is None else group.largest_input.to(x.device)
        group.largest_input, group.is_trained = torch.maximum(largest, amax(x)), layer.training
    largest_input = None if group.largest_input is None else group.largest_input.to(x.device)
    return (fake_quantize(x, scheme, scale_rule=rule, global_amax=largest_input),)


def after_layer(layer: nn.Module, *_: object) -> None:
    if not (rounding := getattr(layer, ROUNDING)).is_held_by_parent:
        show_parameters(layer, rounding)


def before_parent(parent: nn.Module, _: object) -> None:
    for layer in parent.children():
        if (rounding := layer.__dict__.get(ROUNDING)) is not None:
            rounding.is_held_by_parent = True
            hide_parameters(layer, rounding)


def after_parent(parent: nn.Module, *_: object) -> None:
    for layer in parent.children():
        if (rounding := layer.__dict__.get(ROUNDING)) is not None:
            rounding.is_held_by_parent = False
            show_parameters(layer, rounding)


def roundings_in(module: nn.Module) -> dict[nn.Module, Rounding]:
    return {
        layer: getattr(layer, ROUNDING) for layer in module.modules() if ROUNDING in vars(layer)
    }


def rounds_activations(module: nn.Module) -> bool:
    return any(rounding.has_activations for rounding in roundings_in(module).values())


def activations_for(scheme: str, are_rounded: bool, filter: Filter | None) -> str:
    """The command's `--activations`. A filter may take layers whose activations engines cannot."""
    if not are_rounded:
        return "auto" if filter is None else "none"
    is_static = FACTS[_native.packing_recipe(scheme, None)[0]].has_global_scale
    return "static" if is_static else "dynamic"


def check_is_what_was_trained(
    module: nn.Module, plans: list[tuple[Part, Packer]], calibration: object
) -> None:
    trained = {
        (layer, key): (*member[1:], len(group.places))
        for layer, rounding in roundings_in(module).items()
        for key, (member, group) in rounding.weights.items()
    }
    planned = {
        part.places[member.name][:2]: (*member[1:], len(group))
        for part, packer in plans
        for group in packer.groups
        for member in group
    }
    if trained and (planned != trained or calibration is not None):
        raise ValueError(
            "these are not the weights that were trained: give quantize_ the scheme and the filter "
            "that prepare_qat_ had, and no scale rule or calibration"
        )


def activation_scales(part: Part) -> dict[str, Tensor]:
    """The global scales of NVFP4's activations, by their names in the checkpoint."""
    scales = {}
    for name, (layer, key, _) in part.places.items():
        rounding = vars(layer).get(ROUNDING)
        if rounding is None or not rounding.has_activations or key not in rounding.weights:
            continue
        member, group = rounding.weights[key]
        if not FACTS[member.scheme].has_global_scale:
            continue
        if group.largest_input is None:
            raise ValueError(f"{name} has had no input, so its activations have no scale")
        scale = quantize(group.largest_input.cpu().view(1, 1), member.scheme).global_scale
        assert scale is not None
        for stored in part.stored_as(name):
            scales[stored.removesuffix("weight") + "input_global_scale"] = scale.reshape(1).clone()
    return scales


def end_training(module: nn.Module) -> None:
    for each in module.modules():
        for hook in vars(each).pop(HOOKS, ()):
            hook.remove()
        if (rounding := vars(each).pop(ROUNDING, None)) is not None:
            show_parameters(each, rounding)
