"""Each scheme in plain PyTorch, written for `torch.compile` to fuse.

Run eagerly on finite values of ordinary size, these give mxcast's bytes. They spend nothing on NaN,
Inf or vanishing blocks, which mxcast must. Codes narrower than a byte are handled a lane at a time:
a block's largest magnitude and its packed bytes then have one index space, and so one kernel.
Results are not reshaped, which would make the compiler add a copy.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import reduce
from typing import ClassVar

import torch
from torch import Tensor

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
Tensors = tuple[Tensor, ...]
Parts = list[tuple[tuple[int, ...], torch.dtype]]

# Given scales suit this largest magnitude. It is not round, so they are not either.
CALIBRATED_AMAX = 6.7

# Without these, Inductor packs FP6 in a second kernel, and cuts dequantizing into narrow tiles.
QUANTIZE_OPTIONS = {"realize_opcount_threshold": 1000}
DEQUANTIZE_OPTIONS = {"triton.max_tiles": 1}

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _float(bits: Tensor) -> Tensor:
    return bits.view(torch.float32)


def _bits(values: Tensor) -> Tensor:
    return values.view(torch.int32)


def _divide(values: Tensor, divisor: float) -> Tensor:
    """On a GPU, dividing by a Python number multiplies by its reciprocal, which rounds twice."""
    return values / values.new_full((), divisor)


def _word(dtype: torch.dtype, lanes: int) -> tuple[int, torch.dtype]:
    """How many lanes one integer can hold, and its type."""
    count = min(lanes, 8 // dtype.itemsize)
    return count, _INTEGERS[count * dtype.itemsize]


def _split(values: Tensor, lanes: int) -> list[Tensor]:
    """`values[..., i::lanes]` in f32 for each lane, from loads of whole words."""
    if lanes == 1:
        return [values.float()]
    dtype, size = values.dtype, values.dtype.itemsize
    count, word = _word(dtype, lanes)
    words, step = values.view(word), lanes // count
    bits = [words[..., i // count :: step] >> (i % count * 8 * size) for i in range(lanes)]
    return [lane.to(_INTEGERS[size]).view(dtype).float() for lane in bits]


def _join(lanes: list[Tensor], dtype: torch.dtype) -> Tensor:
    """Undoes `_split`, with stores of whole words."""
    if len(lanes) == 1:
        return lanes[0].to(dtype)
    (count, word), width = _word(dtype, len(lanes)), 8 * dtype.itemsize
    bits = [lane.to(dtype).view(_INTEGERS[dtype.itemsize]).to(word) for lane in lanes]
    placed = [(lane & ((1 << width) - 1)) << (i % count * width) for i, lane in enumerate(bits)]
    words = [reduce(torch.bitwise_or, placed[i : i + count]) for i in range(0, len(lanes), count)]
    return _interleave(words).view(dtype)


def _interleave(lanes: list[Tensor]) -> Tensor:
    return lanes[0] if len(lanes) == 1 else torch.stack(lanes, -1)


def _amax(lanes: list[Tensor]) -> Tensor:
    return reduce(torch.maximum, [lane.abs() for lane in lanes]).amax(-1, keepdim=True)


@dataclass(frozen=True)
class Element:
    """An element format, as the small values of a type that PyTorch has.

    A code is the host type's with its leading exponent bits and trailing mantissa bits cut out, and
    its value is the host's times `unit`.
    """

    bits: int
    emax: int
    largest: float
    host: torch.dtype
    unit: float = 1.0
    cut_mantissa_bits: int = 0

    @property
    def lanes(self) -> int:
        """The codes that fill whole bytes."""
        return {8: 1, 6: 4, 4: 2}[self.bits]

    def encode(self, lanes: list[Tensor]) -> Tensor:
        c = [self._code(lane) for lane in lanes]
        if self.bits == 4:
            c = [c[0] | c[1] << 4]
        elif self.bits == 6:
            c = [c[0] | c[1] << 6, c[1] >> 2 | c[2] << 4, c[2] >> 4 | c[3] << 2]
        return _interleave(c)

    def decode(self, codes: Tensor) -> list[Tensor]:
        """The lanes' values, over `unit`."""
        if self.bits == 8:
            return [codes.view(self.host).float()]
        if self.bits == 4:
            lanes = [codes, codes >> 4]
        else:
            a, b, c = codes[..., 0::3], codes[..., 1::3], codes[..., 2::3]
            lanes = [a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2]
        sign = 1 << (self.bits - 1)
        wide = [
            (code & sign) << (8 - self.bits) | (code & (sign - 1)) << self.cut_mantissa_bits
            for code in lanes
        ]
        return [code.view(self.host).float() for code in wide]

    def _code(self, values: Tensor) -> Tensor:
        if self.host == torch.int8:
            return (values / self.unit).round().clamp(-128, 127).to(self.host)
        if self.bits == 4:
            # Adding 2^22 times the binade rounds to E2M1's step, and leaves the count of steps.
            magnitude = values.abs().clamp(max=self.largest)
            binade = _bits(magnitude.clamp(min=1.0)) & 0x7F800000
            magic = binade + (22 << 23)
            code = _bits(magnitude + _float(magic)) - magic + (binade >> 22) - 254
            return (code | (_bits(values) >> 28 & 8)).to(torch.uint8)
        values = values.clamp(-self.largest, self.largest)
        if self.bits == 8:
            return values.to(self.host)
        code = (values / self.unit).to(self.host).view(torch.uint8)
        return code >> 2 & 0x20 | code & 0x1F


