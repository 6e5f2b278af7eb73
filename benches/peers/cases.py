"""The conversions that are timed, and their buffers."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from bridge import DTYPES, Call, Engine
from results import Result
from schemes import E4M3, Scheme, Tensors
from timing import Work
from torch import Tensor


@dataclass(frozen=True)
class Case:
    """A scheme in one direction, at one size."""

    scheme: Scheme
    widens: bool
    rows: int
    cols: int
    dtype: str

    @property
    def format(self) -> str:
        return self.scheme.name

    @property
    def operation(self) -> str:
        return self.scheme.operations[self.widens]

    def __str__(self) -> str:
        return f"{self.operation} {self.format} {self.rows}x{self.cols}"

    def blank_result(self) -> Result:
        wide = self.rows * self.cols * DTYPES[self.dtype].itemsize
        parts = self.scheme.parts(self.rows, self.cols)
        narrow = sum(math.prod(shape) * dtype.itemsize for shape, dtype in parts)
        return Result(self.operation, self.format, self.rows, self.cols, wide + narrow, 2 * wide)

    def empty_values(self, device: str) -> Tensor:
        return torch.empty(self.rows, self.cols, dtype=DTYPES[self.dtype], device=device)

    def empty_parts(self, device: str) -> Tensors:
        parts = self.scheme.parts(self.rows, self.cols)
        return tuple(torch.empty(shape, dtype=dtype, device=device) for shape, dtype in parts)

    def given(self, device: str) -> Tensors:
        scale = self.scheme.given_scale
        return () if scale is None else (torch.full((1, 1), scale, device=device),)

    def plain(self) -> Callable[..., Tensors]:
        """The conversion in PyTorch."""
        scheme, dtype = self.scheme, DTYPES[self.dtype]
        if self.widens:
            return lambda *parts: scheme.dequantize(dtype, *parts)
        return lambda *inputs: scheme.quantize(*inputs)

    def bind(self, engine: Engine, inputs: Sequence[Tensor]) -> "Bound":
        """Prepares a call for each matrix, or to widen, for what it quantizes to."""
        device, scheme = inputs[0].device.type, self.scheme

        def narrow(values: Tensor, parts: Tensors) -> Call:
            operation = scheme.operations[0]
            return engine.prepare(operation, self.format, values, parts, scheme.given_scale)

        if not self.widens:
            parts, given = self.empty_parts(device), self.given(device)
            calls = [narrow(values, parts) for values in inputs]
            return Bound(calls, [(x, *given) for x in inputs], parts[: len(parts) - len(given)])
        arguments, out = [self.empty_parts(device) for _ in inputs], self.empty_values(device)
        for values, parts in zip(inputs, arguments, strict=True):
            narrow(values, parts)()
        calls = [engine.prepare(self.operation, self.format, out, parts) for parts in arguments]
        return Bound(calls, arguments, (out,))


@dataclass(frozen=True)
class Bound:
    """Prepared calls, the same inputs as `Case.plain` takes them, and what every call writes."""

    calls: list[Call]
    arguments: list[Tensors]
    outputs: Tensors

    def poison(self) -> None:
        for output in self.outputs:
            output.view(torch.uint8).fill_(0x55)


def select(
    schemes: Collection[Scheme], sizes: Iterable[tuple[int, int]], dtype: str, only: re.Pattern[str]
) -> list[Case]:
    """Those whose operation and format match, such as `^quantize mxfp4`."""
    cases = [
        Case(scheme, widens, *size, dtype)
        for size in sizes
        for widens in (False, True)
        for scheme in schemes
    ]
    return [case for case in cases if only.search(f"{case.operation} {case.format}")]


def pytorch_cast(source: Tensor, out: Tensor) -> Work:
    """PyTorch's own cast to or from E4M3 codes, into a buffer."""
    source, out = (each.view(E4M3) if each.dtype == torch.uint8 else each for each in (source, out))
    return partial(out.copy_, source)


def differing_bytes(ours: Tensors, theirs: Tensors, f32_ulps: int = 0) -> int:
    """Ignores shapes and types. An f32 within `f32_ulps` counts as equal."""
    count = 0
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.reshape(-1), b.reshape(-1).view(torch.uint8)
        if a.nbytes != b.nbytes:
            raise ValueError(f"expected {a.nbytes} bytes, not {b.nbytes}")
        if f32_ulps and a.dtype == torch.float32:
            distance = (a.view(torch.int32) - b.view(torch.int32)).abs()
            count += 4 * int((distance > f32_ulps).count_nonzero())
        else:
            count += int((a.view(torch.uint8) != b).count_nonzero())
    return count
