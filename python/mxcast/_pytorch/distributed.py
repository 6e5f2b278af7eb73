"""Calls on a `DTensor`, with the bits that one process would get."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, distribute_tensor

from .. import _dispatch, _native
from .._arguments import Shape
from .._libraries import draw_seed
from .._quantized import Quantized, arrays_of, changed
from .._schemes import FACTS, Facts
from .kernels import Arguments, arrays_in, result_shape
from .operators import filled

Placements = Sequence[Placement]


def call(function: str, given: Arguments) -> Any:
    if function not in FUNCTIONS or given.get("rows") is not None:
        raise TypeError("this call does not take a DTensor: pass its to_local() or full_tensor()")
    arguments = {key: value for key, value in given.items() if value is not None}
    if arguments.get("rounding") == "sr" and "seed" not in arguments:
        # Every rank takes the first one's, since their generators may differ.
        x = arguments["x"]
        arguments["seed"] = distribute_tensor(draw_seed(torch, x.device), x.device_mesh)
    return FUNCTIONS[function](**arguments)


def locally(function: str, x: Tensor, **arguments: Any) -> Any:
    return _dispatch.call(function, x, {"x": x, **arguments})


def fake_quantize(x: DTensor, out: Any = None, **options: Any) -> Tensor:
    result, shape, placements = rounded("fake_quantize", x, options)
    wanted = turned(x.placements, x.ndim, options)
    return filled(out, joined(result, x, placements, shape).redistribute(placements=wanted))


def quantize(x: DTensor, **options: Any) -> Quantized[Tensor]:
    if "out" in options or options.get("scale_layout", "linear") != "linear":
        raise ValueError("a DTensor is quantized to new arrays, with linear scales")
    local, shape, placements = rounded("quantize", x, options)
    q, arrays = changed(local, shape=shape), {}
    one_scale = "global_scale" if q.global_scale is not None else "scales"
    for (name, array), shape in zip(arrays_of(q).items(), _native.shapes_of(q), strict=False):
        if name == one_scale and FACTS[q.scheme].has_one_scale and not q.stacked:
            arrays[name] = joined(array, x, [Replicate()] * len(placements), shape)
        else:
            wanted = turned(x.placements, x.ndim, options)
            arrays[name] = joined(array, x, placements, shape).redistribute(placements=wanted)
    return changed(q, **arrays)


def quantize_both(x: DTensor, column_rotation: Any = None, **options: Any) -> Any:
    for key in options.keys() & {"group_ends", "importance", "orientation"}:
        raise TypeError(f"quantize_both() got an unexpected keyword argument {key!r}")
    turn = {"orientation": "columns"} | ({"rotation": column_rotation} if column_rotation else {})
    return quantize(x, **options), quantize(x, **options | turn)


def dequantize(q: Quantized[Any], out: Any = None, **options: Any) -> Tensor:
    shape = tuple(span(q.codes, axis, length)[1] for axis, length in enumerate(q.shape))
    local = changed(
        q, shape=shape, **{name: each.to_local() for name, each in arrays_of(q).items()}
    )
    options = {"q": local, "dtype": getattr(out, "dtype", None)} | options
    result = _dispatch.call("dequantize", local.codes, options)
    return filled(out, joined(result, q.codes, q.codes.placements, q.shape))


def amax(x: DTensor, **options: Any) -> DTensor:
    check_placements(x)
    largest = largest_of_all(locally("amax", x.to_local(), **options), x)
    return joined(largest, x, [Replicate()] * x.device_mesh.ndim, ())


FUNCTIONS: dict[str, Any] = {
    each.__name__: each for each in (amax, dequantize, fake_quantize, quantize, quantize_both)
}


def rounded(function: str, x: DTensor, options: Arguments) -> tuple[Any, Shape, Placements]:
    """This rank's result, the shape of the whole, and how the results are placed."""
    facts = FACTS[_native.scheme_named(options["scheme"], "global_scale" in options)]
    options = {key: x.full_tensor() if isinstance(x, DTensor) else x for key, x in options.items()}
    check_placements(x)
    check_whole_blocks(x, facts, options)
    if "seed" in options:
        # An element's random word is that of its place in the whole. Only a shard of the first axis
        # is one run of such places, so any other axis is gathered.
        placements = [each if each.is_shard(0) else Replicate() for each in x.placements]
        x = x.redistribute(placements=placements)
        before = span(x, 0, x.shape[0])[0] * math.prod(x.shape[1:]) if x.ndim else 0
        offset = options.get("seed_offset", 0) + before
        options["seed_offset"] = offset if isinstance(offset, Tensor) else offset % 2**64
    if "importance" in options:
        if options["importance"].shape != x.shape[-1:]:
            raise ValueError("the importance of a DTensor must be one value for each column")
        options["importance"] = options["importance"].narrow(0, *span(x, x.ndim - 1, x.shape[-1]))

    local, stacked = x.to_local(), bool(options.get("stacked"))
    is_given = "global_scale" in options or "global_amax" in options
    needs_scale = facts.has_one_scale and not (is_given or stacked)
    if needs_scale:
        options |= shared_scale(x, local.detach(), facts, options)
    result = locally(function, local, **options)
    if needs_scale and not facts.has_global_scale:
        spread_nan(function, x, local.detach(), facts, result)
    shape = result_shape(tuple(x.shape), options.get("orientation", "rows"), stacked)
    return result, shape, turned(x.placements, x.ndim, options)


