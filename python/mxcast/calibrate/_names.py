"""From a model's parameters to the tensors of its checkpoint.

As it loads, transformers renames tensors, joins or splits them, and stacks experts. To follow that
back, each parameter gets a narrow stand-in that holds a number for each of its rows, and the
stand-ins are converted as if to be saved. What comes out says which rows each saved tensor has:

    experts.gate_up_proj   [[0 1 2 3]       experts.0.w1.weight [0 1]   experts.0.w3.weight [2 3]
                            [4 5 6 7]]      experts.1.w1.weight [4 5]   experts.1.w3.weight [6 7]
"""

import re
import sys
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from .. import _native
from ._file import Entry, FindFactor
from ._layer import Layer


class Namer:
    def __init__(self, model: Any) -> None:
        known = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
        self._model = model if isinstance(model, known) else None
        self._stored = {} if self._model is None else _stored_shapes(model)

    def entries(self, layers: dict[str, Layer]) -> dict[str, Entry]:
        """Some layers' statistics, by the names of the checkpoint's tensors."""
        # Gradients are averaged over all tokens, so that a layer that few reach counts for little.
        tokens = max([1, *(max(layer.tokens) for layer in layers.values())])
        # Only tensors of one numbered layer are ever joined.
        groups: dict[str, dict[str, Layer]] = defaultdict(dict)
        for name, layer in sorted(layers.items()):
            numbered = re.match(r".*?\.\d+\.", name)
            groups[numbered[0] if numbered else name.rsplit(".", 2)[0]][name] = layer
        entries = {}
        for group in groups.values():
            rows = _Rows(group)
            saved = (
                rows.stand_ins if self._model is None else _as_saved(self._model, rows.stand_ins)
            )
            for name, stand_in in saved.items():
                if (numbers := _row_numbers(stand_in)) is not None:
                    entries[name] = rows.entry(numbers, tokens)
        if self._model is None or not self._stored:
            return entries
        return _as_stored(entries, self._stored, str(self._model.base_model_prefix))


class _Rows:
    """The rows of some layers, numbered from zero, layer by layer and expert by expert."""

    def __init__(self, layers: dict[str, Layer]) -> None:
        self.stand_ins: dict[str, torch.Tensor] = {}
        self._matrices = [(each, e) for each in layers.values() for e in range(len(each.tokens))]
        heights = torch.tensor([layer.row_means.shape[1] for layer, _ in self._matrices])
        self._ends = heights.cumsum(0)
        self._means = torch.cat([each.row_means.flatten().cpu() for each in layers.values()])
        self._gradient_squares = torch.cat(
            [each.gradient_squares.flatten().cpu() for each in layers.values()]
        )
        first = 0
        for name, layer in layers.items():
            numbers = first + torch.arange(layer.row_means.numel()).view(layer.row_means.shape)
            first += numbers.numel()
            numbers = numbers if layer.is_stack else numbers[0]
            self.stand_ins[name] = torch.stack([numbers] * 2, -2 if layer.is_transposed else -1)

    def entry(self, numbers: torch.Tensor, tokens: int) -> Entry:
        """For a matrix or stack of these rows. Rows that are joined have the same input."""
        experts = numbers.shape[:-1]
        firsts = torch.bucketize(numbers[..., 0].flatten().contiguous(), self._ends, right=True)
        matrices = [self._matrices[index] for index in firsts.tolist()]
        counts = torch.tensor([layer.tokens[expert] for layer, expert in matrices])
        squares = torch.stack([layer.input_squares[expert].cpu() for layer, expert in matrices])
        amax = torch.stack([layer.input_amax[expert].cpu() for layer, expert in matrices])
        has_gradients = matrices[0][0].has_gradients
        return Entry(
            importance=(squares / counts.clamp(min=1)[:, None]).view(*experts, -1),
            input_noise=torch.stack([layer.input_noise(e) for layer, e in matrices]).view(
                *experts, -1
            ),
            input_amax=amax.view(experts),
            sensitivity=self._gradient_squares[numbers] / tokens if has_gradients else None,
            tokens=counts.view(experts),
            fingerprint=self._means[numbers].mean().view(1),
            factors=[
                find
                for index, rows in zip(
                    firsts.tolist(), numbers.flatten(0, -2) if experts else [numbers], strict=True
                )
                for find in self._factors(index, rows, tokens)
            ],
        )

    def _factors(self, index: int, numbers: torch.Tensor, tokens: int) -> list[FindFactor | None]:
        """For these rows, of which the first is in the matrix of this index."""
        layer, expert = self._matrices[index]
        inputs, height = layer.inputs.get(expert), layer.row_means.shape[1]
        rows = (numbers - (self._ends[index] - height)).to(layer.row_means.device)
        is_of_one = bool(((rows >= 0) & (rows < height)).all())
        outputs = layer.outputs if is_of_one else None
        return [
            inputs.input_factor if inputs else None,
            partial(outputs.output_factor, rows, tokens) if outputs else None,
        ]


def _row_numbers(stand_in: torch.Tensor) -> torch.Tensor | None:
    """Drops the axis of the inputs, wherever it has gone. `None` if it has not stayed whole."""
    for axis in (-1, -2) if stand_in.dim() in (2, 3) else ():
        if stand_in.shape[axis] == 2 and torch.equal(*stand_in.unbind(axis)):
            return stand_in.select(axis, 0).long()
    return None


def _as_saved(model: Any, stand_ins: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    from transformers.core_model_loading import revert_weight_conversion

    try:
        return dict(revert_weight_conversion(model, dict(stand_ins)))
    except (RuntimeError, ValueError) as error:
        # A conversion that reshapes the inputs' axis cannot take a stand-in.
        names = ", ".join(stand_ins)
        warnings.warn(f"left out {names}, whose saved form is unknown: {error}", stacklevel=4)
        return {}


def _stored_shapes(model: Any) -> dict[str, list[int]]:
    """The shapes in the checkpoint that the model came from, if it is on this machine."""
    from huggingface_hub import try_to_load_from_cache

    folder = Path(model.name_or_path)
    if not model.name_or_path:
        return {}
    if not folder.is_dir():
        revision = getattr(model.config, "_commit_hash", None)
        try:
            config = try_to_load_from_cache(model.name_or_path, "config.json", revision=revision)
        except ValueError:  # It is no id, but a folder that has gone.
            return {}
        if not isinstance(config, str):
            return {}
        folder = Path(config).parent
    shapes: dict[str, list[int]] = {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            shapes |= {name: file.get_slice(name).get_shape() for name in file.keys()}
    if shapes and "quantization_config" in (folder / "config.json").read_text(encoding="utf-8"):
        return {name: shape for name, shape, *_ in _native.Checkpoint(folder).tensors()}
    return shapes


def _as_stored(
    entries: dict[str, Entry], stored: dict[str, list[int]], prefix: str
) -> dict[str, Entry]:
    """A model with a head loads the checkpoint of one without, and the other way round, so names
    may differ by a prefix. A head that is tied to the embedding is not stored at all."""
    found = {}
    for name, entry in entries.items():
        for spelling in (name, f"{prefix}.{name}", name.removeprefix(f"{prefix}.")):
            if entry.importance.shape[-1] in stored.get(spelling, [])[-2:]:
                found[spelling] = entry
                break
    return found
