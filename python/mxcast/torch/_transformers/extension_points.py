"""Four places where transformers tells a quantizer too little.

Each is wrapped, and goes on as it was for any model that has no `MxcastConfig`.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel, modeling_utils

from .config import MxcastConfig
from .quantizer import MxcastQuantizer, forget_quantization
from .saving import prepare_folder, write_card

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
            arguments.update(state_dict=tensors, checkpoint_files=None)


@before(PreTrainedConfig, "save_pretrained")
def begin_folder(arguments: Arguments) -> None:
    """A quantizer is not told where a model goes. The config is the first file to be written."""
    config, folder = (
        getattr(arguments["self"], "quantization_config", None),
        arguments["save_directory"],
    )
    if isinstance(config, MxcastConfig) and Path(folder).is_dir():
        prepare_folder(folder)
        write_card(folder, config)


@before(PreTrainedModel, "_upload_modified_files")
def finish_card(arguments: Arguments) -> None:
    """Pushing to the Hub replaces the card after the model is saved."""
    model = arguments["self"]
    config = getattr(model.config, "quantization_config", None)
    if isinstance(config, MxcastConfig) and not getattr(model, "_hf_peft_config_loaded", False):
        write_card(arguments["working_dir"], config)
