"""FSDP2 holds a shard of a packed weight's first axis, and gathers its codes and scales."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._quantized import Quantized, arrays_of, changed
from .._schemes import FACTS
from ._rearranging import Arrangement, clone


def sharded_arrays(q: Quantized[Tensor]) -> dict[str, Tensor]:
    """The arrays that grow with the first axis. Every rank has a matrix's one scale whole."""
    arrays = arrays_of(q)
    if not q.stacked:
        arrays.pop("global_scale", None)
        if FACTS[q.scheme].block_rows is None:
            del arrays["scales"]
    return arrays


def resized(weight: Arrangement, length: int, arrays: Sequence[Tensor]) -> Arrangement:
    """A weight of this length, from each piece's sharded arrays in turn."""
    given = iter(arrays)

    def with_arrays(q: Quantized[Tensor]) -> Quantized[Tensor]:
        own = {
            name: next(given).view(-1, *array.shape[1:])
            for name, array in sharded_arrays(q).items()
        }
        return changed(q, shape=(length, *q.shape[1:]), **own)

    return weight.with_each(with_arrays)


def padded(shard: Arrangement) -> Arrangement:
    """A copy that is as long as every other rank's."""
    if shard.ndim == 2 and (shard.transposed or len(shard.pieces) > 1):
        raise NotImplementedError("FSDP cannot shard a packed weight that was joined or transposed")
    assert shard.shard_length is not None
    return clone(resized(shard, shard.shard_length, to_gather(shard)))


def to_gather(shard: Arrangement) -> list[Tensor]:
    """A shard's arrays, as long as every other rank's."""
    assert shard.shard_length is not None
    arrays = []
    for q in shard.pieces:
        for name, array in sharded_arrays(q).items():
            is_tiled = name == "scales" and len(q.shape) == 2
            rows_each = (FACTS[q.scheme].block_rows or 1) if is_tiled else 1
            missing = -(-shard.shard_length // rows_each) - len(array)
            padding = array.new_zeros((missing, *array.shape[1:]))
            arrays.append(torch.cat([array, padding]) if missing else array.contiguous())
    return arrays


def gathered(shard: Arrangement, arrays: Sequence[Tensor], dtype: torch.dtype) -> Arrangement:
    return replace(resized(shard, len(arrays[0]), arrays), dtype=dtype, shard_length=None)
