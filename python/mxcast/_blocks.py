"""Quantizing in blocks, and back."""

from collections.abc import Callable
from typing import Any, SupportsFloat

from . import _native
from ._arguments import (
    Array,
    Shape,
    check_holds,
    check_shape,
    dtype_of,
    number,
    rounding_of,
    storage_dtype,
)
from ._call import Call
from ._native import Layout, Recipe, Tensor
from ._quantized import Quantized, as_matrix

Parts = tuple[Layout, Tensor, Tensor, Tensor | None]


def quantize(
    x: Array,
    scheme: str,
    *,
    scale_rule: str | None = None,
    rounding: str | None = None,
    seed: int | None = None,
    seed_offset: int = 0,
    global_scale: Array | SupportsFloat | None = None,
    global_amax: Array | SupportsFloat | None = None,
    scale_layout: str = "linear",
    orientation: str = "rows",
    threads: int | None = None,
    out: Quantized[Array] | None = None,
) -> Quantized[Array]:
    """Quantizes a float32, float16 or bfloat16 array along its last axis.

    Args:
        scheme: One of `SCHEMES`, or an alias such as "mxfp8".
        scale_rule: "floor" (the default), "ceil", "even", "rceil" or "search" for MX; "amax" (the
            default) or "search" for NVFP4.
        rounding: "rne" (the default), or "sr" for stochastic.
        seed: Rounds stochastically. Element `i` takes word `seed_offset + i` of the seed's stream.
            Give each call its own; "sr" with none uses 0, and warns.
        global_scale: NVFP4's global scale, or the scale of "fp8_tensor". A float32 array on x's GPU
            is read there, with no wait.
        global_amax: Gives the global scale that a tensor with this largest magnitude would get.
            It too may be a float32 array on x's GPU.
        scale_layout: "linear", or "swizzled" for cuBLAS.
        orientation: "columns" quantizes the transpose of x, with its leading axes joined.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of new arrays.
    """
    call, rounds = Call(x, threads), rounding_of(rounding, seed, seed_offset)
    options = (scheme, scale_rule, rounds, global_scale, global_amax, scale_layout)
    return convert(call, x, options, {orientation: out})[0]


def quantize_both(
    x: Array,
    scheme: str,
    *,
    scale_rule: str | None = None,
    rounding: str | None = None,
    seed: int | None = None,
    seed_offset: int = 0,
    global_scale: Array | SupportsFloat | None = None,
    global_amax: Array | SupportsFloat | None = None,
    scale_layout: str = "linear",
    threads: int | None = None,
    out: tuple[Quantized[Array], Quantized[Array]] | None = None,
) -> tuple[Quantized[Array], Quantized[Array]]:
    """`quantize` by rows and by columns, in that order, from one read of x."""
    call, rounds = Call(x, threads), rounding_of(rounding, seed, seed_offset)
    options = (scheme, scale_rule, rounds, global_scale, global_amax, scale_layout)
    outs = dict(zip(("rows", "columns"), (None, None) if out is None else out, strict=True))
    by_rows, by_columns = convert(call, x, options, outs)
    return by_rows, by_columns


def dequantize(
    q: Quantized[Array],
    dtype: object = None,
    *,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """Decodes to float32, float16 or bfloat16: by default to the type of `out`, or else `q.dtype`.

    Args:
        dtype: A name, or a dtype of any array library.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of a new array.
    """
    check_quantized(q, "q")
    call = Call(q.codes, threads)
    result: Array
    result, values = call.values_output(out, q.shape, dtype, q.dtype)
    _native.dequantize(call.place, parts_of(q, call.read), values)
    call.finish()
    return result


def amax(x: Array, *, threads: int | None = None) -> Array:
    """The largest magnitude among x's finite values, as a float32 array with no axes."""
    call = Call(x, threads)
    result: Array
    values, (result, tensor) = call.read_matrix(x), call.output(None, (), "float32")
    _native.amax(call.place, values, tensor)
    return result


def convert(
    call: Call, x: Any, options: tuple[Any, ...], outs: dict[str, Any]
) -> list[Quantized[Any]]:
    """Fills an output for each orientation in `outs`, and makes those that are `None`."""
    scheme, scale_rule, rounding, scale, amax, scale_layout = options
    values, (rows, cols) = call.read_matrix(x), as_matrix(tuple(x.shape))
    if scale is not None and amax is not None:
        raise ValueError("global_scale and global_amax cannot both be given")
    on_gpu = given_on_gpu(call, scale, amax) if values[0].is_cuda else None
    scale = None if scale is None or on_gpu else number(scale, "global_scale")
    amax = None if amax is None or on_gpu else number(amax, "global_amax")

    results, parts = [], []
    for orientation, out in outs.items():
        recipe = Recipe(scheme, scale_rule, rounding, scale, amax, scale_layout, orientation)
        layout = recipe.layout(rows, cols)
        shape = tuple(x.shape) if orientation == "rows" else (cols, rows)
        if out is None:
            out = empty(call, layout, shape, scale_layout, values[1])
            parts.append(parts_of(out, call.read))
        else:
            check_quantized(out, "out")
            call.library.check_owns(out.codes, "out.codes")
            check_shape(out.shape, shape, "out")
            parts.append(parts_of(out, call.write))
        results.append(out)
    by_columns = parts[1] if len(parts) == 2 else None
    _native.quantize(call.place, recipe, values, on_gpu, parts[0], by_columns)
    call.finish()
    return results


def given_on_gpu(call: Call, scale: Any, amax: Any) -> tuple[Tensor, bool] | None:
    """Whichever of the two the GPU can read where it is, and whether that is `amax`."""
    if call.library.owns(scale):
        check_holds(scale, "f32", "global_scale")
    elif not (call.library.owns(amax) and dtype_of(amax) == "float32"):
        # An amax of another type is read by the host, as a number is.
        return None
    tensor = call.read(amax if scale is None else scale)
    return (tensor, scale is None) if tensor.is_cuda else None


def empty(
    call: Call, layout: Layout, shape: Shape, scale_layout: str, dtype: str
) -> Quantized[Any]:
    codes_shape, scales_shape = layout.shapes(shape[:-1])
    codes = call.library.empty(tuple(codes_shape), "uint8")
    scales = call.library.empty(tuple(scales_shape), storage_dtype(layout.scale_format))
    global_scale = call.library.empty((), "float32") if layout.has_global_scale else None
    return Quantized(
        layout.scheme, shape, codes, scales, global_scale, scale_layout=scale_layout, dtype=dtype
    )


def parts_of(q: Quantized[Any], lend: Callable[[Any], Tensor]) -> Parts:
    layout = Layout(q.scheme, *as_matrix(q.shape), q.scale_layout)
    global_scale = None if q.global_scale is None else lend(q.global_scale)
    return layout, lend(q.codes), lend(q.scales), global_scale


def check_quantized(q: object, what: str) -> None:
    if not isinstance(q, Quantized):
        raise TypeError(f"{what} must be a Quantized, not {type(q).__name__}")
