"""Quantizing in blocks, and back."""

from functools import lru_cache
from typing import SupportsFloat

from . import _eager, _native
from ._arguments import Array
from ._hadamard import Hadamard
from ._quantized import Quantized, check_quantized, larger_holder
from ._request import Options
from ._tracing import is_eager_tensor, way_for, without_gradient


def quantize(
    x: Array,
    scheme: str,
    *,
    scale_rule: str | None = None,
    rounding: str | None = None,
    seed: Array | int | None = None,
    seed_offset: Array | int = 0,
    global_scale: Array | SupportsFloat | None = None,
    global_amax: Array | SupportsFloat | None = None,
    square_blocks: bool = False,
    rotation: Hadamard | None = None,
    stacked: bool = False,
    group_ends: Array | None = None,
    importance: Array | None = None,
    scale_layout: str = "linear",
    orientation: str = "rows",
    threads: int | None = None,
    out: Quantized[Array] | None = None,
    rows: Array | None = None,
) -> Quantized[Array]:
    """Quantizes a float32, float16 or bfloat16 array along its last axis.

    Args:
        scheme: One of `SCHEMES`, or an alias such as "mxfp8".
        scale_rule: "floor" (the default), "ceil", "even", "rceil" or "search" for MX; "amax" (the
            default) or "search" for NVFP4; "amax" or, for powers of two, "rceil" for scaled FP8.
        rounding: "rne" (the default), or "sr" for stochastic.
        seed: Rounds stochastically. Element `i` takes word `seed_offset + i` of the seed's stream.
            Give each call its own; "sr" with none uses 0, and warns. Either may be an int64 array
            on x's GPU, which is read there, and so at each replay of a CUDA graph.
        global_scale: NVFP4's global scale, or the scale of "fp8_tensor". A float32 array on x's GPU
            is read there, with no wait.
        global_amax: Gives the global scale that a tensor with this largest magnitude would get.
            It too may be a float32 array on x's GPU.
        square_blocks: 16x16 elements share a scale under NVFP4, and 32x32 under MX.
        rotation: Comes first, along the blocks. `dequantize` undoes it.
        stacked: Quantizes each matrix of the last two axes alone.
        group_ends: int32, on x's device. Quantizes each run of rows alone; run `i` stops before row
            `group_ends[i]`. Later rows decode to zeros.
        importance: float32, on x's device: how much each column's errors count in a "search". A
            stack or row groups may have a row of them for each.
        scale_layout: "linear"; "swizzled" for cuBLAS; for FP8 tiles, "deep_gemm" or "scaled_mm".
        orientation: "columns" quantizes the transpose of x, with its leading axes joined, or that
            of each matrix of a stack.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of new arrays.
        rows: int32 or int64, of x's shape without its last axis: the row of `out`, with its leading
            axes joined, that each row goes to. -1 is none, and of equal indices the last wins.
            `out`'s global scale is used, and stays.
    """
    if (
        isinstance(out, Quantized)
        and rounding is global_amax is rotation is group_ends is importance is rows is None
        and orientation == "rows"
        and not stacked
        and is_eager_tensor(x)
        and out._arrays
        and not larger_holder(out)
    ):
        recipe = plain_recipe(scheme, scale_rule, square_blocks, scale_layout)
        changing = seed, seed_offset, global_scale
        if _native.quantize_directly(x, recipe, changing, threads, out._arrays):
            return out
    options = Options(
        *(scheme, scale_rule, rounding, seed, seed_offset, global_scale, global_amax),
        *(square_blocks, rotation, stacked, group_ends, threads, scale_layout),
        importance=importance,
    )
    x, way = without_gradient(x), way_for(x, _eager)
    if rows is None:
        result: Quantized[Array] = way.quantize(x, options, {orientation: out})[0]
        return result
    if out is None:
        raise ValueError("rows needs out, whose rows it picks")
    way.quantize_rows(x, options, orientation, out, rows)
    return out


