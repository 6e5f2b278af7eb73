"""Second moments of a layer's inputs or gradients, and the factors that error feedback takes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# A token's squared length counts for no more than this many times its batch's median. The first
# token of a sequence would otherwise swamp the rest.
INPUT_CAP, GRADIENT_CAP = 300.0, 30.0
# The shares of their own diagonals that are added to the moments, if there are many tokens.
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.03, 0.2
# This share of the median keeps a channel that was never active from taking on others' errors.
_FLOOR = 1e-4
# With fewer tokens than this for each channel, a factor would not be worth its bytes.
_LEAST_TOKENS = 1 / 8
_WAVES = 12
_PANEL = 512


class Factor(NamedTuple):
    """docs/calibration.md defines these tensors."""

    order: Tensor
    pivots: Tensor
    coefficients: Tensor
    wave: Tensor


def factor_bytes(size: int) -> int:
    return 8 * size + size * (size - 1) + 8


def capped(rows: Tensor, cap: float) -> Tensor:
    """What to weigh each row by, so that no squared length is over `cap` times the median."""
    lengths = rows.square().sum(1)
    median = torch.where(lengths > 0, lengths, torch.nan).nanmedian()
    return torch.where(lengths > cap * median, cap * median / lengths, 1.0)


class Moments:
    """A weighted sum of rows' outer products.

    Rows wait until they would fill half the matrix, so an expert that sees few tokens stays small.
    """

    def __init__(self, size: int) -> None:
        self.size, self.tokens, self.weight = size, 0, 0.0
        self._waiting: list[Tensor] = []
        # Only the upper triangle is kept up.
        self._sum: Tensor | None = None

    def add(self, rows: Tensor, weights: Tensor) -> None:
        self.tokens += len(rows)
        self.weight += weights.sum().item()
        self._waiting.append(rows * weights.sqrt()[:, None])
        if 2 * sum(map(len, self._waiting)) >= self.size:
            self._accumulate()

    def merge(self, other: "Moments") -> None:
        self.tokens += other.tokens
        self.weight += other.weight
        self._waiting += other._waiting
        if other._sum is not None:
            self._sum = other._sum if self._sum is None else self._sum.add_(other._sum)

    def _accumulate(self) -> None:
        rows, self._waiting = torch.cat(self._waiting), []
        if self._sum is None:
            self._sum = rows.new_zeros(self.size, self.size)
        for first in range(0, self.size, _PANEL):
            panel = slice(first, first + _PANEL)
            self._sum[panel, first:].addmm_(rows[:, panel].T, rows[:, first:])

    def _whole(self) -> Tensor:
        """A new matrix, with both triangles."""
        waiting = self._waiting
        whole = waiting[0].new_zeros(self.size, self.size) if self._sum is None else self._sum
        whole = whole.triu() + whole.triu(1).T
        for rows in waiting:
            whole.addmm_(rows.T, rows)
        return whole

    def _has_enough_tokens(self, channels: int) -> bool:
        return self.tokens >= _LEAST_TOKENS * channels and self.weight > 0 and channels > 1

    def _shrinkage(self, channels: int) -> float:
        """Few tokens show correlations that are chance. Much damping leaves only the diagonal,
        which is the weighted search. The curve is fitted to calibrations on 256 to 32768 tokens."""
        return 2 * math.pow(channels / self.tokens, 1.5)

    def input_factor(self) -> Factor | None:
        """The factor of the weighted mean, in an order that keeps blocks of 16 and 32 whole."""
        if not self._has_enough_tokens(self.size):
            return None
        mean = self._whole().div_(self.weight)
        damping = max(_INPUT_DAMPING, self._shrinkage(self.size))
        return _factor(mean, _order_in_blocks(mean.diagonal()), damping, 1)

    def output_factor(self, rows: Tensor, tokens: int) -> Factor | None:
        """The factor of these outputs' mean over `tokens`, in waves that are rounded together."""
        if not self._has_enough_tokens(len(rows)):
            return None
        mean = self._whole()[rows[:, None], rows].div_(tokens)
        damping = max(_OUTPUT_DAMPING, self._shrinkage(len(rows)))
        order = mean.diagonal().argsort(descending=True, stable=True)
        return _factor(mean, order, damping, 16 * -(-len(rows) // (16 * _WAVES)))


def _order_in_blocks(diagonal: Tensor) -> Tensor:
    """The largest first: blocks of 32, the halves of each, and the columns of each half."""
    padded = torch.nn.functional.pad(diagonal, (0, -len(diagonal) % 32), value=-1.0)
    order = torch.arange(len(padded), device=diagonal.device)
    for shape in [(-1, 16, 1), (-1, 2, 16), (1, -1, 32)]:
        order = order.view(shape)
        places = padded[order].amax(2, keepdim=True).argsort(dim=1, descending=True, stable=True)
        order = order.take_along_dim(places, 1)
    return order[order < len(diagonal)]


def _factor(mean: Tensor, order: Tensor, damping: float, wave: int) -> Factor | None:
    """Finds U D Uᵀ, where U is upper triangular, with identities of size `wave` on its diagonal.

    Cholesky's method gives the lower triangle, so it works on the reverse order.
    """
    live = mean.diagonal()[mean.diagonal() > 0]
    if len(live) == 0 or not live.isfinite().all():
        return None
    backwards = order.flip(0)
    mean = mean[backwards[:, None], backwards]
    # Dividing keeps the trace, so that losses compare between layers that are damped differently.
    mean.diagonal().mul_(1 + damping).add_(_FLOOR * live.median())
    mean /= 1 + damping
    lower, failure = torch.linalg.cholesky_ex(mean)
    del mean
    if failure:
        return None
    transposed = lower.flip(0, 1).T
    del lower
    if wave == 1:
        pivots = transposed.diagonal().square()
        transposed /= transposed.diagonal().clone()[:, None]
    else:
        pivots = transposed.new_empty(len(order))
        for first in range(0, len(order), wave):
            rows = transposed[first : first + wave]
            block = rows[:, first : first + wave].clone()
            pivots[first : first + wave] = block.square().sum(0)
            rows[:, :first] = torch.linalg.solve_triangular(block, rows[:, :first], upper=False)
            rows[:, first:] = 0
    transposed = transposed.to(torch.bfloat16, memory_format=torch.contiguous_format)
    coefficients = torch.cat([row[:place] for place, row in enumerate(transposed)])
    return Factor(order.int(), pivots, coefficients, torch.tensor(wave))
