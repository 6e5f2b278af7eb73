"""ggml's C quantizers, and the ways in which their results may differ from mxcast's."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import torch
from schemes import E4M3, FP4, Tensors
from torch import Tensor

FP4_MIDPOINTS = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0], dtype=torch.float64)


@dataclass(frozen=True)
class Blocks:
    """ggml's layout: some scales, then their codes, with each scale's first half in low nibbles."""

    name: str
    scales: int
    # Elements to a scale.
    width: int

    def empty(self, elements: int) -> Tensor:
        count, size = elements // (self.scales * self.width), self.scales * (1 + self.width // 2)
        return torch.empty(count, size, dtype=torch.uint8)

    def from_ours(self, codes: Tensor, scales: Tensor) -> Tensor:
        low, high = self._nibbles(codes).chunk(2, -1)
        scales = scales.view(-1, self.scales)
        return torch.cat([scales, (low | high << 4).view(len(scales), -1)], -1)

    def to_ours(self, blocks: Tensor) -> Tensors:
        packed = blocks[:, self.scales :].reshape(-1, self.width // 2)
        codes = torch.cat([packed & 15, packed >> 4], -1)
        return codes[:, 0::2] | codes[:, 1::2] << 4, blocks[:, : self.scales].contiguous()

    def _nibbles(self, codes: Tensor) -> Tensor:
        return torch.stack([codes & 15, codes >> 4], -1).view(-1, self.width)

    def _scale_values(self, scales: Tensor) -> Tensor:
        return 2.0 ** (scales.double() - 127) if self is MXFP4 else scales.view(E4M3).double()

    def unexplained(self, values: Tensor, ours: Tensors, theirs: Tensors) -> int:
        """Counts the scales and codes that differ for none of the known reasons."""
        values = values.view(-1, self.width)
        our_scales, scales = ours[1].view(-1), theirs[1].view(-1)
        amax, is_rescaled = values.abs().amax(-1), scales != our_scales
        our_scale, scale = self._scale_values(our_scales), self._scale_values(scales)
        if self is MXFP4:
            # Its f32 logarithm rounds up just under a power of two.
            rounds_up = amax / (scale * 2**FP4.emax) > 1 - 2**-20
        else:
            # Its ties round up.
            rounds_up = amax / FP4.largest == (our_scale + scale) / 2
        count = int((is_rescaled & ~(rounds_up & (scales == our_scales + 1))).sum())

        # It has no -0.
        our_codes, codes = self._nibbles(ours[0]), self._nibbles(theirs[0])
        our_codes[our_codes == 8] = 0
        block, index = ((codes != our_codes) | is_rescaled[:, None]).nonzero(as_tuple=True)
        exact = values[block, index] / scale[block]
        # Its ties go toward zero. NVFP4 multiplies by a rounded reciprocal, so near ties may part.
        nearest = torch.bucketize(exact.abs(), FP4_MIDPOINTS)
        is_nearest = codes[block, index] == nearest + 8 * ((exact < 0) & (nearest > 0))
        slack = 0 if self is MXFP4 else 2**-22
        is_tie = ((exact.abs()[:, None] / FP4_MIDPOINTS - 1).abs() <= slack).any(-1)
        return count + int((~(is_nearest & (is_tie | is_rescaled[block]))).sum())


MXFP4, NVFP4 = Blocks("mxfp4", 1, 32), Blocks("nvfp4", 4, 16)
FORMATS = {blocks.name: blocks for blocks in (MXFP4, NVFP4)}


class Ggml:
    """libggml-base, from llama.cpp."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.ggml_version.restype = ctypes.c_char_p
        self.version: str = self._library.ggml_version().decode()

    def quantize(self, format: Blocks, values: Tensor, out: Tensor) -> None:
        self._call(f"quantize_row_{format.name}_ref", values, out, values.numel())

    def dequantize(self, format: Blocks, blocks: Tensor, out: Tensor) -> None:
        self._call(f"dequantize_row_{format.name}", blocks, out, out.numel())

    def _call(self, name: str, source: Tensor, out: Tensor, elements: int) -> None:
        pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (source, out))
        getattr(self._library, name)(*pointers, ctypes.c_int64(elements))
