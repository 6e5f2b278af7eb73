"""The functions of `mxcast._eager` for a `DTensor`, with the bits that one process would get."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .. import _eager
from .._arguments import Shape
from .._quantized import Quantized, assemble, form_of
from .._request import Options
from .._tracing import way_for
from ._operators import filled

Placements = Sequence[Placement]


def fake_quantize(x: DTensor, options: Options, orientation: str, out: Any) -> Tensor:
    local, local_options, placements = prepare(x, options, orientation)
    result = way_for(local, _eager, local).fake_quantize(local, local_options, orientation, None)
    shape = options.result_shape(tuple(x.shape), orientation)
    result = joined(result, x, turned(placements, x.ndim, orientation), shape)
    return filled(out, result.redistribute(placements=turned(x.placements, x.ndim, orientation)))


def quantize(x: DTensor, options: Options, outs: dict[str, Any]) -> list[Quantized[Tensor]]:
    if any(out is not None for out in outs.values()) or options.scale_layout != "linear":
        raise ValueError("a DTensor is quantized to new arrays, with linear scales")
    return [quantize_one(x, options, orientation) for orientation in outs]


def quantize_one(x: DTensor, options: Options, orientation: str) -> Quantized[Tensor]:
    options = options.for_one(orientation)
    local, local_options, placements = prepare(x, options, orientation)
    (q,) = way_for(local, _eager).quantize(local, local_options, {orientation: None})
    shape = options.result_shape(tuple(x.shape), orientation)
    form = options.form(q.scheme, shape, q.dtype, orientation)
    shapes = assemble(form, (x, None, None, None))._layout.shapes(shape[:-1])
    now, wanted = (turned(each, x.ndim, orientation) for each in (placements, x.placements))

    def whole(array: Tensor, shape: list[int], is_one_scale: bool) -> DTensor:
        if is_one_scale and not options.stacked:
            return joined(array, x, [Replicate()] * len(now), tuple(shape))
        return joined(array, x, now, tuple(shape)).redistribute(placements=wanted)

    codes = whole(q.codes, shapes[0], False)
    scales = whole(q.scales, shapes[1], q.scheme.endswith("_tensor"))
    global_scale = None if q.global_scale is None else whole(q.global_scale, shapes[2], True)
    return assemble(form, (codes, scales, global_scale, None))


def dequantize(q: Quantized[Any], dtype: object, rows: Any, threads: Any, out: Any) -> Tensor:
    if rows is not None:
        raise ValueError("rows cannot pick from a DTensor")
    scheme, shape, *rest = form_of(q)
    local_shape = tuple(span(q.codes, axis, length)[1] for axis, length in enumerate(shape))
    form: Any = scheme, local_shape, *rest
    arrays = [
        None if array is None else array.to_local() for array in (q.codes, q.scales, q.global_scale)
    ]
    dtype = out.dtype if dtype is None and out is not None else dtype
    local = assemble(form, (*arrays, None))
    result = way_for(local.codes, _eager).dequantize(local, dtype, None, threads, None)
    return filled(out, joined(result, q.codes, q.codes.placements, shape))


def amax(x: DTensor, threads: int | None) -> DTensor:
    check_placements(x)
    local = x.to_local().detach()
    largest = largest_of_all(way_for(local, _eager).amax(local, threads), x)
    return joined(largest, x, [Replicate()] * x.device_mesh.ndim, ())


def refuse(*_: object) -> None:
    raise TypeError("this call does not take a DTensor: pass its to_local() or full_tensor()")


cast = matmul = quantize_rows = reorder_scales = refuse


def prepare(x: DTensor, options: Options, orientation: str) -> tuple[Tensor, Options, Placements]:
    """This rank's values, the options that place them in the whole, and how they are placed."""
    check_placements(x)
    check_whole_blocks(x, options, orientation)
    given = {name: value for name, value in vars(options).items() if isinstance(value, DTensor)}
    options = replace(options, **{name: value.full_tensor() for name, value in given.items()})
    if options.seed is not None or options.rounding == "sr":
        # An element's random word is that of its place in the whole. Only a shard of the first axis
        # is one run of such places, so any other axis is gathered.
        placements = [each if each.is_shard(0) else Replicate() for each in x.placements]
        x = x.redistribute(placements=placements)
        before = span(x, 0, x.shape[0])[0] * math.prod(x.shape[1:]) if x.ndim else 0
        offset = options.seed_offset + before
        options.seed_offset = offset if isinstance(offset, Tensor) else offset % 2**64
    if options.importance is not None:
        if options.importance.shape != x.shape[-1:]:
            raise ValueError("the importance of a DTensor must be one value for each column")
        options.importance = options.importance.narrow(0, *span(x, x.ndim - 1, x.shape[-1]))
    local = x.to_local()
    is_given = options.global_scale is not None or options.global_amax is not None
    if has_one_scale(options) and not (is_given or options.stacked):
        way, values = way_for(local, _eager), local.detach()
        largest = way.amax(values, options.threads)
        if options.rotation is None:
            options.global_amax = largest_of_all(largest, x)
        else:
            options.global_scale = scale_of_rotated(x, values, largest, options, orientation)
    return local, options, x.placements


