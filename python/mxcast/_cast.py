"""Casts with no scales."""

from collections.abc import Iterable
from functools import lru_cache

from . import _eager, _native
from ._arguments import Array, codec_of, format_of
from ._codes import Cast
from ._tracing import is_eager_tensor, way_for, without_gradient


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
    if (
        out is not None
        and (source, shape, rounding, seed) == (None, None, None, None)
        and type(scale_exp) is type(seed_offset) is int
        and seed_offset == 0
        and is_eager_tensor(x)
        and (codec := plain_codec(to, scale_exp, overflow))
        and _native.encode_directly(x, codec, threads, out)
    ):
        return out
    request = Cast(to, source, shape, scale_exp, overflow, rounding, seed, seed_offset, threads)
    result: Array = way_for(x, _eager).cast(without_gradient(x), request, out)
    return result


@lru_cache(maxsize=256)
def plain_codec(to: object, scale_exp: int, overflow: str | None) -> _native.Codec | None:
    target = format_of(to)
    return codec_of(target, scale_exp, overflow) if target.is_narrow else None
