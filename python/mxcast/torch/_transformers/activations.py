"""How a packed model's checkpoint tells engines to round each layer's input."""

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._blocks import fake_quantize
from ..._schemes import FACTS
from .._activations import ACTIVATIONS, Rounding
from .._packed import PackedWeight
from .names import renamings, stored_names, with_prefix_of
from .quantizer import MxcastQuantizer

KEYS = "input_global_scale", "input_scale"
# By compressed-tensors' bits, strategy and group size, for weights or activations.
BY_SETTINGS = {
    (4, "tensor_group", 16): "nvfp4_compressed_tensors",
    (4, "group", 32): "mxfp4",
    (6, "group", 32): "mxfp6_e2m3",
    (8, "group", 32): "mxfp8_e4m3",
    (8, "tensor", None): "fp8_tensor",
    (8, "token", None): "fp8_row",
    (8, "channel", None): "fp8_row",
    (8, "group", 128): "fp8_128x128",
    (8, "block", None): "fp8_128x128",
}


def declared_roundings(model: Any) -> dict[str, Rounding]:
    """By the name of each packed weight whose input an engine would quantize."""
    quantizer = getattr(model, "hf_quantizer", None)
    if not isinstance(quantizer, MxcastQuantizer):
        return {}
    config = quantizer.quantization_config
    declared = config.declared or {}
    declared = declared.get("earlier_quantization_config", declared)
    weights = dict(model.named_parameters())
    renamed, roundings = renamings(model, weights), {}
    saved = renamed.values()
    scales = with_prefix_of(config.scales, config.loaded or saved, saved, model.base_model_prefix)
    for name, weight in weights.items():
        if isinstance(weight, PackedWeight):
            stored = [renamed[name]] if name in renamed else stored_names(model, name, weight)
            scheme = weight._arrangement.pieces[0].scheme
            if rounding := static(scheme, stored, scales) or dynamic(scheme, declared):
                roundings[name] = rounding
    return roundings


def static(scheme: str, stored: list[str], scales: dict[str, Tensor]) -> Rounding | None:
    """Engines give the layers that they join, and a layer's experts, the widest of their scales."""
    layers = [name.removesuffix(".weight") for name in stored]
    # A stack's scales are stored for each expert.
    if stack := re.fullmatch(r"(.*\.experts)\.(gate|down)(_up)?_proj", layers[0] if layers else ""):
        layers = []
        while any(f"{stack[1]}.{len(layers)}.{stack[2]}_proj.{key}" in scales for key in KEYS):
            layers.append(f"{stack[1]}.{len(layers)}.{stack[2]}_proj")
    divisors, factors = (
        [scales[name].float().flatten() for layer in layers if (name := f"{layer}.{key}") in scales]
        for key in KEYS
    )
    if divisors:
        scheme, scale = "nvfp4_compressed_tensors", torch.cat(divisors).min()
    elif factors:
        scheme = "nvfp4_torchao" if FACTS[scheme].has_global_scale else "fp8_tensor"
        scale = torch.cat(factors).max()
    else:
        return None
    return partial(fake_quantize, scheme=scheme, global_scale=scale.item())


def dynamic(scheme: str, declared: dict[str, Any]) -> Rounding | None:
    if declared.get("quant_method") == "compressed-tensors":
        groups = declared.get("config_groups", {}).values()
        own = [each for each in groups if scheme_of(each.get("weights")) == scheme]
        if not own or not (settings := own[0].get("input_activations")):
            return None
        if (like := scheme_of(settings)) is None or FACTS[like].has_global_scale:
            raise ValueError(f"cannot round activations as the config says: {settings}")
    elif FACTS[scheme].element_format == "e4m3fn":
        # The other tools' 8-bit formats all quantize activations.
        like = scheme
    else:
        return None
    rounded, rule = ACTIVATIONS.get(like, (like, None))
    return partial(fake_quantize, scheme=rounded, scale_rule=rule)


def scheme_of(settings: dict[str, Any] | None) -> str | None:
    settings = settings or {}
    key: Any = tuple(map(settings.get, ("num_bits", "strategy", "group_size")))
    return BY_SETTINGS.get(key) if settings.get("type") == "float" else None
