"""Quantizing in blocks, and back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, SupportsFloat

from . import _native
from ._arguments import Array, Shape, check_shape, storage_dtype
from ._call import Call
from ._hadamard import Hadamard, numbers_of
from ._native import Layout, Tensor
from ._quantized import Quantized, cut, larger_holder, layout_of, shares_global_scale
from ._request import Options, Request

Parts = tuple[Layout, Tensor, Tensor, Tensor | None, Tensor | None, bool]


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
        scale_layout: "linear"; "swizzled" for cuBLAS; for FP8 tiles, "deep_gemm" or "scaled_mm".
        orientation: "columns" quantizes the transpose of x, with its leading axes joined, or that
            of each matrix of a stack.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of new arrays.
        rows: int32 or int64, of x's shape without its last axis: the row of `out`, with its leading
            axes joined, that each row goes to. -1 is none, and of equal indices the last wins.
            `out`'s global scale is used, and stays.
    """
    options = Options(
        *(scheme, scale_rule, rounding, seed, seed_offset, global_scale, global_amax),
        *(square_blocks, rotation, stacked, group_ends, scale_layout),
    )
    request = Request(x, threads, options)
    if rows is None:
        return convert(request, {orientation: out})[0]
    if out is None:
        raise ValueError("rows needs out, whose rows it picks")
    call, indices = request.call, request.call.read_indices(rows, "rows")
    check_shape(getattr(rows, "shape", ()), request.shape[:-1], "rows")
    outs = (parts_to_fill(call, out), None, indices)
    _native.quantize(
        call.place, request.recipe(orientation)[0], request.values, request.source, outs
    )
    call.finish()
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
        *(square_blocks, rotation, stacked, None, scale_layout, column_rotation),
    )
    outs = dict(zip(("rows", "columns"), (None, None) if out is None else out, strict=True))
    by_rows, by_columns = convert(Request(x, threads, options), outs)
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
    orientation: str = "rows",
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """`dequantize(quantize(x, ...))` in one pass. With `out=x` it works in place.

    >>> import mxcast, numpy as np
    >>> mxcast.fake_quantize(np.array([6, 0.7, -2.4], np.float32), "mxfp4").tolist()
    [6.0, 0.5, -2.0]
    """
    options = Options(
        *(scheme, scale_rule, rounding, seed, seed_offset, global_scale, global_amax),
        *(square_blocks, rotation, stacked, group_ends),
    )
    request = Request(x, threads, options)
    call, (recipe, layout, shape) = request.call, request.recipe(orientation)
    result: Array
    result, (tensor, _) = call.values_output(out, shape, request.values[1])
    scratch = None
    if tensor.is_cuda:
        _, scratch = call.output(None, (_native.fake_scratch_len(recipe, layout),), "uint8")
    if not request.is_empty_stack:
        _native.fake_quantize(call.place, recipe, request.values, request.source, (tensor, scratch))
    call.finish()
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
    call = Call(q.codes, threads)
    indices = None if rows is None else call.read_indices(rows, "rows")
    shape = q.shape if rows is None else (*getattr(rows, "shape", ()), *q.shape[-1:])
    result: Array
    result, values = call.values_output(out, shape, dtype, q.dtype)
    _native.dequantize(call.place, parts_of(q, call.read), indices, values)
    call.finish()
    return result


def reorder_scales(q: Quantized[Array], scale_layout: str) -> Quantized[Array]:
    """The same value, and the same array of codes, with its scales copied to another layout."""
    check_quantized(q, "q")
    call = Call(q.codes)
    sides, counts = cut(call.library, q.shape, q.stacked, q.group_ends)
    layout = Layout(q.scheme, *sides, scale_layout, numbers_of(q.rotation), counts)
    shape = tuple(layout.shapes(q.shape[:-1])[1])
    scales, tensor = call.output(None, shape, storage_dtype(layout.scale_format))
    _native.reorder_scales(call.place, parts_of(q, call.read), layout, tensor)
    return replace(q, scales=scales, scale_layout=scale_layout)


def amax(x: Array, *, threads: int | None = None) -> Array:
    """The largest magnitude among x's finite values, as a float32 array with no axes."""
    call = Call(x, threads)
    result: Array
    values, (result, tensor) = call.read_matrix(x), call.output(None, (), "float32")
    _native.amax(call.place, values, tensor)
    return result


def convert(request: Request, outs: dict[str, Any]) -> list[Quantized[Any]]:
    """Fills an output for each orientation in `outs`, and makes those that are `None`."""
    call, options, results, parts = request.call, request.options, [], []
    for orientation, out in outs.items():
        recipe, layout, shape = request.recipe(orientation)
        if out is None:
            of_columns = options.column_rotation if orientation == "columns" else None
            out = empty(request, layout, shape, of_columns or options.rotation)
            parts.append(parts_of(out, call.read))
        else:
            parts.append(parts_to_fill(call, out))
            check_shape(out.shape, shape, "out")
            is_given = options.global_scale is not None or options.global_amax is not None
            if not (is_given or shares_global_scale(out)) and larger_holder(out):
                raise ValueError(
                    "out has the global scale of a larger Quantized, whose other rows a new one "
                    "would corrupt: borrow rows with q[start:stop], or give out a scale of its own"
                )
        results.append(out)
    if not request.is_empty_stack:
        by_columns = parts[1] if len(parts) == 2 else None
        outputs = (parts[0], by_columns, None)
        _native.quantize(call.place, recipe, request.values, request.source, outputs)
    call.finish()
    return results


def empty(
    request: Request, layout: Layout, shape: Shape, rotation: Hadamard | None
) -> Quantized[Any]:
    new, options = request.call.library.empty, request.options
    codes_shape, scales_shape, global_shape = map(tuple, layout.shapes(shape[:-1]))
    return Quantized(
        layout.scheme,
        shape,
        new(codes_shape, "uint8"),
        new(scales_shape, storage_dtype(layout.scale_format)),
        new(global_shape, "float32") if layout.has_global_scale else None,
        scale_layout=options.scale_layout,
        dtype=request.values[1],
        rotation=rotation,
        stacked=options.stacked,
        group_ends=None if options.group_ends is None else new(global_shape, "int32"),
    )


def parts_to_fill(call: Call, out: Any) -> Parts:
    check_quantized(out, "out")
    call.library.check_owns(out.codes, "out.codes")
    return parts_of(out, call.write)


def parts_of(q: Quantized[Any], lend: Callable[[Any], Tensor]) -> Parts:
    global_scale = None if q.global_scale is None else lend(q.global_scale)
    ends = None if q.group_ends is None else lend(q.group_ends)
    return layout_of(q), lend(q.codes), lend(q.scales), global_scale, ends, shares_global_scale(q)


def check_quantized(q: object, what: str) -> None:
    if not isinstance(q, Quantized):
        raise TypeError(f"{what} must be a Quantized, not {type(q).__name__}")
