from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar, final

from ._request import Source

__all__ = [
    "FORMATS",
    "SCHEMES",
    "VERSION",
    "Codec",
    "Format",
    "Layout",
    "Recipe",
    "Tensor",
    "amax",
    "check_rotation",
    "decode",
    "dequantize",
    "encode",
    "fake_quantize",
    "fake_scratch_len",
    "matmul",
    "matmul_scratch_len",
    "quantize",
    "reorder_scales",
    "with_default_float_mode",
]

VERSION: str
FORMATS: list[str]
SCHEMES: list[str]

_Result = TypeVar("_Result")
_Rounding: TypeAlias = tuple[str | None, int | None, int]
_Place: TypeAlias = tuple[int | None, int | None]
_Values: TypeAlias = tuple[Tensor, str]
_Parts: TypeAlias = tuple[Layout, Tensor, Tensor, Tensor | None, Tensor | None, bool]
_Rotation: TypeAlias = tuple[int, int] | None
_Counts: TypeAlias = tuple[int | None, int | None]
_Layer: TypeAlias = tuple[_Parts, Tensor | None, tuple[int, Tensor] | None]

@final
class Format:
    def __new__(cls, name: str) -> Format: ...
    @property
    def name(self) -> str: ...
    @property
    def storage_bits(self) -> int: ...
    @property
    def is_narrow(self) -> bool: ...
    @property
    def is_float(self) -> bool: ...
    def packed_len(self, len: int) -> int: ...

@final
class Codec:
    def __new__(
        cls, format: Format, scale_exp: int, overflow: str | None, rounding: _Rounding
    ) -> Codec: ...
    def encode(self, value: float) -> int: ...
    def encode_text(self, text: str) -> int: ...
    def decode(self, code: int) -> float: ...

@final
class Recipe:
    def __new__(
        cls,
        scheme: str,
        scale_rule: str | None,
        rounding: _Rounding,
        given: tuple[float | None, float | None],
        scale_layout: str,
        orientation: str,
        blocks: tuple[bool, _Rotation, _Rotation],
    ) -> Recipe: ...
    def layout(self, rows: int, cols: int, parts: _Counts) -> Layout: ...

@final
class Layout:
    def __new__(
        cls,
        scheme: str,
        rows: int,
        cols: int,
        scale_layout: str,
        rotation: _Rotation,
        parts: _Counts,
    ) -> Layout: ...
    @property
    def scheme(self) -> str: ...
    @property
    def element_format(self) -> str | None: ...
    @property
    def scale_format(self) -> str: ...
    @property
    def has_global_scale(self) -> bool: ...
    def shapes(self, leading: Sequence[int]) -> list[list[int]]: ...
    def starts_of_rows(self, start: int, end: int) -> tuple[list[int], bool]: ...

@final
class Tensor:
    def __new__(cls, capsule: object) -> Tensor: ...
    @property
    def is_matrix(self) -> bool: ...
    @property
    def is_dense(self) -> bool: ...
    @property
    def is_cuda(self) -> bool: ...

def quantize(
    place: _Place,
    recipe: Recipe,
    x: _Values,
    source: Source,
    outs: tuple[_Parts, _Parts | None, Tensor | None],
) -> None: ...
def fake_quantize(
    place: _Place, recipe: Recipe, x: _Values, source: Source, out: tuple[Tensor, Tensor | None]
) -> None: ...
def fake_scratch_len(recipe: Recipe, layout: Layout) -> int: ...
def dequantize(place: _Place, parts: _Parts, rows: Tensor | None, out: _Values) -> None: ...
def reorder_scales(place: _Place, parts: _Parts, layout: Layout, out: Tensor) -> None: ...
def check_rotation(rotation: _Rotation) -> None: ...
def amax(place: _Place, x: _Values, out: Tensor) -> None: ...
def encode(place: _Place, codec: Codec, x: _Values, out: Tensor) -> None: ...
def decode(place: _Place, codec: Codec, codes: Tensor, out: _Values) -> None: ...
def matmul(
    place: _Place, x: _Values, layer: _Layer, out: _Values, scratch: Tensor | None
) -> None: ...
def matmul_scratch_len(rows: int, cols: int) -> int: ...
def with_default_float_mode(work: Callable[[], _Result]) -> _Result: ...
