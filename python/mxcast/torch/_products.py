"""The products that a packed weight takes part in.

Each takes the arguments of the ATen operator that it stands for, with an `Arrangement` for a packed
weight. It returns `None` if the weight must be decoded for it.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from .._blocks import dequantize
from .._dispatch import is_traced
from .._pytorch.products import layer_product, run
from .._schemes import FACTS
from ._rearranging import VALUE_DTYPES, Arrangement


def product(x: Tensor, weight: Arrangement, bias: Any = None, **routing: Tensor) -> Tensor:
    """`x @ weight + bias`. For a stack, `routing` is `matmul`'s `experts` or `group_ends`."""
    pieces, results = weight.pieces, []
    if not weight.transposed:
        # The sum runs across the blocks, as it does for x's gradient.
        shares = zip(x.split([q.shape[-2] for q in pieces], -1), pieces, strict=True)
        y: Any = sum(
            run("decoded_product", dict(routing, x=each, q=q, transposed=False))
            for each, q in shares
        )
        return y if bias is None else y + bias
    for q in pieces:
        arguments = dict(routing, x=x, q=q)
        if not FACTS[q.scheme].has_matmul or x.dtype not in VALUE_DTYPES:
            results.append(run("decoded_product", dict(arguments, transposed=True)))
        elif len(pieces) == 1 and bias is not None and bias.shape == q.shape[:1]:
            return packed_product(dict(arguments, bias=bias))
        else:
            results.append(packed_product(arguments))
    y = results[0] if len(results) == 1 else torch.cat(results, -1)
    return y if bias is None else y + bias


def untracked_linear(x: Tensor, weight: Arrangement, bias: Tensor | None) -> Any:
    """`x @ weight.T + bias` for a call that nothing traces or differentiates, as in decoding."""
    q = weight.pieces[0]
    is_one_call = len(weight.pieces) == 1 and not weight.transposed and FACTS[q.scheme].has_matmul
    is_usual = x.dtype in VALUE_DTYPES and (bias is None or bias.shape == q.shape[:1])
    if is_one_call and is_usual and not x.is_meta:
        return layer_product({"x": x, "q": q, "bias": bias, "threads": torch.get_num_threads()})
    return product(x, weight.turned(), bias=bias)


def packed_product(arguments: dict[str, Any]) -> Any:
    """The operator takes longer than a small layer does, so only a call that needs it takes it."""
    x, arguments["threads"] = arguments["x"], torch.get_num_threads()
    if type(x) is not Tensor or x.is_meta or is_traced(torch):
        return run("layer_product", arguments)
    # Autograd has seen the product already, as an operator of ATen's.
    with torch.no_grad() if torch.is_grad_enabled() else nullcontext():
        return layer_product(arguments)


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
    return product(left, right, experts=matrices[:, None].expand(left.shape[:2]))


def addmm(bias: Any, x: Any, weight: Any, *out_dtype: object, beta: Any = 1, alpha: Any = 1) -> Any:
    is_usual = is_packed(bias, x, weight) == (False, False, True) and beta == alpha == 1
    return product(x, weight, bias=bias) if is_usual and not out_dtype else None


def grouped_mm(x: Any, weight: Any, offs: Any = None, *rest: object) -> Tensor | None:
    """The rows of x come sorted by expert, and `offs` says where each expert's rows end."""
    is_usual = is_packed(x, weight) == (False, True) and (x.ndim, weight.ndim) == (2, 3)
    if not is_usual or weight.picks is not None or any(each is not None for each in rest):
        return None
    return product(x, weight, group_ends=offs.int())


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
