"""What `save_pretrained` writes for a packed model: the command's tensors and config."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import split_torch_state_dict_into_shards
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


@dataclass(frozen=True)
class SaveRequest:
    """The arguments of `save_pretrained` that bear on the tensors, with its defaults."""

    save_directory: str | os.PathLike[str] | None = None
    is_main_process: bool = True
    state_dict: dict[str, Tensor] | None = None
    max_shard_size: int | str = "50GB"
    variant: str | None = None
    save_original_format: bool = True


def stored(
    model: Any, config: MxcastConfig, request: SaveRequest
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The files' tensors and metadata. `config` is brought up to date with them."""
    if not request.save_original_format:
        raise ValueError("engines load packed weights only in the checkpoint's original format")
    packed, plain = [], {}
    for name, tensor in as_saved(model, state_of(model, request.state_dict)).items():
        made = tensor.cpu()._as_stored() if isinstance(tensor, PackedWeight) else tensor
        if isinstance(made, Matrices):
            packed.append((name, made))
        else:
            plain[name] = made.clone() if isinstance(made, Encoded) else made
    names = [*plain, *(name for name, _ in packed)]
    scales = with_prefix_of(config.scales, config.loaded or names, names, model.base_model_prefix)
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
    scales = of_present_modules(scales, [*plain, *tensors])
    check_has_input_scales(config.declared or {}, tensors, scales)
    return plain | tensors | scales, metadata


def state_of(model: Any, given: dict[str, Tensor] | None) -> dict[str, Tensor]:
    """Each tensor that is saved, once."""
    live, state = model.state_dict(keep_vars=True), dict(given or model.state_dict())
    if not given and any(
        isinstance(tensor, Tensor) and tensor.is_meta for tensor in state.values()
    ):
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


def of_present_modules(scales: dict[str, Tensor], names: list[str]) -> dict[str, Tensor]:
    """Layers may have been taken out since the model was loaded."""
    modules = {name[:end] for name in names for end, each in enumerate(name) if each == "."}
    return {name: scale for name, scale in scales.items() if name.rpartition(".")[0] in modules}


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


def prepare_folder(
    request: SaveRequest, tensors: dict[str, Tensor], config: MxcastConfig | None
) -> None:
    if (folder := request.save_directory) is None or not request.is_main_process:
        return
    whole = Path(folder, ".".join(filter(None, ["model", request.variant, "safetensors"])))
    size = request.max_shard_size
    if (
        whole.exists()
        and split_torch_state_dict_into_shards(tensors, max_shard_size=size).is_sharded
    ):
        raise FileExistsError(f"{whole} would stay and be loaded in place of the shards; remove it")
    replace_links(folder)
    if config is not None:
        write_card(folder, config)


def replace_links(folder: str | os.PathLike[str]) -> None:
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
