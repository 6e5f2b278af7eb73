"""Weights that a `device_map` sends to the disk stay packed there.

accelerate reads only plain tensors from its folder. So it gets an empty one, and the packed weight,
mapped from a file of its own, goes among those that accelerate takes to be in the CPU's memory.
"""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import ConversionOps
from transformers.integrations.accelerate import get_device

from .._packed import PackedWeight, as_parameter, standing_alone


class Offloading(ConversionOps):
    def __init__(self, device_map: dict[str, Any] | None, folder: str | None) -> None:
        self.device_map, self.folder = device_map, folder
        self.mapped: dict[str, Tensor] = {}

    def takes(self, name: str) -> bool:
        has_disk = self.device_map is not None and "disk" in self.device_map.values()
        return has_disk and get_device(self.device_map, name) == "disk"

    def convert(self, input_dict: dict[str, Any], *_: Any, **__: Any) -> dict[str, Any]:
        weights = {name: x[0] if isinstance(x, list) else x for name, x in input_dict.items()}
        return {
            name: self.offload(name, x) if self.takes(name) else x for name, x in weights.items()
        }

    def offload(self, name: str, weight: Tensor) -> Tensor:
        if not isinstance(weight := standing_alone(weight), PackedWeight):
            return weight
        # With no folder, transformers is about to ask for one.
        if self.folder is not None:
            # An earlier model may still map a file of this name, which must keep its bytes.
            (path := Path(self.folder, f"{name}.pt")).unlink(missing_ok=True)
            torch.save(weight, path)
            self.mapped[name] = torch.load(os.fspath(path), mmap=True, weights_only=True)
        return torch.empty(0, dtype=weight.dtype)

    def hand_over(self, model: torch.nn.Module) -> None:
        """To accelerate, once it has given the model its hooks."""
        if not self.mapped:
            return
        hooks = [getattr(module, "_hf_hook", None) for module in model.modules()]
        hooks = [each for hook in hooks for each in getattr(hook, "hooks", [hook])]
        maps: list[Any] = [getattr(hook, "weights_map", None) for hook in hooks]
        next(each for each in maps if each is not None).dataset.state_dict.update(self.mapped)
        for name, weight in self.mapped.items():
            owner, _, key = name.rpartition(".")
            model.get_submodule(owner)._parameters[key] = as_parameter(weight.to("meta"))
