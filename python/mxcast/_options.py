"""The options of the functions that round. Every one may be `None`, which leaves its default."""

from collections.abc import Iterable
from typing import Any, TypedDict

from ._hadamard import Hadamard


class Rounding(TypedDict, total=False):
    rounding: str | None
    seed: Any
    seed_offset: Any


class Blocks(Rounding, total=False):
    scale_rule: str | None
    global_scale: Any
    global_amax: Any
    square_blocks: bool
    rotation: Hadamard | None
    stacked: bool
    threads: int | None


class FakeQuantize(Blocks, total=False):
    group_ends: Any
    importance: Any
    orientation: str


class Quantize(FakeQuantize, total=False):
    scale_layout: str
    rows: Any


class QuantizeBoth(Blocks, total=False):
    scale_layout: str
    column_rotation: Hadamard | None


class Encode(Rounding, total=False):
    scale_exp: int
    overflow: str | None


class Cast(Encode, total=False):
    source: object
    shape: Iterable[int] | None
    threads: int | None
