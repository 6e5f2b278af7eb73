"""Checks of arguments: types, formats, shapes and numbers."""

import math
import operator
import re
import sys
import warnings
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex, TypeVar

from ._native import Codec, Format, with_default_float_mode

Array = TypeVar("Array")
Shape = tuple[int, ...]
Rounding = tuple[str | None, int | None, int]

LARGEST_WORD = 2**64 - 1
VALUE_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# ml_dtypes' 4- and 6-bit types are missing because they take a byte an element. `None` is MXINT8's.
PACKED_DTYPES = {
    "e4m3fn": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e8m0fnu": "float8_e8m0fnu",
    "e2m1": "float4_e2m1fn_x2",
    None: "int8",
}


def is_dtype(kind: object) -> bool:
    return type(kind).__name__.lower().endswith("dtype") or hasattr(kind, "newbyteorder")


def name_of(kind: object) -> str:
    """The name in a string, a library's dtype, or a scalar class such as `numpy.float32`."""
    if isinstance(kind, str):
        return kind
    if isinstance(kind, type):
        return kind.__name__
    if is_dtype(kind):
        return str(getattr(kind, "name", kind)).removeprefix("torch.")
    raise TypeError(f"expected the name of a format, or a dtype, not {kind!r}")


def format_of(kind: object) -> Format:
    name = name_of(kind)
    if re.fullmatch(r"u?int(8|16|32|64)?|bool|complex\d*", name):
        raise TypeError(f"{name} is not a float format")
    return Format(name)


def dtype_of(array: Any) -> str:
    return name_of(array.dtype)


def value_dtype(kind: object) -> str:
    """The array libraries' name for one of the three types that the library computes on."""
    name = name_of(kind)
    if name in VALUE_DTYPES.values():
        return name
    try:
        return VALUE_DTYPES[Format(name).name]
    except (KeyError, ValueError):
        raise TypeError(f"values must be float32, float16 or bfloat16, not {name}") from None


def storage_dtype(format: str | None) -> str:
    """The type of the arrays in which mxcast returns a format's codes."""
    return "float32" if format in ("f32", "tf32") else "uint8"


def check_holds(array: Any, format: str | None, what: str) -> None:
    allowed = [storage_dtype(format), *filter(None, [PACKED_DTYPES.get(format)])]
    if dtype_of(array) not in allowed:
        raise TypeError(f"{what} must be {' or '.join(allowed)}, not {dtype_of(array)}")


def check_unmasked(x: object, what: str) -> None:
    """Refuses a NumPy masked array that hides values. Its memory holds them as if they counted."""
    # NumPy imports this module on first use, and until then there is no masked array.
    masked: Any = sys.modules.get("numpy.ma")
    if isinstance(x, getattr(masked, "MaskedArray", ())) and masked.is_masked(x):
        raise ValueError(
            f"{what} has masked values, and mxcast has no masks: "
            "pass its .filled(0), or its .data to ignore the mask"
        )


def integer(value: SupportsIndex, what: str, lowest: int, highest: int) -> int:
    check_unmasked(value, what)
    value = operator.index(value)
    if not lowest <= value <= highest:
        raise OverflowError(f"{what} must be from {lowest} to {highest}")
    return value


def rounding_of(name: str | None, seed: int | None, offset: int, stacklevel: int = 3) -> Rounding:
    """By default, the warning names the line that called this function's caller."""
    if name == "sr" and seed is None:
        warnings.warn(
            'rounding="sr" with no seed uses seed 0, so every call adds the same noise and the '
            "error never averages out: pass a new seed to each call, or seed=0 to keep this",
            stacklevel=stacklevel,
        )
    seed = None if seed is None else integer(seed, "seed", 0, LARGEST_WORD)
    return name, seed, integer(offset, "seed_offset", 0, LARGEST_WORD)


def codec_of(
    format: Format,
    scale_exp: int,
    overflow: str | None = None,
    rounding: Rounding = (None, None, 0),
) -> Codec:
    return Codec(format, integer(scale_exp, "scale_exp", -128, 127), overflow, rounding)


def shape_of(lengths: Iterable[SupportsIndex]) -> Shape:
    shape = tuple(map(operator.index, lengths))
    if any(length < 0 for length in shape):
        raise ValueError(f"the shape {shape} has a negative length")
    return shape


def check_shape(given: Iterable[int], expected: Shape, what: str) -> None:
    if tuple(given) != expected:
        raise ValueError(f"wrong shape for {what}: expected {expected}, got {tuple(given)}")


def number(value: Any, what: str) -> float:
    """`float(value)`, which would also parse text."""
    if not isinstance(value, SupportsFloat) or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{what} must be one number, not {type(value).__name__}")
    check_unmasked(value, what)
    # In the caller's mode, a subnormal float32 might widen to zero.
    return with_default_float_mode(lambda: float(value.item() if hasattr(value, "item") else value))
