"""Multiplying by quantized weights."""

from ._arguments import Array
from ._dispatch import call
from ._quantized import Quantized


def matmul(
    x: Array,
    q: Quantized[Array],
    *,
    bias: Array | None = None,
    experts: Array | None = None,
    expert_weights: Array | None = None,
    group_ends: Array | None = None,
    dtype: object = None,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """Computes `x @ q.T + bias` on the packed weights, with x rounded to int8 in groups of 32.

    A row's result has the same bits on every device and in any batch. In PyTorch, x, the bias and
    `expert_weights` get the gradients of the product with the decoded weights.

    >>> import mxcast, numpy as np
    >>> q = mxcast.quantize(np.array([[1, 2, 0.5], [-6, 0, 3]], np.float32), "mxfp4")
    >>> mxcast.matmul(np.array([127, 10, -4], np.float16), q).tolist()
    [145.0, -774.0]

    Args:
        x: float32, float16 or bfloat16, of shape [..., K]. The result's is [..., N].
        q: Of shape [N, K], with linear scales, and elements of E2M1, E2M3, E4M3 or MXINT8. With
            experts, of shape [E, N, K], which if `stacked` has a global scale for each.
        bias: Of the result's type, and of q's shape without its last axis.
        experts: int32 or int64: the matrix for each row of x, of shape [...]; or k for each, of
            shape [..., k], which gives [..., k, N]. -1 gives zeros. Any other that is out of range
            is an error on the CPU, and gives a row of NaN on a GPU.
        expert_weights: Of the shape of `experts`. The results, times these, are summed over its
            last axis.
        group_ends: int32 of shape [E], in place of `experts` for rows that are sorted by expert.
            Matrix i's rows stop before row `group_ends[i]`, and later rows give zeros.
        dtype: The result's type: by default that of `out`, or else x's.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of a new array.
    """
    routing = {"experts": experts, "expert_weights": expert_weights, "group_ends": group_ends}
    arguments = dict(routing, x=x, bias=bias, q=q, dtype=dtype, threads=threads, out=out)
    result: Array = call("matmul", x, arguments)
    return result
