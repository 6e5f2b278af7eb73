"""The weights of a module that could be packed, as the command would find them in its files."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._arguments import name_of
from ._packed import PackedWeight
from ._packer import Candidate, Options, Packer

Filter = Callable[[nn.Module, str], bool]
# What PEFT's modules call the model or the layer that they wrap. All else in them is an adapter's.
WRAPPED = "base_model", "model", "base_layer"


class Place(NamedTuple):
    layer: nn.Module
    key: str
    layer_name: str
    """Within the module that the caller gave, without PEFT's wrappers."""

    @property
    def weight(self) -> Tensor:
        weight = self.layer._parameters[self.key]
        assert weight is not None
        return weight


@dataclass
class Part:
    """A transformers model, or all that lies outside any."""

    model: Any = None
    places: dict[str, Place] = field(default_factory=dict)
    """By each weight's name in the part's checkpoint, where it has one of its own."""
    rearranged: list[str] = field(default_factory=list)
    """The weights that transformers joins, splits or stacks as it loads them."""

    def stored_as(self, name: str) -> list[str]:
        """The checkpoint's weights that one was made from."""
        if name not in self.rearranged:
            return [name]
        from ._transformers.names import stored_names

        return stored_names(self.model, name, self.places[name].weight)


def parts_of(module: nn.Module) -> list[Part]:
    parts, seen = [Part()], set()

    def visit(layer: nn.Module, name: str, part: Part, name_in_part: str) -> None:
        if layer in seen:
            return
        seen.add(layer)
        if any(each.__module__.startswith("peft.") for each in type(layer).__mro__):
            for key, child in layer.named_children():
                if key in WRAPPED:
                    visit(child, name, part, name_in_part)
            return
        if part.model is None and is_transformers(layer):
            parts.append(part := Part(layer))
            name_in_part = ""
        elif not name_in_part and part.model is None and layer._parameters:
            # A layer by itself needs a name, since the choice goes by names.
            name_in_part = "layer"
        for key, _ in layer.named_parameters(recurse=False):
            part.places[f"{name_in_part}.{key}".lstrip(".")] = Place(layer, key, name)
        for key, child in layer.named_children():
            visit(child, f"{name}.{key}".lstrip("."), part, f"{name_in_part}.{key}".lstrip("."))

    visit(module, "", parts[0], "")
    for part in parts[1:]:
        from ._transformers.names import renamings

        renamed = renamings(part.model, {name: place.weight for name, place in part.places.items()})
        part.rearranged = [name for name in part.places if name not in renamed]
        part.places = {renamed.get(name, name): place for name, place in part.places.items()}
    return parts


def is_transformers(module: nn.Module) -> bool:
    library = sys.modules.get("transformers.modeling_utils")
    return isinstance(module, getattr(library, "PreTrainedModel", ()))


def packers(
    module: nn.Module, options: Options, filter: Filter | None
) -> list[tuple[Part, Packer]]:
    """A plan for each part that has anything to pack."""
    parts = parts_of(module)
    uses = Counter(id(place.weight) for part in parts for place in part.places.values())
    found = []
    for part in parts:
        candidates = list(candidates_in(part, uses, filter))
        if any(each.is_wanted is not False for each in candidates):
            found.append((part, packer_for(part, candidates, options, filter is not None)))
    if not found:
        raise ValueError("nothing to quantize: no plain linear layer or experts were chosen")
    return found


def candidates_in(part: Part, uses: Counter[int], filter: Filter | None) -> Iterator[Candidate]:
    for name, place in part.places.items():
        (layer, key, layer_name), weight = place, place.weight
        if not weight.is_floating_point() or isinstance(weight, PackedWeight):
            continue
        is_experts = weight.ndim == 3 and holds_experts(layer, layer_name)
        is_wanted = (
            None if is_experts or isinstance(layer, nn.Linear) and key == "weight" else False
        )
        if is_wanted is None and (filter is not None or uses[id(weight)] > 1):
            is_wanted = filter is not None and bool(filter(layer, layer_name))
        transposed = has_transposed_experts(layer) if is_experts else None
        yield Candidate(name, weight.shape, name_of(weight.dtype), is_wanted, transposed)


def packer_for(
    part: Part, candidates: list[Candidate], options: Options, is_chosen: bool
) -> Packer:
    options = replace(options, is_for_engines=part.model is not None and not is_chosen)
    stored_as = {}
    if part.model is not None:
        from ._transformers.names import one_for_each_matrix, source_of

        options = replace(
            options, config=part.model.config.to_json_string(), source=source_of(part.model)
        )
        for name in part.rearranged if options.calibration is not None else ():
            stored_as[name] = one_for_each_matrix(part.stored_as(name))
    return Packer(
        candidates, options, lambda name: part.places[name].weight.detach().cpu(), stored_as
    )


def holds_experts(layer: nn.Module, name: str) -> bool:
    return name.endswith("experts") or type(layer).__name__.endswith("Experts")


def has_transposed_experts(layer: Any) -> bool:
    if hasattr(layer, "is_transposed") or not hasattr(layer, "gate_up_proj"):
        return bool(getattr(layer, "is_transposed", False))
    # With H hidden and I inner values, they are [2I, H] and [H, I], or else [H, 2I] and [I, H].
    return bool(layer.gate_up_proj.shape[1] == layer.down_proj.shape[2])
