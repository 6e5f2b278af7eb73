"""From a model's parameters back to its checkpoint's tensors, which transformers rearranges."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion


def as_saved(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """What the checkpoint has for these parameters."""
    quantizer, usual = getattr(model, "hf_quantizer", None), vars(model).get("_weight_conversions")
    model._weight_conversions = getattr(quantizer, "conversions", usual)
    try:
        return dict(revert_weight_conversion(model, dict(state)))
    finally:
        model._weight_conversions = usual


def stand_in(weight: Tensor) -> Tensor:
    return torch.empty(weight.shape, dtype=weight.dtype, device="meta")


def renamings(model: Any, weights: dict[str, Tensor]) -> dict[str, str]:
    """The checkpoint's name for each weight that is stored just as it is."""
    stand_ins = {name: stand_in(weight) for name, weight in weights.items()}
    names = {id(tensor): name for name, tensor in stand_ins.items()}
    saved = as_saved(model, stand_ins).items()
    return {names[id(tensor)]: stored for stored, tensor in saved if id(tensor) in names}


def stored_names(model: Any, name: str, weight: Tensor) -> list[str]:
    """The names of the tensors that a weight is made of, which all have its inputs."""
    try:
        return list(as_saved(model, {name: stand_in(weight)}))
    except (RuntimeError, ValueError, KeyError):  # Its conversion needs the other weights too.
        return []


def one_for_each_matrix(names: list[str]) -> list[str]:
    """The first of each expert's projections, in the experts' order; or else the first of all."""
    firsts: dict[int, str] = {}
    for name in names:
        expert = re.search(r"\.experts\.(\d+)\.", name)
        firsts.setdefault(int(expert[1]) if expert else 0, name)
    return [firsts[expert] for expert in sorted(firsts)]


def with_prefix_of(
    tensors: dict[str, Tensor], loaded: Iterable[str], saved: Iterable[str], prefix: str
) -> dict[str, Tensor]:
    """A model with a head loads the checkpoint of one without, and the other way round. These
    tensors' names gain or lose the base model's prefix as the weights' have."""
    had, has = (any(name.startswith(f"{prefix}.") for name in each) for each in (loaded, saved))
    if had == has:
        return tensors
    if has:
        return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
    within = (name for name in tensors if name.startswith(f"{prefix}."))
    return {name.removeprefix(f"{prefix}."): tensors[name] for name in within}


def source_of(model: Any) -> str:
    """The folder that a model came from, or its id if the Hub's cache bears that out."""
    name = str(model.name_or_path)
    try:
        is_known = Path(name).is_dir() or isinstance(
            try_to_load_from_cache(name, "config.json"), str
        )
    except ValueError:  # It is no id, but a folder that has gone.
        is_known = False
    return name if is_known else ""
