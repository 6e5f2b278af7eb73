"""The functions of `mxcast._eager`, as calls of operators. The compiler traces all of this."""

from typing import Any

import torch
from torch import Tensor

from .. import _tracing
from .._arguments import LARGEST_WORD, check_shape, name_of, value_dtype
from .._codes import Cast
from .._hadamard import text_of
from .._native import Layout
from .._quantized import Quantized, arrays_of, assemble, check_quantized, form_of
from .._request import Options
from . import _kernels  # noqa: F401

ops = torch.ops.mxcast


# The compiler runs these four as it traces, and keeps their results.
@torch.compiler.assume_constant_result
def scheme_named(name: str) -> str:
    return Layout(name, 0, 0, "linear", None, (None, None)).scheme


@torch.compiler.assume_constant_result
def dtype_named(kind: object) -> str:
    return value_dtype(kind)


@torch.compiler.assume_constant_result
def format_named(kind: object) -> str:
    return name_of(kind)


@torch.compiler.assume_constant_result
def warn_of_gradient() -> None:
    _tracing.warn_of_gradient()


def quantize(x: Tensor, options: Options, outs: dict[str, Any]) -> list[Quantized[Tensor]]:
    if any(out is not None for out in outs.values()):
        for orientation, out in outs.items():
            quantize_rows(x, options, orientation, out, None)
        return list(outs.values())
    arrays = list(ops.quantize(x, list(outs), *flat_options(options, x)))
    scheme, dtype, results = scheme_named(options.scheme), dtype_named(x.dtype), []
    for orientation in outs:
        codes, scales = arrays.pop(0), arrays.pop(0)
        global_scale = arrays.pop(0) if scheme.startswith("nvfp4") else None
        ends = None if options.group_ends is None else arrays.pop(0)
        shape = options.result_shape(tuple(x.shape), orientation)
        form = options.form(scheme, shape, dtype, orientation)
        results.append(assemble(form, (codes, scales, global_scale, ends)))
    return results


def quantize_rows(x: Tensor, options: Options, orientation: str, out: Any, rows: Any) -> None:
    check_quantized(out, "out")
    flat = flat_options(options.for_one(orientation), x)
    ops.quantize_into(x, orientation, rows, *flat, *flat_parts(out))


def fake_quantize(x: Tensor, options: Options, orientation: str, out: Any) -> Tensor:
    return filled(out, ops.fake_quantize(x, orientation, *flat_options(options, x)))


def dequantize(q: Quantized[Tensor], dtype: object, rows: Any, threads: Any, out: Any) -> Tensor:
    return filled(out, ops.dequantize(chosen(dtype, out, q.dtype), rows, threads, *flat_parts(q)))


def reorder_scales(q: Quantized[Tensor], scale_layout: str) -> Quantized[Tensor]:
    scales, (scheme, shape, _, *rest) = ops.reorder_scales(scale_layout, *flat_parts(q)), form_of(q)
    form: Any = scheme, shape, scale_layout, *rest
    return assemble(form, (q.codes, scales, q.global_scale, q.group_ends))


def amax(x: Tensor, threads: int | None) -> Any:
    return ops.amax(x.detach(), threads)


def matmul(
    x: Tensor, q: Quantized[Tensor], bias: Any, experts: Any, dtype: object, threads: Any, out: Any
) -> Tensor:
    dtype = chosen(dtype, out, x.dtype)
    return filled(out, ops.matmul(x, bias, experts, dtype, threads, *flat_parts(q)))


def cast(x: Tensor, request: Cast, out: Any) -> Any:
    to, source, shape, scale_exp, overflow, rounding, seed, offset, threads = request
    has_values = out is not None and out.is_floating_point() and out.dtype.itemsize > 1
    if shape is None and has_values and x.dtype.itemsize == 1:
        shape = out.shape
    result = ops.cast(
        *(x, format_named(to), None if source is None else format_named(source)),
        *(None if shape is None else list(shape), scale_exp, overflow, rounding),
        *(None if seed is None else signed(seed), signed(offset), threads),
    )
    is_bytes = out is not None and out.dtype.itemsize == 1
    filled(out.view(torch.uint8) if is_bytes else out, result)
    return result if out is None else out


def chosen(dtype: object, out: Any, default: object) -> Any:
    default = default if out is None else out.dtype
    return getattr(torch, dtype_named(default if dtype is None else dtype))


def filled(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    check_shape(out.shape, tuple(result.shape), "out")
    if out.dtype != result.dtype:
        raise TypeError(f"out must be {format_named(result.dtype)}, not {format_named(out.dtype)}")
    return out.copy_(result)


def signed(word: int) -> int:
    """The same 64 bits, as PyTorch's integers hold them."""
    if not 0 <= word <= LARGEST_WORD:
        raise OverflowError(f"a seed or its offset must be from 0 to {LARGEST_WORD}")
    return word - 2**64 if word >= 2**63 else word


def as_tensor(given: Any, dtype: str, like: Any) -> Any:
    """A number becomes a fill on the device, so that a new value needs no new graph."""
    if given is None:
        return None
    if isinstance(given, Tensor):
        return given.detach()
    value = signed(given) if dtype == "int64" else given
    return torch.full((), value, dtype=getattr(torch, dtype), device=like.device)


def flat_options(options: Options, x: Tensor) -> list[Any]:
    offset = options.seed_offset
    # An offset in device memory would ask for stochastic rounding.
    is_unused = options.seed is None and not isinstance(offset, Tensor) and offset == 0
    return [
        *(options.scheme, options.scale_rule, options.rounding),
        as_tensor(options.seed, "int64", x),
        None if is_unused else as_tensor(offset, "int64", x),
        as_tensor(options.global_scale, "float32", x),
        as_tensor(options.global_amax, "float32", x),
        *(bool(options.square_blocks), text_of(options.rotation), bool(options.stacked)),
        *(options.group_ends, options.threads, options.scale_layout),
        text_of(options.column_rotation, "column_rotation"),
        None if options.importance is None else options.importance.detach(),
    ]


def flat_parts(q: Quantized[Tensor]) -> list[Any]:
    scheme, shape, scale_layout, _, rotation, stacked, shares = form_of(q)
    return [*arrays_of(q), scheme, list(shape), scale_layout, text_of(rotation), stacked, shares]
