"""How a weight is laid over quantized matrices, and the operations that only change that.

Each takes the arguments of the ATen operator that it stands for, with an `Arrangement` for a packed
weight. It returns `None` if the result cannot stay packed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from .._blocks import dequantize
from .._blocks import stack as stack_of
from .._quantized import Quantized, arrays_of

VALUE_DTYPES = torch.float32, torch.float16, torch.bfloat16


@dataclass(frozen=True)
class Arrangement:
    pieces: tuple[Quantized[Tensor], ...]
    """Matrices or stacks, one under the other. Each has its own scales, as gate and up may."""
    dtype: torch.dtype
    transposed: bool = False
    """Whether the weight has its last two axes the other way round."""
    picks: Tensor | None = None
    """If given, the weight is a stack of the pieces' matrices with these numbers."""
    is_view: bool = False
    """Whether it is some of another weight, or its transpose. Scales tie it to the rest."""
    shard_length: int | None = None
    """If FSDP made it: how long each rank's first axis is once it is padded."""

    @property
    def shape(self) -> tuple[int, ...]:
        first = self.pieces[0].shape
        sides = sum(piece.shape[-2] for piece in self.pieces), first[-1]
        leading = first[:-2] if self.picks is None else self.picks.shape
        return (*leading, *(sides[::-1] if self.transposed else sides))

    @property
    def device(self) -> torch.device:
        return self.pieces[0].codes.device

    @property
    def ndim(self) -> int:
        return len(self.pieces[0].shape)

    def __iter__(self) -> Any:
        return iter((self.pieces, self.dtype, self.transposed, self.picks))

    def turned(self) -> "Arrangement":
        return Arrangement(self.pieces, self.dtype, not self.transposed, self.picks)

    def is_row_axis(self, axis: int) -> bool:
        return axis % self.ndim == self.ndim - (1 if self.transposed else 2)

    def is_stack_axis(self, axis: int) -> bool:
        return self.ndim == 3 and axis % 3 == 0 and self.picks is None

    def view_of_each(self, part: Callable[[Quantized[Tensor]], Quantized[Tensor]]) -> "Arrangement":
        return replace(self, pieces=tuple(map(part, self.pieces)), is_view=True)

    def with_each(self, change: Callable[[Quantized[Tensor]], Quantized[Tensor]]) -> "Arrangement":
        return replace(self, pieces=tuple(map(change, self.pieces)), is_view=False)

    def arrays(self) -> list[Tensor]:
        arrays = [array for piece in self.pieces for array in arrays_of(piece).values()]
        return arrays if self.picks is None else [*arrays, self.picks]

    def decoded(self) -> Tensor:
        dtype = self.dtype if self.dtype in VALUE_DTYPES else torch.float32
        parts = [dequantize(piece, dtype) for piece in self.pieces]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, -2)
        values = values if self.picks is None else values[self.picks]
        return (values.mT if self.transposed else values).to(self.dtype).contiguous()


def same(weight: Arrangement, *_: object, **__: object) -> Arrangement:
    return weight


def copy(weight: Arrangement, dtype: Any = None, device: Any = None, **_: object) -> Any:
    if dtype is not None and not dtype.is_floating_point:
        return None
    weight = replace(weight, dtype=dtype or weight.dtype)
    if device is None or device == weight.device:
        return clone(weight)
    picks = None if weight.picks is None else weight.picks.to(device)
    return replace(weight.with_each(lambda piece: piece.to(device)), picks=picks)


def clone(weight: Arrangement, **_: object) -> Arrangement:
    return weight.with_each(lambda piece: _pytree.tree_map(torch.clone, piece))


def view(weight: Arrangement, shape: Sequence[int] | torch.dtype) -> Arrangement | None:
    is_same = shape == weight.dtype if isinstance(shape, torch.dtype) else (*shape,) == weight.shape
    return weight if is_same else None


def as_strided(weight: Arrangement, shape: Any, strides: Any, offset: Any = None) -> Any:
    """FSDP drops a gathered weight's padding with this."""
    dense = torch.empty(weight.shape, device="meta").stride()
    is_start = tuple(shape[1:]) == weight.shape[1:] and tuple(strides) == dense and not offset
    return cut(weight, 0, 0, shape[0]) if is_start and shape[0] <= weight.shape[0] else None


def transpose(weight: Arrangement, first: int = 0, second: int = 1) -> Arrangement | None:
    axes = {first % weight.ndim, second % weight.ndim}
    is_of_matrices = axes == {weight.ndim - 2, weight.ndim - 1}
    return replace(weight.turned(), is_view=True) if is_of_matrices else None


def permute(weight: Arrangement, axes: Sequence[int]) -> Arrangement | None:
    moved = [axis for place, axis in enumerate(axes) if axis % weight.ndim != place]
    return transpose(weight, *moved) if len(moved) == 2 else None