def shared_scale(x: DTensor, local: Tensor, facts: Facts, options: Arguments) -> Arguments:
    largest = locally("amax", local, threads=options.get("threads"))
    if "rotation" not in options:
        return {"global_amax": largest_of_all(largest, x)}
    # Only quantizing measures rotated values. So the ranks compare the scales that it gives. A
    # shard of zeros gets 1, and has no say.
    scale, sign = (
        locally("quantize", local, **options).global_scale,
        -1 if facts.scale_divides else 1,
    )
    best = largest_of_all(torch.where(largest > 0, sign * scale, -math.inf), x)
    return {"scheme": facts.name, "global_scale": torch.where(best.isinf(), scale, sign * best)}


def spread_nan(function: str, x: DTensor, local: Tensor, facts: Facts, result: Any) -> None:
    """One NaN or Inf spoils all of per-tensor FP8, but under a given amax only itself."""
    is_spoilt = largest_of_all((~local.isfinite()).any().float(), x) > 0
    spoilt = locally(function, local.new_full((), math.nan), scheme=facts.name)
    for array, value in zip(arrays_in(result), arrays_in(spoilt), strict=True):
        array.detach().copy_(torch.where(is_spoilt, value.reshape(()), array.detach()))


def largest_of_all(value: Tensor, x: DTensor) -> Tensor:
    for dimension, placement in enumerate(x.placements):
        if placement.is_shard():
            reduced = collectives.all_reduce(value, "max", (x.device_mesh, dimension))
            value = collectives.wait_tensor(reduced)
    return value


def check_placements(x: DTensor) -> None:
    if any(type(each) not in (Shard, Replicate) for each in x.placements):
        raise ValueError(f"a DTensor must be sharded or replicated, not {x.placements}")


def check_whole_blocks(x: DTensor, facts: Facts, options: Arguments) -> None:
    """No rank's own state counts, so all fail or none does, and none is left waiting."""
    if "group_ends" in options:
        raise ValueError("a DTensor cannot have row groups")
    rows, cols, stacked = facts.block_rows, facts.block_cols, options.get("stacked")
    if stacked and facts.has_one_scale:
        rows = cols = None
    elif rows is None:
        rows = cols = 1
    rows = cols if options.get("square_blocks") else rows
    if cols is not None and "rotation" in options:
        cols = max(cols, options["rotation"].size)
    is_turned = options.get("orientation") == "columns"
    if (rows != 1 or is_turned) and x.ndim != 2 and not stacked:
        raise ValueError("blocks that span a DTensor's rows need it to be a matrix, or stacked")
    sides = (cols, rows) if is_turned else (rows, cols)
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


def turned(placements: Placements, ndim: int, options: Arguments) -> Placements:
    """The placements of a result, whose last two axes change places if it is by columns."""
    swapped: dict[Placement, Placement] = {
        Shard(ndim - 1): Shard(ndim - 2),
        Shard(ndim - 2): Shard(ndim - 1),
    }
    is_turned = options.get("orientation") == "columns"
    return [swapped.get(each, each) for each in placements] if is_turned else placements


def joined(local: Tensor, like: DTensor, placements: Placements, shape: Shape) -> DTensor:
    stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    size = torch.Size(shape)
    return DTensor.from_local(local, like.device_mesh, placements, shape=size, stride=stride)
