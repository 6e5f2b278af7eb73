"""Multiplying by quantized weights."""

import math
from typing import Any

from . import _native
from ._arguments import Array, Shape, check_shape, dtype_of
from ._blocks import check_quantized, parts_of
from ._call import Call
from ._native import Tensor
from ._quantized import Quantized


def matmul(
    x: Array,
    q: Quantized[Array],
    *,
    bias: Array | None = None,
    experts: Array | None = None,
    dtype: object = None,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """Computes `x @ q.T + bias` on the packed weights, with x rounded to int8 in groups of 32.

    A row's result has the same bits on every device and in any batch.

    >>> import mxcast, numpy as np
    >>> q = mxcast.quantize(np.array([[1, 2, 0.5], [-6, 0, 3]], np.float32), "mxfp4")
    >>> mxcast.matmul(np.array([127, 10, -4], np.float16), q).tolist()
    [145.0, -774.0]

    Args:
        x: float32, float16 or bfloat16, of shape [..., K]. The result's is [..., N].
        q: Of shape [N, K], in "mxfp4", any NVFP4, "mxfp6_e2m3" or "mxint8", with linear scales.
            With `experts`, of shape [E, N, K], which if `stacked` has a global scale for each.
        bias: Of the result's type, and of q's shape without its last axis.
        experts: int32 or int64, of x's shape without its last axis: the matrix for each row. One
            that is out of range is an error on the CPU, and gives a row of NaN on a GPU.
        dtype: The result's type: by default that of `out`, or else x's.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of a new array.
    """
    check_quantized(q, "q")
    call = Call(x, threads)
    call.library.check_owns(q.codes, "q.codes")
    values, shape = call.read_matrix(x), tuple(call.library.like.shape)
    if len(q.shape) != (2 if experts is None else 3):
        raise ValueError(f"q must be [N, K], or with experts [E, N, K], but is {q.shape}")
    if shape[-1:] != q.shape[-1:]:
        raise ValueError(f"x is {shape} and q is {q.shape}, but their last axes must be equal")

    def read(array: Any, what: str, expected: Shape, dtypes: list[str]) -> Tensor | None:
        if array is None:
            return None
        call.library.check_owns(array, what)
        check_shape(array.shape, expected, what)
        if dtype_of(array) not in dtypes:
            raise TypeError(f"{what} must be {' or '.join(dtypes)}, not {dtype_of(array)}")
        return call.read(array)

    result: Array
    result, y = call.values_output(out, (*shape[:-1], q.shape[-2]), dtype, values[1])
    indices = read(experts, "experts", shape[:-1], ["int32", "int64"])
    layer = (
        parts_of(q, call.read),
        read(bias, "bias", q.shape[:-1], [y[1]]),
        None if indices is None else (q.shape[0], indices),
    )
    scratch = None
    if values[0].is_cuda:
        size = _native.matmul_scratch_len(math.prod(shape[:-1]), shape[-1])
        _, scratch = call.output(None, (size,), "uint8")
    _native.matmul(call.place, values, layer, y, scratch)
    call.finish()
    return result
