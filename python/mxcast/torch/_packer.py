"""Packing weights with the bits and the choice of layers that the command would give them."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from .. import _native
from .._checkpoints import Reader
from ._rearranging import Arrangement


@dataclass(frozen=True)
class Options:
    scheme: str
    scale_rule: str | None = None
    calibration: str | os.PathLike[str] | None = None
    activations: str = "auto"
    config: str | None = None
    """The text of a transformers model's."""
    source: str = ""
    """The folder or the id that it came from."""
    is_for_engines: bool = True


class Candidate(NamedTuple):
    name: str
    shape: Sequence[int]
    dtype: str
    is_wanted: bool | None = None
    """`None` leaves it to the command's rules."""
    transposed_experts: bool | None = None


class Member(NamedTuple):
    """A weight that is to be packed."""

    name: str
    scheme: str
    scale_rule: str
    transposed: bool
    projections: int


class Packer:
    """`fetch` gives a plain weight on the CPU. It is asked for one fused group's at a time."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        options: Options,
        fetch: Callable[[str], Tensor],
        stored_as: dict[str, list[str]] | None = None,
    ) -> None:
        self.native, self.fetch = (
            _native.Packing(candidates, options, stored_as or {}, fetch),
            fetch,
        )
        self.groups = [list(map(Member._make, group)) for group in self.native.groups()]
        self.quantization: dict[str, Any] | None = json.loads(self.native.quantization() or "null")

    def pack(self, group: int, dtype: Any) -> dict[str, Arrangement]:
        reader = Reader(self.native.pack(group, self.fetch), "torch")
        return {
            entry.name: Arrangement(tuple(reader.read(entry)), dtype, entry.transposed)
            for entry in reader.entries
        }
