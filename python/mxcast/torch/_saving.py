"""`save_pretrained` for a model with packed weights."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor

from .._arguments import dtype_of
from .._checkpoints import Bands, matrices_of, write
from ._packed import PackedWeight
from ._products import VALUE_DTYPES


def save_pretrained(
    model: Any,
    save_directory: str | os.PathLike[str],
    *,
    state_dict: dict[str, Tensor] | None = None,
    max_shard_size: object = None,
    safe_serialization: object = None,
) -> None:
    """Writes the folder that `mxcast quantize` would, with the weights in one safetensors file.

    transformers' own callers pass the last two arguments, which change nothing here.
    """
    from transformers.core_model_loading import revert_weight_conversion

    folder = Path(save_directory)
    if (index := folder / "model.safetensors.index.json").exists():
        raise FileExistsError(f"{index} would stay and be loaded with the new files; remove it")
    state = dict(model.state_dict() if state_dict is None else state_dict)
    live = model.state_dict(keep_vars=True)
    tied = [name for name, to in model.all_tied_weights_keys.items() if live[name] is live[to]]
    for name in [*tied, *(model._keys_to_ignore_on_save or [])]:
        state.pop(name, None)
    state = revert_weight_conversion(model, state)

    model.config.dtype, model.config.architectures = model.dtype, [type(model).__name__]
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: stored(tensor.cpu()) for name, tensor in state.items()}
    plain = model.config.to_json_string()
    config = write(tensors, folder / "model.safetensors", {"format": "pt"}, plain) or plain
    if model.can_generate():
        model.generation_config.save_pretrained(folder)
    (folder / "config.json").write_text(config, encoding="utf-8")


def stored(tensor: Tensor) -> Any:
    if not isinstance(tensor, PackedWeight):
        return tensor
    pieces, dtype, transposed, _ = tensor._arrangement
    if transposed and tensor.ndim == 2 or len({piece.scheme for piece in pieces}) > 1:
        return tensor.dequantize()
    bands = [band for each in zip(*map(matrices_of, pieces), strict=True) for band in each]
    name = dtype_of(tensor) if dtype in VALUE_DTYPES else "float32"
    return Bands(tuple(tensor.shape), name, bands, transposed)
