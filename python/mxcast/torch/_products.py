"""The products that a packed weight takes part in.

Each takes the arguments of the ATen operator that it stands for, with an `Arrangement` for a packed
weight. It returns `None` if the weight must be decoded for it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._blocks import dequantize
from .._matmul import matmul
from .._pytorch.operators import decoded_product
from .._schemes import FACTS
from ._rearranging import Arrangement

VALUE_DTYPES = torch.float32, torch.float16, torch.bfloat16


def product(x: Tensor, weight: Arrangement, experts: Any = None, bias: Any = None) -> Tensor:
    """`x @ weight + bias`, where `experts` gives each row of x its matrix of a stack."""
    pieces, results = weight.pieces, []
    if not weight.transposed:
        # The sum runs across the blocks, as it does for x's gradient.
        shares = zip(x.split([q.shape[-2] for q in pieces], -1), pieces, strict=True)
        y: Any = sum(decoded_product(each, q, experts, transposed=False) for each, q in shares)
        return y if bias is None else y + bias
    threads = torch.get_num_threads()
    for q in pieces:
        if not FACTS[q.scheme].has_matmul or x.dtype not in VALUE_DTYPES:
            results.append(decoded_product(x, q, experts, transposed=True))
        elif len(pieces) == 1 and (bias is None or bias.shape == q.shape[:1]):
            return matmul(x, q, bias=bias, experts=experts, threads=threads)
        else:
            results.append(matmul(x, q, experts=experts, threads=threads))
    y = results[0] if len(results) == 1 else torch.cat(results, -1)
    return y if bias is None else y + bias


def is_packed(*operands: object) -> tuple[bool, ...]:
    return tuple(isinstance(operand, Arrangement) for operand in operands)


def mm(left: Any, right: Any, *out_dtype: object) -> Tensor | None:
    """Two matrices, or two stacks."""
    if out_dtype:
        return None
    if is_packed(left, right) == (True, False):
        turned: Tensor = mm(right.mT, left.turned())
        return turned.mT.contiguous()
    if is_packed(left, right) != (False, True):
        return None
    if right.ndim == 2:
        return product(left, right)
    matrices = torch.arange(len(left), device=left.device) if right.picks is None else right.picks
    return product(left, right, matrices[:, None].expand(left.shape[:2]))


def addmm(bias: Any, x: Any, weight: Any, *out_dtype: object, beta: Any = 1, alpha: Any = 1) -> Any:
    is_usual = is_packed(bias, x, weight) == (False, False, True) and beta == alpha == 1
    return product(x, weight, bias=bias) if is_usual and not out_dtype else None


def grouped_mm(x: Any, weight: Any, offs: Any = None, *rest: object) -> Tensor | None:
    """The rows of x come sorted by expert, and `offs` says where each expert's rows end."""
    is_usual = is_packed(x, weight) == (False, True) and (x.ndim, weight.ndim) == (2, 3)
    if not is_usual or weight.picks is not None or any(each is not None for each in rest):
        return None
    rows = torch.arange(x.shape[0], device=x.device, dtype=offs.dtype)
    # PyTorch leaves the rows after the last group undefined, so any matrix will do for them.
    return product(x, weight, torch.bucketize(rows, offs[:-1], right=True))


def embedding(weight: Any, rows: Tensor, *_: object) -> Tensor | None:
    first, *others = weight.pieces
    has_own_rows = not (others or weight.transposed) and FACTS[first.scheme].block_rows in (1, None)
    is_usual = has_own_rows and weight.dtype in VALUE_DTYPES
    return dequantize(first, weight.dtype, rows=rows) if is_usual else None


PRODUCTS: dict[str, Callable[..., Tensor | None]] = {
    "aten::mm": mm,
    "aten::bmm": mm,
    "aten::addmm": addmm,
    "aten::_grouped_mm": grouped_mm,
    "transformers::grouped_mm_fallback": grouped_mm,
    "aten::embedding": embedding,
}
