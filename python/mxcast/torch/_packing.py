"""Packing the weights of a model that is in memory."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from . import _qat
from ._packed import PackedWeight, as_parameter
from ._packer import Options
from ._parts import Filter, packers


def quantize_(
    module: nn.Module,
    scheme: str,
    *,
    filter: Filter | None = None,
    scale_rule: str | None = None,
    calibration: str | os.PathLike[str] | None = None,
    engines: str | Sequence[str] | None = None,
) -> None:
    """Gives a module's linear layers and stacks of experts `PackedWeight`s, in place.

    They get the bits that `mxcast quantize` would: "nvfp4" is compressed-tensors' convention, the
    default rule is "search", and layers that engines join share a global scale. PEFT's adapters
    stay as they are. After `prepare_qat_`, it packs the weights that training used.

    Args:
        filter: Takes each such layer and its name, and says whether to pack it. By default a
            transformers model has the layers packed that the command would take. Any other module
            has all but heads, routers, and layers that share their weight.
        calibration: A file of `mxcast.calibrate`'s, or an imatrix, which lowers the error.
        engines: The command's `--for`, which applies when a transformers model is saved.
    """
    activations = _qat.activations_for(scheme, _qat.rounds_activations(module), filter)
    plans = packers(module, Options(scheme, scale_rule, calibration, activations), filter)
    _qat.check_is_what_was_trained(module, plans, calibration)
    scales = [_qat.activation_scales(part) for part, _ in plans]
    if "transformers.modeling_utils" in sys.modules:
        # Also for a module that is only a part of a model, which may then be saved.
        from ._transformers import MxcastConfig, attach
    if any(part.model is not None for part, _ in plans):
        config = MxcastConfig(
            scheme, scale_rule=scale_rule, calibration=calibration, engines=engines
        )
    elif engines is not None:
        raise ValueError("engines load transformers models, and this module has none")

    _qat.end_training(module)
    for (part, packer), of_activations in zip(plans, scales, strict=True):
        for group in range(len(packer.groups)):
            for name, arrangement in packer.pack(group, None).items():
                place = part.places[name]
                packed = PackedWeight(replace(arrangement, dtype=place.weight.dtype))
                setattr(place.layer, place.key, as_parameter(packed.to(place.weight.device)))
        if part.model is not None and packer.quantization is not None:
            attach(part.model, config, packer.quantization, of_activations)
