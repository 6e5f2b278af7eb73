"""Loading a transformers model whose weights stay packed."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._checkpoints import Entry, Reader
from ._packed import PackedWeight
from ._rearranging import Arrangement
from ._saving import save_pretrained


def load_model(
    folder_or_id: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | str | None = None,
    packed: bool = True,
    **options: Any,
) -> Any:
    """A transformers model from any checkpoint that mxcast reads, with `PackedWeight`s.

    Args:
        folder_or_id: A folder, or a Hugging Face id such as OWNER/NAME[@REVISION].
        dtype: That of the activations and the plain weights: by default the config's.
        packed: If false, every weight is decoded, and the model is a plain one.
        options: For `from_pretrained`, such as `attn_implementation`.
    """
    import transformers

    for refused, instead in {"device_map": "device", "torch_dtype": "dtype"}.items():
        if refused in options:
            raise TypeError(f"load_model takes {instead}, not {refused}")
    if isinstance(dtype, str):
        dtype = None if dtype == "auto" else getattr(torch, _native.value_dtype(dtype))
    if Path(folder_or_id).is_file():
        raise NotADirectoryError(f"{folder_or_id} is neither a model's folder nor an id")
    reader = Reader(_native.Checkpoint(folder_or_id, isinstance(folder_or_id, str)), "torch")
    folder = reader.checkpoint.path
    config = transformers.AutoConfig.from_pretrained(folder)
    for each in (config, config.get_text_config()):
        for key in ("quantization_config", "compression_config", "quantization"):
            vars(each).pop(key, None)
    name = (config.architectures or ["no architecture"])[0]
    if not hasattr(transformers, name):
        raise ValueError(f"the config of {folder_or_id} names {name}, which transformers lacks")
    floats = (entry.dtype for entry in reader.entries if "float" in entry.dtype)
    dtype = dtype or config.dtype or getattr(torch, next(floats, "float32"))

    weights = Weights(reader, dtype, packed)
    model, report = getattr(transformers, name).from_pretrained(
        None,
        config=config,
        state_dict=weights.by_name(config.get_text_config().model_type),
        dtype=dtype,
        output_loading_info=True,
        **options,
    )
    # transformers would go on with random weights in their place.
    if missing := report["missing_keys"]:
        raise ValueError(f"{folder_or_id} does not fit {name}: it has no {min(missing)}")
    model.name_or_path = model.config.name_or_path = os.fspath(folder_or_id)
    if model.can_generate() and "generation_config" not in options:
        model.generation_config = generation_config_in(folder)
    if packed and weights.packed_elements:
        freeze(model, weights.packed_elements)
        model.save_pretrained = partial(save_pretrained, model)
    return model.to(device)


def generation_config_in(folder: Path) -> Any:
    from transformers import GenerationConfig

    if (folder / "generation_config.json").exists():
        return GenerationConfig.from_pretrained(folder)
    return GenerationConfig.from_pretrained(folder, "config.json", _from_model_config=True)


class Unread:
    """transformers reads a weight by slicing it, and lets it go once it has been merged."""

    def __init__(self, read: Callable[[], Tensor]) -> None:
        self.read = read

    def __getitem__(self, everything: object) -> Tensor:
        return self.read()


class Weights:
    def __init__(self, reader: Reader, dtype: torch.dtype, packed: bool) -> None:
        self.reader, self.dtype, self.packed = reader, dtype, packed
        self.packed_elements: dict[str, int] = {}

    def by_name(self, model_type: str) -> dict[str, Unread]:
        leftovers = set(self.reader.checkpoint.leftovers())
        entries = (entry for entry in self.reader.entries if entry.name not in leftovers)
        unread = {entry.name: Unread(partial(self.read, entry)) for entry in entries}
        return with_stacked_experts(unread) if model_type == "llama4_text" else unread

    def read(self, entry: Entry) -> Tensor:
        pieces = tuple(self.reader.read(entry))
        if not entry.is_quantized:
            return pieces[0]
        if len(entry.shape) not in (2, 3):
            return pieces[0].dequantize("float32")
        weight = PackedWeight(Arrangement(pieces, self.dtype, entry.transposed))
        self.packed_elements[entry.name] = weight.numel()
        return weight if self.packed else weight.dequantize()


def with_stacked_experts(unread: dict[str, Unread]) -> dict[str, Unread]:
    """Other tools store Llama 4's experts as linear layers, which transformers does not merge."""

    def stacked(*projections: list[Unread]) -> Tensor:
        stacks = [torch.stack([each.read() for each in experts]) for experts in projections]
        return torch.cat(stacks, 1).mT.contiguous()

    for first in [name for name in unread if name.endswith(".experts.0.down_proj.weight")]:
        module, count = first.removesuffix(".0.down_proj.weight"), 0
        while f"{module}.{count}.down_proj.weight" in unread:
            count += 1
        gate, up, down = (
            [unread.pop(f"{module}.{expert}.{name}_proj.weight") for expert in range(count)]
            for name in ("gate", "up", "down")
        )
        unread[f"{module}.gate_up_proj"] = Unread(partial(stacked, gate, up))
        unread[f"{module}.down_proj"] = Unread(partial(stacked, down))
    return unread


def freeze(model: torch.nn.Module, elements_read: dict[str, int]) -> None:
    packed = [weight for weight in model.parameters() if isinstance(weight, PackedWeight)]
    for weight in packed:
        weight.requires_grad_(False)
    read, kept = sum(elements_read.values()), sum(weight.numel() for weight in packed)
    if kept < read:
        warnings.warn(
            f"{1 - kept / read:.1%} of the quantized weights are held decoded, because "
            "transformers reorders or merges them in a way that their blocks do not allow",
            stacklevel=3,
        )