def select(weight: Arrangement, axis: int, index: int) -> Arrangement | None:
    try:
        return weight.view_of_each(lambda q: q[index]) if weight.is_stack_axis(axis) else None
    except ValueError:  # Tiles span its matrices.
        return None


def squeeze(weight: Arrangement, axis: Any = 0) -> Arrangement | None:
    is_one_matrix = weight.shape[0] == 1 and 1 not in weight.shape[1:] and isinstance(axis, int)
    return select(weight, axis, 0) if is_one_matrix else None


def index(weight: Any, indices: Sequence[Any]) -> Arrangement | None:
    picks = indices[0] if len(indices) == 1 else None
    if picks is None or picks.dtype not in (torch.int32, torch.int64) or picks.ndim > 1:
        return None
    if picks.ndim == 0:
        return select(weight, 0, int(picks))
    picks = picks.to(weight.device)
    picks = torch.where(picks < 0, picks + weight.shape[0], picks)
    return replace(weight, picks=picks, is_view=True) if weight.is_stack_axis(0) else None


def cut(
    weight: Arrangement, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    start, end, _ = slice(start, end).indices(weight.shape[axis])
    if step != 1 or start > end:
        return None
    if end - start == weight.shape[axis]:
        return weight
    try:
        if weight.is_stack_axis(axis):
            return weight.view_of_each(lambda piece: piece[start:end])
        if start == end:
            is_matrix = weight.ndim == 2 and weight.is_row_axis(axis)
            return weight.view_of_each(lambda piece: piece[:0]) if is_matrix else None
        return rows_of(weight, start, end) if weight.is_row_axis(axis) else None
    except ValueError:  # The cut is inside a tile.
        return None


def rows_of(weight: Arrangement, start: int, end: int) -> Arrangement:
    pieces = []
    for piece in weight.pieces:
        height = piece.shape[-2]
        rows = slice(max(start, 0), min(end, height))
        start, end = start - height, end - height
        if rows.stop - rows.start == height:
            pieces.append(piece)
        elif rows.stop > rows.start and weight.ndim == 2:
            pieces.append(piece[rows])
        elif rows.stop > rows.start:
            pieces.append(stack_of([piece[matrix][rows] for matrix in range(piece.shape[0])]))
    return replace(weight, pieces=tuple(pieces), is_view=True)


def split(weight: Arrangement, sizes: int | Sequence[int], axis: int = 0) -> list[Any] | None:
    length, parts, start = weight.shape[axis], [], 0
    for size in [sizes] * -(-length // sizes) if isinstance(sizes, int) else sizes:
        parts.append(cut(weight, axis, start, start + size))
        start += size
    return None if None in parts else parts


def unbind(weight: Arrangement, axis: int = 0) -> list[Any] | None:
    matrices = [select(weight, axis, index) for index in range(weight.shape[axis])]
    return None if None in matrices else matrices


def are_alike(weights: Sequence[Any], form: Callable[[Arrangement], object]) -> bool:
    if not all(isinstance(weight, Arrangement) and weight.picks is None for weight in weights):
        return False
    return len({(weight.dtype, weight.transposed, form(weight)) for weight in weights}) == 1


def stack(weights: Sequence[Any], axis: int = 0) -> Arrangement | None:
    is_alike = are_alike(weights, lambda weight: tuple((q.scheme, q.shape) for q in weight.pieces))
    if not is_alike or weights[0].ndim != 2 or axis % 3:
        return None
    pieces = tuple(map(stack_of, zip(*(weight.pieces for weight in weights), strict=True)))
    return Arrangement(pieces, weights[0].dtype, weights[0].transposed)


def join(weights: Sequence[Any], axis: int = 0) -> Arrangement | None:
    def other_axes(weight: Arrangement) -> tuple[int, ...]:
        return (*weight.pieces[0].shape[:-2], weight.pieces[0].shape[-1])

    if not are_alike(weights, other_axes) or not weights[0].is_row_axis(axis):
        return None
    pieces = tuple(piece for weight in weights for piece in weight.pieces)
    return clone(Arrangement(pieces, weights[0].dtype, weights[0].transposed))


REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "aten::alias": same,
    "aten::_to_copy": copy,
    "aten::clone": clone,
    "aten::view": view,
    "aten::_unsafe_view": view,
    "aten::expand": view,
    "aten::as_strided": as_strided,
    "aten::t": transpose,
    "aten::transpose": transpose,
    "aten::permute": permute,
    "aten::select": select,
    "aten::squeeze": squeeze,
    "aten::index": index,
    "aten::slice": cut,
    "aten::split": split,
    "aten::split_with_sizes": split,
    "aten::unbind": unbind,
    "aten::stack": stack,
    "aten::cat": join,
}
