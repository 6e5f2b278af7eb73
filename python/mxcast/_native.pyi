from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, TypeAlias, TypeVar, final

from ._request import Source

__all__ = [
    "FORMATS",
    "MULTIPLIED",
    "SCHEMES",
    "VERSION",
    "Checkpoint",
    "Codec",
    "Format",
    "Layout",
    "Recipe",
    "Tensor",
    "amax",
    "check_rotation",
    "decode",
    "dequantize",
    "dequantize_directly",
    "encode",
    "encode_directly",
    "fake_quantize",
    "fake_quantize_directly",
    "fake_scratch_len",
    "fused_groups",
    "matmul",
    "matmul_directly",
    "matmul_scratch_len",
    "quantize",
    "quantize_directly",
    "reorder_scales",
    "run_command",
    "save",
    "with_default_float_mode",
]

VERSION: str
FORMATS: list[str]
SCHEMES: list[str]
MULTIPLIED: list[str]

_Result = TypeVar("_Result")
_Rounding: TypeAlias = tuple[str | None, int | None, int]
_Place: TypeAlias = tuple[int | None, int | None]
_Values: TypeAlias = tuple[Tensor, str]
_Parts: TypeAlias = tuple[Layout, Tensor, Tensor, Tensor | None, Tensor | None, bool]
_Rotation: TypeAlias = tuple[int, int] | None
_Counts: TypeAlias = tuple[int | None, int | None]
_Layer: TypeAlias = tuple[_Parts, Tensor | None, tuple[int, Tensor] | None]
_Changing: TypeAlias = tuple[object, object, object]
_Listed: TypeAlias = tuple[str, list[int], str, str | None, tuple[list[str], bool] | None]
_ToSave: TypeAlias = tuple[str, Sequence[int], str, Tensor | tuple[list[_Parts], bool]]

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
    @property
    def block_shape(self) -> tuple[int | None, int | None]: ...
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

@final
class Checkpoint:
    def __new__(cls, path: str | PathLike[str]) -> Checkpoint: ...
    @property
    def warnings(self) -> list[str]: ...
    def tensors(self) -> list[_Listed]: ...
    def leftovers(self) -> list[str]: ...
    def read_plain(self, name: str, out: Tensor) -> None: ...
    def read_quantized(self, name: str, matrix: int | None, out: _Parts) -> None: ...

def save(
    path: str | PathLike[str], tensors: list[_ToSave], metadata: dict[str, str], config: str | None
) -> tuple[str | None, list[str]]: ...
def fused_groups(modules: list[str]) -> list[list[int]]: ...
def run_command(arguments: list[str]) -> bool: ...
def quantize_directly(
    x: object, recipe: Recipe, changing: _Changing, threads: object, out: Any
) -> bool | None: ...
def fake_quantize_directly(
    x: object, recipe: Recipe, changing: _Changing, threads: object, out: object
) -> bool | None: ...
def dequantize_directly(q: Any, threads: object, out: object) -> bool | None: ...
def encode_directly(x: object, codec: Codec, threads: object, out: object) -> bool | None: ...
def matmul_directly(
    x: object, q: Any, bias: object, threads: object, out: object
) -> bool | None: ...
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