FP8_E4M3 = Element(8, 8, 448.0, E4M3)
FP4 = Element(4, 2, 6.0, E4M3, 2.0**6, cut_mantissa_bits=2)


@dataclass(frozen=True)
class Scheme(ABC):
    """A format under mxcast's name for it. Codes are bytes, and so are scales of one byte."""

    name: str
    # The scale of the whole matrix, if the scheme has one.
    given_scale: float | None = field(default=None, kw_only=True)

    operations: ClassVar[tuple[str, str]] = ("quantize", "dequantize")
    # Whether it divides by something other than a power of two.
    divides: ClassVar[bool] = False

    @abstractmethod
    def parts(self, rows: int, cols: int) -> Parts:
        """The shapes and types of the codes, the scales and the global scale."""

    @abstractmethod
    def quantize(self, values: Tensor, *given: Tensor) -> Tensors:
        """Returns the parts' bytes, less a given scale's, in any shape and type."""

    @abstractmethod
    def dequantize(self, dtype: torch.dtype, codes: Tensor, *scales: Tensor) -> Tensors:
        """Takes all the parts, and returns the values alone, in any shape."""


@dataclass(frozen=True)
class Cast(Scheme):
    """E4M3 with no scale."""

    operations = ("encode", "decode")

    def parts(self, rows: int, cols: int) -> Parts:
        return [((rows, cols), torch.uint8)]

    def quantize(self, values: Tensor, *given: Tensor) -> Tensors:
        return (values.to(E4M3),)

    def dequantize(self, dtype: torch.dtype, codes: Tensor, *scales: Tensor) -> Tensors:
        return (codes.view(E4M3).to(dtype),)


