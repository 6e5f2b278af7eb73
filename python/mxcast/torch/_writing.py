"""The ways in which a packed weight may change in place. Each takes effect or raises."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import _native
from .._blocks import quantize
from .._quantized import Quantized, arrays_of
from .._schemes import FACTS
from ._rearranging import Arrangement

# The most that NVFP4's largest code times its largest block scale can be.
NVFP4_RANGE = 6 * 448
# Below 2^-8 of the range, the block scales of smaller values would be subnormal.
MOST_UNUSED_BINADES = 8
# The share of a change that rounding to nearest must keep.
LEAST_SHARE = 0.9


def refuse_change(how: str) -> NoReturn:
    raise RuntimeError(
        f"a packed weight cannot be changed in place, as {how} would: dequantize() it"
    )


def overwrite(target: Arrangement, source: Arrangement) -> None:
    def form(weight: Arrangement) -> list[Any]:
        return [weight.transposed, *((q.scheme, q.shape, q.stacked) for q in weight.pieces)]

    if target.is_view and target.shard_length is None:
        refuse_change("a copy into a view of it")
    if form(target) != form(source) or source.picks is not None:
        refuse_change("a copy from one that is packed in another way")
    for to, array in zip(target.arrays(), source.arrays(), strict=True):
        to.copy_(array)


def check_unchanged(target: Arrangement, values: Tensor) -> None:
    """DDP broadcasts decoded values, from which the scales cannot be found again."""
    decoded = target.decoded()
    if not torch.equal(decoded, values.to(decoded).expand_as(decoded)):
        raise RuntimeError(
            "a packed weight cannot be changed in place to other plain values: dequantize() it. "
            "Under DDP, give every rank the same weights before they are packed"
        )


@torch.no_grad()
def add(weight: Arrangement, change: Tensor) -> None:
    """Adds to a weight, and rounds the sum so that the change is not lost."""
    if weight.is_view:
        refuse_change("adding to a view of it")
    change = change.to(weight.device, torch.float32).expand(weight.shape)
    if not change.isfinite().all():
        raise ValueError("cannot add NaN or Inf to a packed weight")
    heights = [q.shape[-2] for q in weight.pieces]
    changes = (change.mT if weight.transposed else change).split(heights, -2)
    olds = [q.dequantize(torch.float32) for q in weight.pieces]
    scales = global_scales(weight.pieces, list(map(torch.add, olds, changes)))
    for q, old, each, scale in zip(weight.pieces, olds, changes, scales, strict=True):
        if not q.stacked:
            add_to_matrix(q, old, each, scale)
        for index in range(len(old) if q.stacked else 0):
            add_to_matrix(
                q[index], old[index], each[index], None if scale is None else scale[index]
            )


def add_to_matrix(
    q: Quantized[Tensor], old: Tensor, change: Tensor, global_scale: Tensor | None
) -> None:
    is_rescaled = q.global_scale is not None and not q.global_scale.eq(global_scale).all()
    if is_rescaled or change.any():
        new = arrays_of(rounded_sum(q, old, change.contiguous(), global_scale))
        for name, array in arrays_of(q).items():
            array.copy_(new[name].view(array.dtype).reshape(array.shape))


def global_scales(pieces: tuple[Quantized[Tensor], ...], sums: list[Tensor]) -> list[Tensor | None]:
    """Each piece's own, moved by a power of two if the sums no longer fit it.

    All pieces move together, as gate and up must. A layer that engines join to this one can follow
    such a move exactly, which it does when the model is saved.
    """
    found = [q.global_scale for q in pieces]
    scales = [scale for scale in found if scale is not None]
    if len(scales) < len(pieces):
        return found
    signs = [-1 if FACTS[q.scheme].scale_divides else 1 for q in pieces]
    shares = [
        values.abs().reshape(scale.numel(), -1).amax(1) / (NVFP4_RANGE * scale.flatten() ** sign)
        for values, scale, sign in zip(sums, scales, signs, strict=True)
    ]
    # A value that the scale was made for decodes to a little more than the range.
    binades = (torch.stack(shares).amax(0).log2() - 2**-10).ceil().nan_to_num(neginf=0)
    binades = torch.where((binades > 0) | (binades < -MOST_UNUSED_BINADES), binades, 0)
    return [
        scale * (sign * binades).exp2().view_as(scale)
        for scale, sign in zip(scales, signs, strict=True)
    ]


def rounded_sum(
    q: Quantized[Tensor], old: Tensor, change: Tensor, global_scale: Tensor | None
) -> Quantized[Tensor]:
    """Rounds to nearest if that keeps the change, and else stochastically.

    `old` lies on the grid, so rounding to nearest erases each change of under half a step, which
    is nearly all of a fine-tune. Stochastic rounding keeps it on average, with more noise.
    """
    _, rule = _native.packing_recipe(q.scheme, None)
    options: Any = {"scale_rule": rule, "global_scale": global_scale}
    nearest = quantize(exact := old + change, q.scheme, **options)
    moved = nearest.dequantize(torch.float32).sub_(old)
    if ((moved - change) * change).sum().abs() <= (1 - LEAST_SHARE) * change.square().sum():
        return nearest
    # An integer sum of the operands' bits, which is the same on every rank and device.
    seed = sum(int(each.view(torch.int32).sum()) for each in (old, change)) % 2**63
    return quantize(exact, q.scheme, seed=seed, **options)
