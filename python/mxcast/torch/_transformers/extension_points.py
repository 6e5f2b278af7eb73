"""Four places where transformers tells a quantizer too little.

Each is wrapped, and goes on as it was for any model that is not packed.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from transformers import PreTrainedModel, modeling_utils

from .._packed import PackedWeight
from .config import MxcastConfig
from .quantizer import MxcastQuantizer, forget_quantization, quantizer_of
from .saving import SaveRequest, write_card

Arguments = dict[str, Any]


def before(owner: Any, name: str) -> Callable[[Callable[[Arguments], None]], None]:
    """Has a function of transformers' first show its arguments, which may be changed."""

    def install(look: Callable[[Arguments], None]) -> None:
        found = inspect.getattr_static(owner, name)
        original = getattr(found, "__func__", found)
        signature = inspect.signature(original)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            look(bound.arguments)
            return original(*bound.args, **bound.kwargs)

        setattr(owner, name, wrapped if found is original else type(found)(wrapped))

    return install


@before(modeling_utils, "get_hf_quantizer")
def take_any_checkpoint(arguments: Arguments) -> None:
    """transformers refuses a config of another class than the one that the checkpoint names."""
    held = getattr(arguments["config"], "quantization_config", None)
    if arguments.get("quantization_config") is None and isinstance(held, MxcastConfig):
        arguments["quantization_config"] = held
    if isinstance(arguments.get("quantization_config"), MxcastConfig):
        forget_quantization(arguments["config"])


@before(PreTrainedModel, "_load_pretrained_model")
def give_tensors(arguments: Arguments) -> None:
    """Its operations see one stored tensor at a time, but fused layers share a scale, and only the
    whole checkpoint says which tensors make up a weight."""
    load_config = arguments["load_config"]
    if isinstance(quantizer := load_config.hf_quantizer, MxcastQuantizer):
        tensors = quantizer.tensors_to_load(
            arguments["model"], arguments["state_dict"], load_config
        )
        if tensors is not None:
            arguments["state_dict"] = tensors
            # Offloaded weights are read from these files, which is right only if they are plain.
            if quantizer.source is None or quantizer.source.schemes:
                arguments["checkpoint_files"] = None


@before(PreTrainedModel, "save_pretrained")
def show_request(arguments: Arguments) -> None:
    """A quantizer is not told where the model goes, nor of a `state_dict` that replaces its own.
    And a model whose part was packed, or that is a part of a packed one, has none yet."""
    model = arguments["self"]
    is_declared = isinstance(getattr(model.config, "quantization_config", None), MxcastConfig)
    is_ours = isinstance(getattr(model, "hf_quantizer", None), MxcastQuantizer)
    if is_ours or any(isinstance(weight, PackedWeight) for weight in model.parameters()):
        given = {
            each.name: arguments[each.name]
            for each in fields(SaveRequest)
            if each.name in arguments
        }
        quantizer_of(model).request = SaveRequest(**given)
    elif is_declared and not hasattr(model, "hf_quantizer"):
        # It was built from a packed model's config.
        model.config = copy.deepcopy(model.config)
        forget_quantization(model.config)


@before(PreTrainedModel, "_upload_modified_files")
def finish_card(arguments: Arguments) -> None:
    """Pushing to the Hub replaces the card after the model is saved."""
    model = arguments["self"]
    config = getattr(model.config, "quantization_config", None)
    if isinstance(config, MxcastConfig) and not getattr(model, "_hf_peft_config_loaded", False):
        write_card(arguments["working_dir"], config)
