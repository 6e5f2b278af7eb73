"""`save_pretrained` for a model with packed weights."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from .. import _native
from .._checkpoints import as_stored


def save_pretrained(
    model: Any,
    save_directory: str | os.PathLike[str],
    *,
    state_dict: dict[str, Tensor] | None = None,
    engines: Sequence[str] | None = None,
    max_shard_size: object = None,
    safe_serialization: object = None,
) -> None:
    """Writes the folder that `mxcast quantize` would, with the weights in one safetensors file.

    `engines` is the command's `--for`. transformers' own callers pass the last two arguments, which
    change nothing here.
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
    tensors = as_stored({name: tensor.cpu() for name, tensor in state.items()})
    plain, engines = (
        model.config.to_json_string(),
        [engines] if isinstance(engines, str) else engines,
    )
    # Each file is moved into place, which replaces a link rather than writing through it.
    with TemporaryDirectory(prefix=".mxcast-", dir=folder) as unfinished:
        weights = Path(unfinished, "model.safetensors")
        config = _native.save(weights, tensors, {"format": "pt"}, plain, engines)
        Path(unfinished, "config.json").write_text(config or plain, encoding="utf-8")
        if model.can_generate():
            model.generation_config.save_pretrained(unfinished)
        for file in Path(unfinished).iterdir():
            file.replace(folder / file.name)
