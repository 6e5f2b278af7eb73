"""Casts with no scales: of arrays, and of one value by the strict codec."""

from __future__ import annotations

from typing import TYPE_CHECKING, SupportsFloat, SupportsIndex

from . import _native, _options
from ._arguments import Array
from ._dispatch import call

if TYPE_CHECKING:
    from typing_extensions import Unpack


def cast(
    x: Array, to: object, *, out: Array | None = None, **options: Unpack[_options.Cast]
) -> Array:
    """Encodes float32, float16 or bfloat16 values to a narrow format's codes, or decodes them.

    Codes are uint8, or float32 for tf32, and have x's shape. 4- and 6-bit ones are packed along the
    last axis; if its codes do not fill whole bytes, the result has one axis.

    >>> import mxcast, numpy as np
    >>> codes = mxcast.cast(np.array([0.5, -6, 100], np.float32), "e2m1")
    >>> codes.tolist()
    [241, 7]
    >>> mxcast.cast(codes, "float32", source="e2m1", shape=(3,)).tolist()
    [0.5, -6.0, 6.0]

    Args:
        to: One of `FORMATS`, an alias, or a dtype. A narrow one encodes, and a wide one decodes.
        out: Filled and returned, in place of a new array.
        source: The format to decode, unless x's dtype tells.
        shape: The shape to decode to. By default it is that of `out`, or else of whole rows.
        scale_exp: Encoding divides by 2 to this power, and decoding multiplies.
        overflow: "saturate" (the default), or "non-finite".
        rounding: "rne", "sr", or for e8m0fnu and e5m3fnu "zero" or "up". The default is "rne", but
            "up" for e8m0fnu. "sr" with no seed draws one, as `quantize` does.
        seed, seed_offset: Round stochastically. Element `i` takes word `seed_offset + i` of the
            seed's stream.
        threads: The most CPU threads to use.
    """
    result: Array = call("cast", x, dict(options, x=x, to=to, out=out))
    return result


def encode_float(value: SupportsFloat, format: object, **options: Unpack[_options.Encode]) -> int:
    """The code for a number. The options are those of `cast` for encoding.

    In float16, bfloat16, float32 and float64, `overflow` is "non-finite" by default, so Inf stays
    Inf. In every other format it is "saturate".

    >>> encode_float(1.5, "e2m1")
    3

    Raises:
        ValueError: For NaN in a format with none, or a negative value in an unsigned one. The
            second is an `OverflowError` too.
        TypeError: For a value that is not a number, or a format that is not a float.
    """
    return _native.encode_float(value, format, options)


def decode_float(code: SupportsIndex, format: object, *, scale_exp: int = 0) -> float:
    """The value of a code, times 2 to the power `scale_exp`.

    >>> decode_float(3, "e2m1")
    1.5

    Raises:
        ValueError: For a code that is negative, or wider than the format.
        TypeError: For a code that is not an int, or a format that is not a float.
    """
    return _native.decode_float(code, format, scale_exp)
