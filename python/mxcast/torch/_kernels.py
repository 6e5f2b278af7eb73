"""The operators of `torch.ops.mxcast`: each one's schema, what it runs, its shapes and gradients.

Exported programs name these, so a schema may only gain arguments, at its end and with defaults.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _codes, _eager
from .._arguments import Shape, check_holds, format_of, storage_dtype, value_dtype
from .._hadamard import numbers_of, rotation_in
from .._libraries import library_of
from .._native import Layout
from .._quantized import Quantized, assemble, check_parts, cut
from .._request import Options

# The members of `Options`, in order.
OPTIONS = """str scheme, str? scale_rule, str? rounding, Tensor? seed, Tensor? seed_offset,
    Tensor? global_scale, Tensor? global_amax, bool square_blocks, str? rotation, bool stacked,
    Tensor? group_ends, int? threads, str scale_layout, str? column_rotation,
    Tensor? importance"""
# A `Quantized`. They come last, and are named apart from the options.
PARTS = """Tensor{a} codes, Tensor{b} scales, Tensor{c}? q_global_scale, Tensor{d}? q_group_ends,
    str q_scheme, SymInt[] q_shape, str q_scale_layout, str? q_rotation, bool q_stacked,
    bool q_shares_global_scale"""
READ, WRITTEN = PARTS.format(a="", b="", c="", d=""), PARTS.format(**{x: f"({x}!)" for x in "abcd"})
PART_COUNT = PARTS.count(",") + 1


def operator(
    schema: str, mutates: Sequence[str] = (), tags: Sequence[torch.Tag] = ()
) -> Callable[[Callable[..., Any]], Any]:
    def define(run: Callable[..., Any]) -> Any:
        name = f"mxcast::{run.__name__}"
        return torch.library.custom_op(name, run, mutates_args=mutates, schema=schema, tags=tags)

    return define


def options_in(arguments: Sequence[Any]) -> Options:
    options = Options(*arguments)
    rotations: Any = options.rotation, options.column_rotation
    options.rotation, options.column_rotation = map(rotation_in, rotations)
    options.seed_offset = 0 if options.seed_offset is None else options.seed_offset
    return options


def unchecked(parts: Sequence[Any]) -> Quantized[Tensor]:
    *arrays, scheme, shape, scale_layout, rotation, stacked, shares = parts
    form = scheme, tuple(shape), scale_layout, "float32", rotation_in(rotation), stacked, shares
    return assemble(form, arrays)


def quantized_in(parts: Sequence[Any]) -> Quantized[Tensor]:
    q = unchecked(parts)
    check_parts(q)
    return q


def save_for_backward(ctx: Any, tensors: Sequence[Any], parts: Sequence[Any]) -> None:
    ctx.save_for_backward(*tensors, *parts[:4])
    ctx.form = parts[4:]


@operator(f"(Tensor x, str[] orientations, {OPTIONS}) -> Tensor[]")
def quantize(x: Tensor, orientations: list[str], *options: Any) -> list[Tensor]:
    """Gives the arrays of each orientation in turn, without those that the scheme lacks."""
    results = _eager.quantize(x, options_in(options), dict.fromkeys(orientations))
    arrays = (each for q in results for each in (q.codes, q.scales, q.global_scale, q.group_ends))
    return [array for array in arrays if array is not None]


@quantize.register_fake
def quantize_shapes(x: Tensor, orientations: list[str], *arguments: Any) -> list[Tensor]:
    options, arrays = options_in(arguments), []
    value_dtype(x.dtype)
    for orientation in orientations:
        layout, (codes, scales, one_each) = layout_and_shapes(x, options, orientation)
        arrays.append(x.new_empty(codes, dtype=torch.uint8))
        arrays.append(x.new_empty(scales, dtype=getattr(torch, storage_dtype(layout.scale_format))))
        if layout.has_global_scale:
            arrays.append(x.new_empty(one_each, dtype=torch.float32))
        if options.group_ends is not None:
            arrays.append(x.new_empty(one_each, dtype=torch.int32))
    return arrays


def layout_and_shapes(x: Tensor, options: Options, orientation: str) -> tuple[Layout, Any]:
    shape, recipe = tuple(x.shape), options.recipe(orientation)
    (rows, cols), counts = cut(library_of(x), shape, options.stacked, options.group_ends)
    # Asking the native code about a symbolic length would compile a graph for each value of it. So
    # it is asked about 128 rows, which is one tile of swizzled scales, where that tells enough.
    if isinstance(rows, torch.SymInt) and orientation == "rows" and counts == (None, None):
        layout = recipe.layout(128, cols, counts)
        codes, scales, one = layout.shapes([128])
        codes, rows_sharing = [*shape[:-1], codes[1]], layout.block_shape[0]
        if options.scale_layout == "swizzled":
            return layout, (codes, [(rows + 127) // 128 * scales[0]], one)
        if options.scale_layout == "linear" and rows_sharing in (1, None):
            return layout, (codes, [*shape[:-1], scales[1]] if rows_sharing else scales, one)
    layout = recipe.layout(rows, cols, counts)
    return layout, layout.shapes(options.result_shape(shape, orientation)[:-1])


@operator(
    f"(Tensor x, str orientation, Tensor? rows, {OPTIONS}, {WRITTEN}) -> ()",
    mutates=["codes", "scales", "q_global_scale", "q_group_ends"],
)
def quantize_into(x: Tensor, orientation: str, rows: Tensor | None, *rest: Any) -> None:
    options, out = options_in(rest[:-PART_COUNT]), quantized_in(rest[-PART_COUNT:])
    if rows is None:
        _eager.quantize(x, options, {orientation: out})
    else:
        _eager.quantize_rows(x, options, orientation, out, rows)


@operator(f"(Tensor x, str orientation, {OPTIONS}) -> Tensor")
def fake_quantize(x: Tensor, orientation: str, *options: Any) -> Any:
    return _eager.fake_quantize(x, options_in(options), orientation, None)


@fake_quantize.register_fake
def fake_quantize_shape(x: Tensor, orientation: str, *arguments: Any) -> Tensor:
    options = options_in(arguments)
    value_dtype(x.dtype)
    options.recipe(orientation).layout(0, 0, (None, None))
    return x.new_empty(options.result_shape(tuple(x.shape), orientation))


def note_orientation(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape, ctx.orientation, ctx.input_count = inputs[0].shape, inputs[1], len(inputs)


def straight_through(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    gradient = gradient if ctx.orientation == "rows" else gradient.mT.reshape(ctx.shape)
    return gradient, *[None] * (ctx.input_count - 1)


fake_quantize.register_autograd(straight_through, setup_context=note_orientation)


@operator(f"(ScalarType dtype, Tensor? rows, int? threads, {READ}) -> Tensor")
def dequantize(dtype: torch.dtype, rows: Tensor | None, threads: int | None, *parts: Any) -> Any:
    return _eager.dequantize(quantized_in(parts), dtype, rows, threads, None)


@dequantize.register_fake
def dequantize_shape(dtype: torch.dtype, rows: Tensor | None, _: int | None, *parts: Any) -> Tensor:
    q = unchecked(parts)
    return q.codes.new_empty(q.shape if rows is None else (*rows.shape, *q.shape[-1:]), dtype=dtype)


@operator(f"(str scale_layout, {READ}) -> Tensor")
def reorder_scales(scale_layout: str, *parts: Any) -> Any:
    return _eager.reorder_scales(quantized_in(parts), scale_layout).scales


@reorder_scales.register_fake
def reorder_scales_shape(scale_layout: str, *parts: Any) -> Tensor:
    q = unchecked(parts)
    sides, counts = cut(library_of(q.codes), q.shape, q.stacked, q.group_ends)
    layout = Layout(q.scheme, *sides, scale_layout, numbers_of(q.rotation), counts)
    dtype = getattr(torch, storage_dtype(layout.scale_format))
    return q.codes.new_empty(layout.shapes(q.shape[:-1])[1], dtype=dtype)


@operator("(Tensor x, int? threads) -> Tensor")
def amax(x: Tensor, threads: int | None) -> Any:
    return _eager.amax(x, threads)


amax.register_fake(lambda x, threads: x.new_empty((), dtype=torch.float32))


@operator("""(Tensor x, str to, str? source, SymInt[]? shape, int scale_exp, str? overflow,
    str? rounding, SymInt? seed, SymInt seed_offset, int? threads) -> Tensor""")
def cast(x: Tensor, *arguments: Any) -> Any:
    *before, seed, offset, threads = arguments
    words = None if seed is None else seed % 2**64, offset % 2**64
    return _codes.cast(x, _codes.Cast._make([*before, *words, threads]), None)


@cast.register_fake
def cast_shape(x: Tensor, to: str, source: str | None, shape: Shape | None, *_: Any) -> Tensor:
    target = format_of(to)
    if target.is_narrow:
        value_dtype(x.dtype)
        # One row's shape keeps the leading axes symbolic, if its codes fill whole bytes.
        row = _codes.packed_shape(target, (1, *x.shape[-1:]))
        is_by_row = len(row) == 2
        shape = (*x.shape[:-1], row[1]) if is_by_row else _codes.packed_shape(target, x.shape)
        return x.new_empty(shape, dtype=getattr(torch, storage_dtype(target.name)))
    format = _codes.format_in(x) if source is None else format_of(source)
    check_holds(x, format.name, f"{format.name} codes")
    shape = _codes.unpacked_shape(format, x.shape) if shape is None else shape
    return x.new_empty(shape, dtype=getattr(torch, value_dtype(to)))


@operator(
    f"(Tensor x, Tensor? bias, Tensor? experts, ScalarType dtype, int? threads, {READ}) -> Tensor"
)
def matmul(x: Tensor, bias: Any, experts: Any, dtype: object, threads: Any, *parts: Any) -> Any:
    return _eager.matmul(x, quantized_in(parts), bias, experts, dtype, threads, None)


@matmul.register_fake
def matmul_shape(x: Tensor, bias: Any, experts: Any, dtype: Any, _: Any, *parts: Any) -> Tensor:
    q = unchecked(parts)
    _eager.check_factors(tuple(x.shape), q, experts)
    return x.new_empty((*x.shape[:-1], q.shape[-2]), dtype=dtype)


def note_weights(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.dtype = inputs[0].dtype
    save_for_backward(ctx, [inputs[2]], inputs[-PART_COUNT:])


def matmul_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    experts, *arrays = ctx.saved_tensors
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = decoded_product(gradient, experts, False, *arrays, *ctx.form).to(ctx.dtype)
    if ctx.needs_input_grad[1]:
        rows = gradient.reshape(math.prod(gradient.shape[:-1]), gradient.shape[-1])
        if experts is None:
            of_bias = rows.sum(0)
        else:
            of_bias = rows.new_zeros(ctx.form[1][:2]).index_add(0, experts.reshape(-1), rows)
    return of_x, of_bias, *[None] * (3 + PART_COUNT)


matmul.register_autograd(matmul_gradients, setup_context=note_weights)


# Reading the experts on the host waits for the device, which a CUDA graph cannot capture.
@operator(
    f"(Tensor x, Tensor? experts, bool transposed, {READ}) -> Tensor",
    tags=[torch.Tag.cudagraph_unsafe],
)
def decoded_product(x: Tensor, experts: Tensor | None, transposed: bool, *parts: Any) -> Tensor:
    """`x @ W` or `x @ W.T` by PyTorch, with one matrix decoded at a time. Experts cost a wait."""

    def product(rows: Tensor, matrix: Quantized[Tensor]) -> Tensor:
        dtype = torch.float32 if x.dtype == torch.float64 else x.dtype
        weights: Tensor = _eager.dequantize(matrix, dtype, None, None, None).to(x.dtype)
        return rows @ (weights.T if transposed else weights)

    q = quantized_in(parts)
    with torch.autocast(x.device.type, enabled=False):
        if experts is None:
            return product(x, q)
        y = x.new_empty((*x.shape[:-1], q.shape[-2 if transposed else -1]))
        for expert in set(experts.flatten().tolist()):
            y[experts == expert] = product(x[experts == expert], q[expert])
        return y


@decoded_product.register_fake
def decoded_product_shape(x: Tensor, _: Any, transposed: bool, *parts: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], unchecked(parts).shape[-2 if transposed else -1]))
