"""Encoding to codes with no scales and back, and the shapes that codes have."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._arguments import (
    PACKED_DTYPES,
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


class Cast(NamedTuple):
    to: object
    source: object
    shape: Iterable[int] | None
    scale_exp: int
    overflow: str | None
    rounding: str | None
    seed: int | None
    seed_offset: int
    threads: int | None


def cast(x: Any, request: Cast, out: Any) -> Any:
    to, source, shape, scale_exp, overflow, rounding, seed, seed_offset, threads = request
    call, target = Call(x, threads), format_of(to)
    if out is not None:
        call.library.check_owns(out, "out")
    if target.is_narrow:
        if source is not None or shape is not None:
            raise ValueError(f"source and shape are for decoding, and {target.name} is narrow")
        words = rounding_of(rounding, seed, seed_offset, stacklevel=4)
        codec = codec_of(target, scale_exp, overflow, words)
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
