"""The strict codec, one value at a time."""

import operator
from numbers import Integral
from typing import SupportsFloat, SupportsIndex

from ._arguments import check_unmasked, codec_of, format_of, number, rounding_of
from ._native import Format


def encode_float(
    value: SupportsFloat,
    format: object,
    *,
    scale_exp: int = 0,
    overflow: str | None = None,
    rounding: str | None = None,
    seed: int | None = None,
    seed_offset: int = 0,
) -> int:
    """The code for a number. The options are those of `cast`.

    In float16, bfloat16, float32 and float64, `overflow` is "non-finite" by default, so Inf stays
    Inf. In every other format it is "saturate".

    >>> encode_float(1.5, "e2m1")
    3

    Raises:
        ValueError: For NaN in a format with none, or a negative value in an unsigned one. The
            second is an `OverflowError` too.
        TypeError: For a value that is not a number, or a format that is not a float.
    """
    codec = codec_of(
        float_format(format), scale_exp, overflow, rounding_of(rounding, seed, seed_offset)
    )
    nearest = number(value, "value")
    # An int may have more digits than a float, and must be rounded only once.
    if isinstance(value, Integral):
        return codec.encode_text(str(int(value)))
    return codec.encode(nearest)


def decode_float(code: SupportsIndex, format: object, *, scale_exp: int = 0) -> float:
    """The value of a code, times 2 to the power `scale_exp`.

    >>> decode_float(3, "e2m1")
    1.5

    Raises:
        ValueError: For a code that is negative, or wider than the format.
        TypeError: For a code that is not an int, or a format that is not a float.
    """
    check_unmasked(code, "code")
    return codec_of(float_format(format), scale_exp).decode(operator.index(code))


def float_format(kind: object) -> Format:
    format = format_of(kind)
    if not format.is_float:
        raise TypeError(f"{format.name} is not a float format")
    return format
