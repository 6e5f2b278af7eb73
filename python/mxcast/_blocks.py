"""Quantizing in blocks, and back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import _options
from ._arguments import Array
from ._dispatch import call
from ._quantized import Quantized, changed, codes_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def quantize(
    x: Array,
    scheme: str,
    *,
    out: Quantized[Array] | None = None,
    **options: Unpack[_options.Quantize],
) -> Quantized[Array]:
    """Quantizes a float32, float16 or bfloat16 array along its last axis.

    Args:
        scheme: One of `SCHEMES`, or an alias such as "mxfp8". "nvfp4" is `out`'s convention, or
            else torchao's.
        out: Filled and returned, in place of new arrays.
        scale_rule: "floor", "ceil", "even", "rceil" or "search" for MX, whose default is "floor",
            or "rceil" if it rounds stochastically; "amax" (the default) or "search" for NVFP4;
            "amax" (the default) or, for powers of two, "rceil" for scaled FP8.
        rounding: "rne" (the default), or "sr" for stochastic. With no seed, that draws one: from
            PyTorch's generator for its tensors, and else from the system.
        seed, seed_offset: Round stochastically. Element `i` takes word `seed_offset + i` of the
            seed's stream. Either may be an int64 array on x's GPU, which is read there, and so at
            each replay of a CUDA graph.
        global_scale: NVFP4's global scale, for which the scheme needs its full name, or the scale
            of "fp8_tensor". A float32 array on x's GPU is read there, with no wait.
        global_amax: Gives the global scale that a tensor with this largest magnitude would get.
            It too may be a float32 array on x's GPU.
        square_blocks: 16x16 elements share a scale under NVFP4, and 32x32 under MX.
        rotation: A `Hadamard` that comes first, along the blocks. `dequantize` undoes it.
        stacked: Quantizes each matrix of the last two axes alone.
        group_ends: int32, on x's device. Quantizes each run of rows alone; run `i` stops before row
            `group_ends[i]`. Later rows decode to zeros.
        importance: float32, on x's device: how much each column's errors count in a "search". A
            stack or row groups may have a row of them for each.
        scale_layout: "linear" (the default); "swizzled" for cuBLAS; for FP8 tiles, "deep_gemm" or
            "scaled_mm".
        orientation: "rows" (the default), or "columns" to quantize the transpose of x, with its
            leading axes joined, or that of each matrix of a stack.
        threads: The most CPU threads to use.
        rows: int32 or int64, of x's shape without its last axis: the row of `out`, with its leading
            axes joined, that each row goes to. -1 is none, and of equal indices the last wins.
            `out`'s global scale is used and stays, so it must be one that you chose.
    """
    result: Quantized[Array] = call("quantize", x, dict(options, x=x, scheme=scheme, out=out))
    return result


def quantize_both(
    x: Array,
    scheme: str,
    *,
    out: tuple[Quantized[Array], Quantized[Array]] | None = None,
    **options: Unpack[_options.QuantizeBoth],
) -> tuple[Quantized[Array], Quantized[Array]]:
    """`quantize` by rows and by columns, in that order, from one read of x.

    It has the options of `quantize` but `group_ends`, `importance`, `orientation` and `rows`.

    Args:
        column_rotation: For the columns alone, in place of any `rotation`.
    """
    by_rows, by_columns = call("quantize_both", x, dict(options, x=x, scheme=scheme, out=out))
    return by_rows, by_columns


def fake_quantize(
    x: Array, scheme: str, *, out: Array | None = None, **options: Unpack[_options.FakeQuantize]
) -> Array:
    """`dequantize(quantize(x, ...))` in one pass. With `out=x` it works in place.

    It has the options of `quantize` but `scale_layout` and `rows`. In PyTorch, a gradient passes
    straight through.

    >>> import mxcast, numpy as np
    >>> mxcast.fake_quantize(np.array([6, 0.7, -2.4], np.float32), "mxfp4").tolist()
    [6.0, 0.5, -2.0]
    """
    result: Array = call("fake_quantize", x, dict(options, x=x, scheme=scheme, out=out))
    return result


def dequantize(
    q: Quantized[Array],
    dtype: object = None,
    *,
    rows: Array | None = None,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """Decodes to float32, float16 or bfloat16: by default to the type of `out`, or else `q.dtype`.

    Args:
        dtype: A name, or a dtype of any array library.
        rows: int32 or int64, of any shape: the rows to decode, with q's leading axes joined. -1
            gives zeros. Any other that is out of range is an error on the CPU, and NaN on a GPU.
        threads: The most CPU threads to use.
        out: Filled and returned, in place of a new array.
    """
    arguments = {"q": q, "dtype": dtype, "rows": rows, "threads": threads, "out": out}
    result: Array = call("dequantize", codes_of(q), arguments)
    return result


def reorder_scales(q: Quantized[Array], scale_layout: str) -> Quantized[Array]:
    """A matrix that shares `q`'s codes, with the scales copied to another layout."""
    scales = call("reorder_scales", codes_of(q), {"q": q, "scale_layout": scale_layout})
    return changed(q, scales=scales, scale_layout=scale_layout)


def amax(x: Array, *, threads: int | None = None) -> Array:
    """The largest magnitude among x's finite values, as a float32 array with no axes.

    It is a measurement, for choosing a scale, so in PyTorch it has no gradient.
    """
    result: Array = call("amax", x, {"x": x, "threads": threads})
    return result


def stack(matrices: Iterable[Quantized[Array]]) -> Quantized[Array]:
    """Copies matrices of one scheme and shape into a stack, as `matmul` takes a layer's experts.

    Each keeps its own global scale.
    """
    return concatenated("stack", list(matrices))


def join(matrices: Iterable[Quantized[Array]]) -> Quantized[Array]:
    """Copies matrices of one scheme and width into one with all their rows, such as q, k and v.

    They must have the same global scale, or "fp8_tensor"'s scale. A GPU waits to compare those.
    """
    return concatenated("join", list(matrices))


def concatenated(function: str, matrices: list[Quantized[Array]]) -> Quantized[Array]:
    if not matrices:
        raise ValueError(f"there are no matrices to {function}")
    like = codes_of(matrices[0], "each matrix")
    result: Quantized[Array] = call(function, like, {"matrices": matrices})
    return result