@dataclass(frozen=True)
class Mx(Scheme):
    """With the OCP scale rule."""

    element: Element

    def parts(self, rows: int, cols: int) -> Parts:
        codes = (rows, cols * self.element.bits // 8)
        return [(codes, torch.uint8), ((rows, cols // 32), torch.uint8)]

    def quantize(self, values: Tensor, *given: Tensor) -> Tensors:
        lanes = _split(values.view(-1, 32), self.element.lanes)
        scales = ((_bits(_amax(lanes)) >> 23) - self.element.emax).clamp(min=0)
        inverse = _float((254 - scales) << 23)
        codes = self.element.encode([lane * inverse for lane in lanes])
        return codes, scales.to(torch.uint8)

    def dequantize(self, dtype: torch.dtype, codes: Tensor, *scales: Tensor) -> Tensors:
        factor = _float(scales[0].view(-1, 1).int() << 23) * self.element.unit
        lanes = self.element.decode(codes.view(len(factor), -1))
        return (_join([lane * factor for lane in lanes], dtype),)


@dataclass(frozen=True)
class Nvfp4(Scheme):
    """The global scale multiplies in torchao's convention, and divides in compressed-tensors'."""

    multiplies: bool

    divides = True

    def parts(self, rows: int, cols: int) -> Parts:
        blocks = [((rows, cols // 2), torch.uint8), ((rows, cols // 16), torch.uint8)]
        return [*blocks, ((1, 1), torch.float32)]

    def quantize(self, values: Tensor, *given: Tensor) -> Tensors:
        lanes = _split(values.view(-1, 16), FP4.lanes)
        wanted = _divide(_amax(lanes), FP4.largest)
        if self.multiplies:
            scales = (wanted / given[0]).clamp(2.0**-6, 448.0).to(E4M3)
            factor = given[0].reciprocal() / scales.float()
            codes = FP4.encode([lane * factor for lane in lanes])
        else:
            scales = (wanted * given[0]).clamp(max=448.0).to(E4M3)
            divisor = scales.float() / given[0]
            codes = FP4.encode([lane / divisor for lane in lanes])
        return codes, scales

    def dequantize(self, dtype: torch.dtype, codes: Tensor, *scales: Tensor) -> Tensors:
        block = scales[0].view(-1, 1).view(E4M3).float()
        factor = (block * scales[1] if self.multiplies else block / scales[1]) * FP4.unit
        lanes = FP4.decode(codes.view(len(factor), -1))
        return (_join([lane * factor for lane in lanes], dtype),)


@dataclass(frozen=True)
class Fp8(Scheme):
    """E4M3 with an f32 scale for each tile. A side of `None` is the matrix's."""

    tile_rows: int | None
    tile_cols: int | None

    divides = True

    def _tiled(self, rows: int, cols: int) -> tuple[int, int, int, int]:
        height, width = min(self.tile_rows or rows, rows), self.tile_cols or cols
        return rows // height, height, cols // width, width

    def parts(self, rows: int, cols: int) -> Parts:
        return [((rows, cols), torch.uint8), (self._tiled(rows, cols)[::2], torch.float32)]

    def quantize(self, values: Tensor, *given: Tensor) -> Tensors:
        if given:
            return (FP8_E4M3.encode([values.float() / given[0]]),)
        tiles = values.view(self._tiled(*values.shape)).float()
        scales = _divide(tiles.abs().amax((1, 3), keepdim=True), FP8_E4M3.largest)
        return FP8_E4M3.encode([tiles / scales]), scales

    def dequantize(self, dtype: torch.dtype, codes: Tensor, *scales: Tensor) -> Tensors:
        (tiles,) = FP8_E4M3.decode(codes.view(self._tiled(*codes.shape)))
        return ((tiles * scales[0][:, None, :, None]).to(dtype),)


SCHEMES = {
    scheme.name: scheme
    for scheme in [
        Cast("e4m3fn"),
        Mx("mxfp8_e4m3", FP8_E4M3),
        Mx("mxfp8_e5m2", Element(8, 15, 57344.0, E5M2)),
        Mx("mxfp6_e2m3", Element(6, 2, 7.5, E4M3, 2.0**6)),
        Mx("mxfp6_e3m2", Element(6, 4, 28.0, E5M2, 2.0**12)),
        Mx("mxfp4", FP4),
        Mx("mxint8", Element(8, 0, 127 / 64, torch.int8, 2.0**-6)),
        Nvfp4("nvfp4", multiplies=True, given_scale=CALIBRATED_AMAX / 2688),
        Nvfp4("nvfp4_compressed_tensors", multiplies=False, given_scale=2688 / CALIBRATED_AMAX),
        Fp8("fp8_tensor", None, None, given_scale=CALIBRATED_AMAX / 448),
        Fp8("fp8_row", 1, None),
        Fp8("fp8_1x128", 1, 128),
        Fp8("fp8_128x128", 128, 128),
    ]
}
