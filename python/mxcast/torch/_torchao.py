"""A `Quantized` in PyTorch's own narrow types, and as torchao's tensors."""

import math
from typing import Any

import torch
from torch import Tensor

from .._blocks import reorder_scales
from .._quantized import Quantized, codes_of
from .._schemes import FACTS

NVFP4 = "nvfp4_torchao"
# torchao's `elem_dtype` for each MX scheme that it has.
ELEMENTS: dict[str, Any] = {
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp4": torch.float4_e2m1fn_x2,
}
# The schemes of a `Float8Tensor`, by the type of their codes and the shape of their blocks.
SCALED = {
    (getattr(torch, each.codes_dtype), each.block_rows, each.block_cols): each.name
    for each in FACTS.values()
    if each.scales_dtype == "float32"
}


def narrow_views(q: Quantized[Tensor]) -> tuple[Tensor, Tensor]:
    """The codes and scales, with no copy, in types such as `float4_e2m1fn_x2` and `float8_e8m0fnu`.

    FP6 codes stay bytes, since PyTorch has no type for them.
    """
    codes, facts = codes_of(q), FACTS[q.scheme]
    return (
        codes.view(getattr(torch, facts.codes_dtype)),
        q.scales.view(getattr(torch, facts.scales_dtype)),
    )


def to_torchao(q: Quantized[Tensor]) -> Tensor:
    """An `MXTensor`, `NVFP4Tensor` or `Float8Tensor` with the same memory, unless it is FP6."""
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.quantization import Float8Tensor
    from torchao.quantization.quantize_.common import KernelPreference

    codes_of(q)
    if q.rotation is not None or q.group_ends is not None or len(q.shape) < 2:
        raise ValueError("torchao's tensors need two axes or more, and no rotation or row groups")
    if q.scheme not in (NVFP4, *ELEMENTS, *SCALED.values()):
        raise ValueError(f"torchao has no tensor that decodes as {q.scheme} does")
    is_swizzled = q.scale_layout == "swizzled" and len(q.shape) == 2
    if q.scale_layout != "linear" and not is_swizzled:
        q = reorder_scales(q, "linear")
    (codes, scales), dtype, block = narrow_views(q), getattr(torch, q.dtype), block_of(q)
    if any(length % side for length, side in zip(q.shape, block, strict=True)):
        raise ValueError(f"torchao needs whole blocks of {block}, but the shape is {q.shape}")
    counts = [length // side for length, side in zip(q.shape, block, strict=True)]
    scales = scales.reshape((-(-q.shape[0] // 128) * 32, -1) if is_swizzled else counts)
    codes = codes.reshape(*q.shape[:-1], -1)
    result: Tensor
    if q.global_scale is not None:
        global_scale = q.global_scale.reshape((-1, 1, 1) if q.stacked else ())
        codes = codes.view(torch.uint8)
        result = NVFP4Tensor(codes, scales, 16, dtype, global_scale, None, is_swizzled)
    elif q.scheme in ELEMENTS:
        codes = codes.view(torch.uint8) if codes.dtype == torch.float4_e2m1fn_x2 else codes
        codes = regrouped(codes, 8, 6) if is_fp6(q.scheme) else codes
        rest = dtype, KernelPreference.EMULATED, None, is_swizzled
        result = MXTensor(codes, scales, ELEMENTS[q.scheme], 32, *rest)
    else:
        result = Float8Tensor(codes, scales, block, dtype=dtype)
    return result


def from_torchao(tensor: Any) -> Quantized[Tensor]:
    """The weights of an `MXTensor`, `NVFP4Tensor` or `Float8Tensor`, with no copy unless FP6."""
    kind = type(tensor).__name__
    if kind not in ("MXTensor", "NVFP4Tensor", "Float8Tensor"):
        raise TypeError(f"expected an MXTensor, NVFP4Tensor or Float8Tensor, not {kind}")
    codes, scales, shape = tensor.qdata, tensor.scale, tuple(tensor.shape)
    if not codes.is_contiguous():
        raise ValueError("the tensor is transposed or sliced, and its codes must be contiguous")
    global_scale, stacked = None, len(shape) > 2
    if kind == "Float8Tensor":
        scheme, stacked = fp8_scheme(tensor)
        scales = scales.reshape(-1)
    elif tensor.block_size != (32 if kind == "MXTensor" else 16):
        raise ValueError(f"no scheme has this {kind}'s blocks of {tensor.block_size}")
    elif kind == "MXTensor":
        scheme = next(name for name, element in ELEMENTS.items() if element == tensor.elem_dtype)
        codes = regrouped(codes, 6, 8) if is_fp6(scheme) else codes
    else:
        scheme, given = NVFP4, tensor.per_tensor_scale
        global_scale = scales.new_ones((), dtype=torch.float32) if given is None else given
        stacked = global_scale.ndim > 0
        global_scale = global_scale.reshape(shape[:-2] if stacked else ())
    is_swizzled = getattr(tensor, "is_swizzled_scales", False)
    return Quantized(
        *(scheme, shape, codes, scales.reshape(-1) if is_swizzled else scales, global_scale),
        scale_layout="swizzled" if is_swizzled else "linear",
        dtype=tensor.dtype,
        stacked=stacked and not (is_swizzled and kind == "MXTensor" and shape[-2] % 128),
    )


def block_of(q: Quantized[Tensor]) -> list[int]:
    """How many values along each axis share a scale."""
    rows, cols, leading = FACTS[q.scheme].block_rows, FACTS[q.scheme].block_cols, q.shape[:-2]
    if rows is None and not q.stacked:
        return list(q.shape)
    return [*[1] * len(leading), rows or q.shape[-2], cols or q.shape[-1]]


def fp8_scheme(tensor: Any) -> tuple[str, bool]:
    """The tensor's scheme, and whether it is a stack."""
    *leading, rows, cols = block = list(tensor.block_size)
    dtype, is_whole = tensor.qdata.dtype, block == list(tensor.shape)
    spanning = {(1, tensor.shape[-1]): (1, None), tuple(tensor.shape[-2:]): (None, None)}
    scheme = SCALED.get((dtype, *spanning.get((rows, cols), (rows, cols))))
    if scheme is None or math.prod(leading) != 1 and not is_whole:
        raise ValueError(f"no scheme has {dtype} in blocks of {block}")
    return scheme, bool(leading) and not is_whole


def is_fp6(scheme: str) -> bool:
    return FACTS[scheme].element_format in ("e2m3", "e3m2")


def regrouped(array: Tensor, old_bits: int, new_bits: int) -> Tensor:
    """Cuts a little-endian stream of bits anew: torchao gives each FP6 code a byte of its own."""

    def shifts(bits: int) -> Tensor:
        return torch.arange(0, 24, bits, dtype=torch.int32, device=array.device)

    words = (array.unflatten(-1, (-1, 24 // old_bits)).int() << shifts(old_bits)).sum(-1)
    parts: Tensor = words[..., None] >> shifts(new_bits) & (1 << new_bits) - 1
    return parts.flatten(-2).to(torch.uint8)