def scale_of_rotated(
    x: DTensor, local: Tensor, largest: Tensor, options: Options, orientation: str
) -> Tensor:
    """Only quantizing measures rotated values. So the ranks compare the scales that it gives."""
    (q,) = way_for(local, _eager).quantize(local, options, {orientation: None})
    scale = (q.scales if q.global_scale is None else q.global_scale).reshape(())
    # A scale that divides shrinks as the amax grows. A shard of zeros gets 1, and has no say.
    sign = -1 if q.scheme in ("nvfp4_compressed_tensors", "nvfp4_transformer_engine") else 1
    best = largest_of_all(torch.where(largest > 0, sign * scale, -math.inf), x)
    return torch.where(best.isinf(), scale, sign * best)


def largest_of_all(value: Tensor, x: DTensor) -> Tensor:
    for dimension, placement in enumerate(x.placements):
        if placement.is_shard():
            reduced = collectives.all_reduce(value, "max", (x.device_mesh, dimension))
            value = collectives.wait_tensor(reduced)
    return value


def has_one_scale(options: Options) -> bool:
    layout = options.recipe("rows").layout(0, 0, (None, None))
    return layout.has_global_scale or layout.block_shape[0] is None


def check_placements(x: DTensor) -> None:
    if any(type(each) not in (Shard, Replicate) for each in x.placements):
        raise ValueError(f"a DTensor must be sharded or replicated, not {x.placements}")


def check_whole_blocks(x: DTensor, options: Options, orientation: str) -> None:
    """It depends on nothing of one rank's, so all fail or none does, and none is left waiting."""
    if options.group_ends is not None:
        raise ValueError("a DTensor cannot have row groups")
    rows, cols = options.recipe(orientation).layout(0, 0, (None, None)).block_shape
    if options.stacked and has_one_scale(options):
        rows = cols = None
    elif rows is None:
        rows = cols = 1
    rows = cols if options.square_blocks else rows
    if cols is not None and options.rotation is not None:
        cols = max(cols, options.rotation.size)
    if (rows != 1 or orientation == "columns") and x.ndim != 2 and not options.stacked:
        raise ValueError("blocks that span a DTensor's rows need it to be a matrix, or stacked")
    sides = (rows, cols) if orientation == "rows" else (cols, rows)
    for axis, side in zip((x.ndim - 2, x.ndim - 1), sides, strict=True):
        cuts = zip(x.device_mesh.shape, x.placements, strict=True)
        count = math.prod(size for size, placement in cuts if placement.is_shard(axis))
        if count > 1 and side != 1 and (side is None or x.shape[axis] % (count * side)):
            block = "all" if side is None else side
            raise ValueError(
                f"a DTensor must be sharded on whole blocks, but {block} of the {x.shape[axis]} "
                f"values of axis {axis} share a scale, and that axis is cut in {count}"
            )


def span(x: DTensor, axis: int, length: int) -> tuple[int, int]:
    """The start and length of this rank's part of an axis, which is cut as `torch.chunk` does."""
    start, mesh = 0, x.device_mesh
    for dimension, placement in enumerate(x.placements):
        if placement.is_shard(axis):
            each = -(-length // mesh.size(dimension))
            before = min(mesh.get_local_rank(dimension) * each, length)
            start, length = start + before, min(each, length - before)
    return start, length


def turned(placements: Placements, ndim: int, orientation: str) -> Placements:
    """The placements of a result, whose last two axes change places if it is by columns."""
    swapped: dict[Placement, Placement] = {
        Shard(ndim - 1): Shard(ndim - 2),
        Shard(ndim - 2): Shard(ndim - 1),
    }
    return placements if orientation == "rows" else [swapped.get(each, each) for each in placements]


def joined(local: Tensor, like: DTensor, placements: Placements, shape: Shape) -> DTensor:
    stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    size = torch.Size(shape)
    return DTensor.from_local(local, like.device_mesh, placements, shape=size, stride=stride)
