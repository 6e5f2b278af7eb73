"""Runs each function at once, on arrays whose memory the native code can reach."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from . import _native
from ._arguments import Shape, check_shape, dtype_of, storage_dtype
from ._call import Call
from ._codes import cast as cast
from ._hadamard import numbers_of
from ._native import Layout, Tensor
from ._quantized import Quantized, assemble, check_quantized, cut, hold, larger_holder
from ._request import Options, Request

Parts = tuple[Layout, Tensor, Tensor, Tensor | None, Tensor | None, bool]


def quantize(x: Any, options: Options, outs: dict[str, Any]) -> list[Quantized[Any]]:
    """Fills an output for each orientation in `outs`, and makes those that are `None`."""
    request = Request(x, options)
    call, results, parts = request.call, [], []
    for orientation, out in outs.items():
        recipe, layout, shape = request.recipe(orientation)
        if out is None:
            out = empty(request, layout, shape, orientation)
            parts.append(parts_of(out, call.read))
        else:
            parts.append(parts_to_fill(call, out))
            check_shape(out.shape, shape, "out")
            is_given = options.global_scale is not None or options.global_amax is not None
            if not (is_given or out._shares_global_scale) and larger_holder(out):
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


def quantize_rows(x: Any, options: Options, orientation: str, out: Any, rows: Any) -> None:
    request = Request(x, options)
    call, indices = request.call, request.call.read_indices(rows, "rows")
    check_shape(getattr(rows, "shape", ()), request.shape[:-1], "rows")
    outs = (parts_to_fill(call, out), None, indices)
    _native.quantize(
        call.place, request.recipe(orientation)[0], request.values, request.source, outs
    )
    call.finish()


def fake_quantize(x: Any, options: Options, orientation: str, out: Any) -> Any:
    request = Request(x, options)
    call, (recipe, layout, shape) = request.call, request.recipe(orientation)
    result, (tensor, _) = call.values_output(out, shape, request.values[1])
    scratch = None
    if tensor.is_cuda:
        _, scratch = call.output(None, (_native.fake_scratch_len(recipe, layout),), "uint8")
    if not request.is_empty_stack:
        _native.fake_quantize(call.place, recipe, request.values, request.source, (tensor, scratch))
    call.finish()
    return result


def dequantize(q: Quantized[Any], dtype: object, rows: Any, threads: int | None, out: Any) -> Any:
    call = Call(q.codes, threads)
    indices = None if rows is None else call.read_indices(rows, "rows")
    shape = q.shape if rows is None else (*getattr(rows, "shape", ()), *q.shape[-1:])
    result, values = call.values_output(out, shape, dtype, q.dtype)
    _native.dequantize(call.place, parts_of(q, call.read), indices, values)
    call.finish()
    return result


def reorder_scales(q: Quantized[Any], scale_layout: str) -> Quantized[Any]:
    call = Call(q.codes)
    sides, counts = cut(call.library, q.shape, q.stacked, q.group_ends)
    layout = Layout(q.scheme, *sides, scale_layout, numbers_of(q.rotation), counts)
    shape = tuple(layout.shapes(q.shape[:-1])[1])
    scales, tensor = call.output(None, shape, storage_dtype(layout.scale_format))
    _native.reorder_scales(call.place, parts_of(q, call.read), layout, tensor)
    return replace(q, scales=scales, scale_layout=scale_layout)


def amax(x: Any, threads: int | None) -> Any:
    call = Call(x, threads)
    values, (result, tensor) = call.read_matrix(x), call.output(None, (), "float32")
    _native.amax(call.place, values, tensor)
    return result


def matmul(
    x: Any, q: Quantized[Any], bias: Any, experts: Any, dtype: object, threads: int | None, out: Any
) -> Any:
    call = Call(x, threads)
    call.library.check_owns(q.codes, "q.codes")
    values, shape = call.read_matrix(x), tuple(call.library.like.shape)
    check_factors(shape, q, experts)

    def read(array: Any, what: str, expected: Shape, dtypes: list[str]) -> Tensor | None:
        if array is None:
            return None
        call.library.check_owns(array, what)
        check_shape(array.shape, expected, what)
        if dtype_of(array) not in dtypes:
            raise TypeError(f"{what} must be {' or '.join(dtypes)}, not {dtype_of(array)}")
        return call.read(array)

    result, y = call.values_output(out, (*shape[:-1], q.shape[-2]), dtype, values[1])
    indices = read(experts, "experts", shape[:-1], ["int32", "int64"])
    layer = (
        parts_of(q, call.read),
        read(bias, "bias", q.shape[:-1], [y[1]]),
        None if indices is None else (q.shape[0], indices),
    )
    scratch = None
    if values[0].is_cuda:
        size = _native.matmul_scratch_len(math.prod(shape[:-1]), shape[-1])
        _, scratch = call.output(None, (size,), "uint8")
    _native.matmul(call.place, values, layer, y, scratch)
    call.finish()
    return result


def check_factors(shape: Shape, q: Quantized[Any], experts: Any) -> None:
    if len(q.shape) != (2 if experts is None else 3):
        raise ValueError(f"q must be [N, K], or with experts [E, N, K], but is {q.shape}")
    if shape[-1:] != q.shape[-1:]:
        raise ValueError(f"x is {shape} and q is {q.shape}, but their last axes must be equal")


def empty(request: Request, layout: Layout, shape: Shape, orientation: str) -> Quantized[Any]:
    new, options = request.call.library.empty, request.options
    codes_shape, scales_shape, global_shape = map(tuple, layout.shapes(shape[:-1]))
    arrays = (
        new(codes_shape, "uint8"),
        new(scales_shape, storage_dtype(layout.scale_format)),
        new(global_shape, "float32") if layout.has_global_scale else None,
        None if options.group_ends is None else new(global_shape, "int32"),
    )
    return hold(
        assemble(options.form(layout.scheme, shape, request.values[1], orientation), arrays)
    )


def parts_to_fill(call: Call, out: Any) -> Parts:
    check_quantized(out, "out")
    call.library.check_owns(out.codes, "out.codes")
    return parts_of(out, call.write)


def parts_of(q: Quantized[Any], lend: Callable[[Any], Tensor]) -> Parts:
    global_scale = None if q.global_scale is None else lend(q.global_scale)
    ends = None if q.group_ends is None else lend(q.group_ends)
    return q._layout, lend(q.codes), lend(q.scales), global_scale, ends, q._shares_global_scale
