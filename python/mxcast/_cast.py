"""Casts with no scales."""

import math
from collections.abc import Iterable
from typing import Any

from . import _native
from ._arguments import (
    PACKED_DTYPES,
    Array,
    Shape,
    check_holds,
    check_shape,
    codec_of,
    dtype_of,
    format_of,
    rounding_of,
    shape_of,
    storage_dtype,
    value_dtype,
)
from ._call import Call
from ._native import Codec, Format


def cast(
    x: Array,
    to: object,
    *,
    source: object = None,
    shape: Iterable[int] | None = None,
    scale_exp: int = 0,
    overflow: str | None = None,
    rounding: str | None = None,
    seed: int | None = None,
    seed_offset: int = 0,
    threads: int | None = None,
    out: Array | None = None,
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
        source: The format to decode, unless x's dtype tells.
        shape: The shape to decode to. By default it is that of `out`, or else of whole rows.
        scale_exp: Encoding divides by 2 to this power, and decoding multiplies.
        overflow: "saturate" (the default), or "non-finite".
        rounding: "rne", "sr", or for e8m0fnu and e5m3fnu "zero" or "up". The default is "rne", but
            "up" for e8m0fnu.
        seed: Rounds stochastically. Element `i` takes word `seed_offset + i` of the seed's stream.
            Give each call its own; "sr" with none uses 0, and warns.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of a new array.
    """
    call, target = Call(x, threads), format_of(to)
    if out is not None:
        call.library.check_owns(out, "out")
    result: Array
    if target.is_narrow:
        if source is not None or shape is not None:
            raise ValueError(f"source and shape are for decoding, and {target.name} is narrow")
        codec = codec_of(target, scale_exp, overflow, rounding_of(rounding, seed, seed_offset))
        result = encode(call, x, target, codec, out)
    elif (overflow, rounding, seed, seed_offset) != (None, None, None, 0):
        raise ValueError("decoding always rounds to nearest even, and overflows to Inf")
    else:
        format = format_in(x) if source is None else format_of(source)
        result = decode(call, x, format, scale_exp, target, shape, out)
    call.finish()
    return result


def encode(call: Call, x: Any, format: Format, codec: Codec, out: Any) -> Any:
    dtype, shape = value_dtype(x.dtype), packed_shape(format, tuple(x.shape))
    if out is not None:
        check_holds(out, format.name, "out")
        check_shape(out.shape, shape, "out")
    values, (out, codes) = call.read(x), call.output(out, shape, storage_dtype(format.name))
    _native.encode(call.place, codec, (values, dtype), codes)
    return out


def decode(
    call: Call,
    codes: Any,
    format: Format,
    scale_exp: int,
    target: Format,
    shape: Iterable[int] | None,
    out: Any,
) -> Any:
    check_holds(codes, format.name, f"{format.name} codes")
    if shape is None:
        shape = unpacked_shape(format, tuple(codes.shape)) if out is None else out.shape
    shape = shape_of(shape)
    flat, packed = (math.prod(packed_shape(format, shape)),), packed_shape(format, shape)
    check_shape(codes.shape, flat if len(codes.shape) == 1 else packed, "the codes")
    tensor, (out, values) = call.read(codes), call.values_output(out, shape, target.name)
    _native.decode(call.place, codec_of(format, scale_exp), tensor, values)
    return out


def format_in(codes: Any) -> Format:
    dtype = dtype_of(codes)
    for format, packed in PACKED_DTYPES.items():
        if format and packed == dtype:
            return Format(format)
    raise TypeError(f"decoding needs source, a narrow format, since {dtype} does not name one")


def packed_shape(format: Format, shape: Shape) -> Shape:
    total = format.packed_len(math.prod(shape))
    if format.storage_bits >= 8:
        return shape
    if shape and shape[-1] * format.storage_bits % 8 == 0:
        return (*shape[:-1], format.packed_len(shape[-1]))
    return (total,)


def unpacked_shape(format: Format, shape: Shape) -> Shape:
    if format.storage_bits >= 8:
        return shape
    if shape and shape[-1] * 8 % format.storage_bits == 0:
        return (*shape[:-1], shape[-1] * 8 // format.storage_bits)
    raise ValueError(f"decoding needs shape, since {shape} is not whole rows of {format.name}")