def quantize_both(
    x: Array,
    scheme: str,
    *,
    scale_rule: str | None = None,
    rounding: str | None = None,
    seed: Array | int | None = None,
    seed_offset: Array | int = 0,
    global_scale: Array | SupportsFloat | None = None,
    global_amax: Array | SupportsFloat | None = None,
    square_blocks: bool = False,
    rotation: Hadamard | None = None,
    column_rotation: Hadamard | None = None,
    stacked: bool = False,
    scale_layout: str = "linear",
    threads: int | None = None,
    out: tuple[Quantized[Array], Quantized[Array]] | None = None,
) -> tuple[Quantized[Array], Quantized[Array]]:
    """`quantize` by rows and by columns, in that order, from one read of x.

    Args:
        column_rotation: For the columns alone, in place of any `rotation`.
    """
    options = Options(
        *(scheme, scale_rule, rounding, seed, seed_offset, global_scale, global_amax),
        *(square_blocks, rotation, stacked, None, threads, scale_layout, column_rotation),
    )
    outs = dict(zip(("rows", "columns"), (None, None) if out is None else out, strict=True))
    by_rows, by_columns = way_for(x, _eager).quantize(without_gradient(x), options, outs)
    return by_rows, by_columns


def fake_quantize(
    x: Array,
    scheme: str,
    *,
    scale_rule: str | None = None,
    rounding: str | None = None,
    seed: Array | int | None = None,
    seed_offset: Array | int = 0,
    global_scale: Array | SupportsFloat | None = None,
    global_amax: Array | SupportsFloat | None = None,
    square_blocks: bool = False,
    rotation: Hadamard | None = None,
    stacked: bool = False,
    group_ends: Array | None = None,
    importance: Array | None = None,
    orientation: str = "rows",
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """`dequantize(quantize(x, ...))` in one pass. With `out=x` it works in place.

    In PyTorch, a gradient passes straight through.

    >>> import mxcast, numpy as np
    >>> mxcast.fake_quantize(np.array([6, 0.7, -2.4], np.float32), "mxfp4").tolist()
    [6.0, 0.5, -2.0]
    """
    if (
        out is not None
        and rounding is global_amax is rotation is group_ends is importance is None
        and orientation == "rows"
        and not stacked
        and is_eager_tensor(x)
    ):
        recipe = plain_recipe(scheme, scale_rule, square_blocks, "linear")
        changing = seed, seed_offset, global_scale
        if _native.fake_quantize_directly(x, recipe, changing, threads, out):
            return out
    options = Options(
        *(scheme, scale_rule, rounding, seed, seed_offset, global_scale, global_amax),
        *(square_blocks, rotation, stacked, group_ends, threads),
        importance=importance,
    )
    result: Array = way_for(x, _eager, x).fake_quantize(x, options, orientation, out)
    return result


def dequantize(
    q: Quantized[Array],
    dtype: object = None,
    *,
    rows: Array | None = None,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """Decodes to float32, float16 or bfloat16: by default to the type of `out`, or else `q.dtype`.

    Args:
        dtype: A name, or a dtype of any array library.
        rows: int32 or int64, of any shape: the rows to decode, with q's leading axes joined. -1
            gives zeros. Any other that is out of range is an error on the CPU, and NaN on a GPU.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of a new array.
    """
    check_quantized(q, "q")
    is_plain = out is not None and dtype is rows is None and is_eager_tensor(out) and q._arrays
    if is_plain and _native.dequantize_directly(q._arrays, threads, out):
        return out  # type: ignore[return-value]
    result: Array = way_for(q.codes, _eager).dequantize(q, dtype, rows, threads, out)
    return result


def reorder_scales(q: Quantized[Array], scale_layout: str) -> Quantized[Array]:
    """The same value, and the same array of codes, with its scales copied to another layout."""
    check_quantized(q, "q")
    result: Quantized[Array] = way_for(q.codes, _eager).reorder_scales(q, scale_layout)
    return result


def amax(x: Array, *, threads: int | None = None) -> Array:
    """The largest magnitude among x's finite values, as a float32 array with no axes."""
    result: Array = way_for(x, _eager).amax(x, threads)
    return result


@lru_cache(maxsize=256)
def plain_recipe(
    scheme: str, scale_rule: str | None, square_blocks: bool, scale_layout: str
) -> _native.Recipe:
    blocks = bool(square_blocks), None, None
    return _native.Recipe(
        scheme, scale_rule, (None, None, 0), (None, None), scale_layout, "rows", blocks
    )
