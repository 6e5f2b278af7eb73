"""Saves an architecture as small checkpoints, and finds what transformers makes of their keys."""

import re

import tiny
import torch
from isolation import Crash, isolated, remembered
from safetensors.torch import load_file
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

# The endings of a stack of experts, and that of the first matrix which mxcast takes from it.
STACKS = [".experts.gate_up_proj", ".input_linear.weight"]
FIRST_PIECE = ".experts.0.gate_proj.weight"
# Stacks that the loader replaces with linear layers in a quantized model.
REPLACED = {
    name
    for name, patch in MODULES_TO_PATCH_FOR_QUANTIZATION.items()
    if "compressed-tensors" in patch["quantization_methods"]
}


def prepare(work, model_type):
    """The survey of a model that is saved under `work`, or else {"error": why there is none}."""

    def attempt():
        try:
            return isolated(save, work / model_type, model_type)
        except Crash as crash:
            return {"error": str(crash)}

    (work / model_type).mkdir(parents=True, exist_ok=True)
    return remembered(work / model_type / "survey.json", attempt)


def save(parent, model_type):
    model = tiny.build(model_type)
    model.save_pretrained(parent / "f32")
    model.to(torch.bfloat16).save_pretrained(parent / "bf16")
    if stacks_in(model.state_dict()):
        # Under the names that the model has in memory, as Qwen publishes its experts.
        model.save_pretrained(parent / "stacks", save_original_format=False)
    return survey(model, load_file(parent / "bf16" / "model.safetensors"))


def stacks_in(tensors):
    keys = (key for key, tensor in tensors.items() if tensor.ndim == 3)
    return [(key, end) for key in keys for end in STACKS if key.endswith(end)]


def survey(model, stored):
    """How experts are held, and what becomes of the module of each `.weight` in the file."""
    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [entry for entry in transforms if isinstance(entry, WeightRenaming)]
    converters = [entry for entry in transforms if isinstance(entry, WeightConverter)]
    modules = dict(model.named_modules(remove_duplicate=False))

    def load(key):
        """The parameter that a key goes to, and whether it is cut or joined on the way."""
        name, pattern = rename_source_key(
            key, renamings, converters, model.base_model_prefix, state
        )
        if name in state:
            return name, pattern is not None
        return (key if key in state else None), False

    def other_parts(key, name):
        """The modules beside `name` that get a piece of the same tensor."""
        _, pattern = rename_source_key(key, renamings, converters)
        owners = (converter for converter in converters if pattern in converter.source_patterns)
        first, *rest = next((converter.target_patterns for converter in owners), [None])
        return [name.replace(first, target).rpartition(".")[0] for target in rest]

    fates = {}
    for key in stored:
        name, is_converted = load(key)
        if key.endswith(".weight") and name:
            owner, _, parameter = name.rpartition(".")
            fates[key.removesuffix(".weight")] = {
                "loaded": [owner, *other_parts(key, name)],
                "class": type(modules[owner]).__name__,
                "is_linear": isinstance(modules[owner], torch.nn.Linear) and parameter == "weight",
                "is_merged": state[name].ndim == 3,
                "is_converted": is_converted,
            }

    stacks = stacks_in(stored) or stacks_in(state)
    has_own_keys = (name for name in fates if re.search(r"\.experts\.\d+\.\w+$", name))
    if any(type(module).__name__ in REPLACED for module in modules.values()):
        experts = "modules"
    elif stacks:
        pieces = [key.removesuffix(end) + FIRST_PIECE for key, end in stacks]
        experts = "merged" if all(load(piece)[1] for piece in pieces) else "stacked"
    elif name := next(has_own_keys, None):
        experts = "merged" if fates[name]["is_merged"] else "modules"
    else:
        experts = ""
    linear = [name for name, module in modules.items() if isinstance(module, torch.nn.Linear)]
    return {"experts": experts, "modules": fates, "linear": linear, "astray": astray(model)}


def astray(model):
    """The linear layers that the loader renames to nothing, from a file with the model's own names.

    It then takes a plain weight by its first name after all, but drops one that it has decoded.
    """
    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [entry for entry in transforms if isinstance(entry, WeightRenaming)]
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and rename_source_key(f"{name}.weight", renamings, [], model.base_model_prefix, state)[0]
        not in state
    ]
