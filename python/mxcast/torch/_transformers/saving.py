"""What `save_pretrained` writes for a packed model: the command's tensors and config."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ... import _native
from ..._checkpoints import Matrices
from .._packed import Encoded, PackedWeight
from .config import MxcastConfig
from .names import as_saved, with_prefix_of

CARD = "README.md"
# What transformers opens for writing. safetensors moves each of its own files into place.
WRITTEN_IN_PLACE = "config.json", "generation_config.json", "model.safetensors.index.json", CARD


def stored(
    model: Any, config: MxcastConfig, scales: dict[str, Tensor], loaded: Sequence[str]
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The files' tensors and metadata. `config` is brought up to date with them.

    Args:
        scales: Those of activations and the cache.
        loaded: The names of the weights that they came with.
    """
    packed, plain = [], {}
    for name, tensor in as_saved(model, state_of(model)).items():
        made = tensor.cpu()._as_stored() if isinstance(tensor, PackedWeight) else tensor
        if isinstance(made, Matrices):
            packed.append((name, made))
        else:
            plain[name] = made.clone() if isinstance(made, Encoded) else made
    names = [*plain, *(name for name, _ in packed)]
    scales = with_prefix_of(scales, loaded or names, names, model.base_model_prefix)
    model.config.dtype, model.config.architectures = model.dtype, [type(model).__name__]
    model.config.quantization_config = config
    shapes = [(name, tensor.shape) for name, tensor in plain.items()]
    text, like = model.config.to_json_string(), torch.empty(0, device="cpu")
    try:
        tensors, declared, metadata = _native.store_model(
            packed, shapes, bool(scales), text, config.engine_names(), like
        )
    except ValueError as error:
        if config.engines is not None or "may run this model wrongly" not in str(error):
            raise
        hint = 'model.config.quantization_config.engines = ["transformers"]'
        raise ValueError(f"{error}. To save it as it is, name its engines: {hint}") from None
    if declared is None:
        del model.config.quantization_config
        return plain, {}
    config.declared = json.loads(declared)
    check_has_input_scales(config.declared or {}, tensors, scales)
    return plain | tensors | scales, metadata


def state_of(model: Any) -> dict[str, Tensor]:
    """Each tensor that is saved, once."""
    live, state = model.state_dict(keep_vars=True), model.state_dict()
    if any(isinstance(tensor, Tensor) and tensor.is_meta for tensor in state.values()):
        from accelerate.utils.modeling import get_state_dict_offloaded_model

        state = get_state_dict_offloaded_model(model)
    for name, tensor in state.items():
        if is_traceable_wrapper_subclass(tensor) and not isinstance(tensor, PackedWeight):
            raise NotImplementedError(
                f"{name} is a {type(tensor).__name__}: of a sharded model, save the adapter alone"
            )
    tied = [
        name
        for name, to in model.all_tied_weights_keys.items()
        if name in live and (live[name] is live.get(to) or live[name].is_meta)
    ]
    for name in [*tied, *(model._keys_to_ignore_on_save or [])]:
        state.pop(name, None)
    return dict(state)


def check_has_input_scales(
    declared: dict[str, Any], tensors: dict[str, Tensor], scales: dict[str, Tensor]
) -> None:
    """Engines would run on whatever the memory for a missing one held."""
    groups = declared.get("config_groups", {}).values()
    if any(group.get("input_activations", {}).get("dynamic") == "local" for group in groups):
        for name in tensors:
            layer = name.removesuffix("weight_global_scale")
            if layer != name and f"{layer}input_global_scale" not in scales:
                raise ValueError(f"{layer}weight has no scale for activations, and others have")


def prepare_folder(folder: str | os.PathLike[str]) -> None:
    """Puts a copy in place of each link that would be written through, as into the Hub's cache."""
    for path in (Path(folder, name) for name in WRITTEN_IN_PLACE):
        if path.is_file() and (path.is_symlink() or path.stat().st_nlink > 1):
            with TemporaryDirectory(prefix=".mxcast-", dir=folder) as unfinished:
                Path(shutil.copyfile(path, Path(unfinished, path.name))).replace(path)
        elif path.is_symlink():
            path.unlink()


def write_card(folder: str | os.PathLike[str], config: MxcastConfig) -> None:
    """Has the folder's model card name the base model, if that is known."""
    if base := (config.declared or {}).get("mxcast", {}).get("source"):
        Path(folder, CARD).write_text(_native.model_card(folder, base), encoding="utf-8")
