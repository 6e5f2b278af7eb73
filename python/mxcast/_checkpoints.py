"""Reading and writing checkpoints."""

import importlib
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from . import _native
from ._arguments import Shape, dtype_of, storage_dtype
from ._blocks import reorder_scales
from ._call import Call
from ._eager import parts_of
from ._quantized import Quantized, cut

# The array libraries' name for each of safetensors' types.
DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
STORED_DTYPES = {name: stored for stored, name in DTYPES.items()}


def load(path: str | os.PathLike[str], library: str = "numpy") -> dict[str, Any]:
    """Reads a file or a model's folder, mxcast's or another tool's, and decodes nothing.

    Each quantized tensor is a `Quantized`, whose scheme is the one that reads it rightly. A stack
    of experts has a row for each output, as `matmul` takes it. If the file splits one into
    `gate_proj` and `up_proj`, so does the result.

    Args:
        library: "numpy" or "torch". The arrays are on the CPU.
    """
    if library not in ("numpy", "torch"):
        raise ValueError(f'library must be "numpy" or "torch", not {library!r}')
    reader = Reader(path, library)
    named = (pair for entry in reader.entries for pair in reader.read(entry).items())
    tensors: dict[str, Any] = {}
    for name, value in named:
        if tensors.setdefault(name, value) is not value:
            raise ValueError(f"{path} has two tensors that would be named {name}")
    return tensors


def save(
    tensors: Mapping[str, Any], path: str | os.PathLike[str], metadata: Mapping[str, str] = {}
) -> None:
    """Writes arrays and `Quantized` values to a safetensors file, for `load` or the command.

    The file appears whole or not at all, in place of any that was there. Its scales are linear.
    """
    write({name: bands_of(value) for name, value in tensors.items()}, path, metadata)


class Entry(NamedTuple):
    """A tensor as the plain checkpoint would have it."""

    name: str
    shape: Shape
    dtype: str
    scheme: str | None
    projections: list[str]
    """The name of each stack that it is split into, if it is a stack."""
    transposed: bool
    """Whether those have its matrices' transposes."""


class Reader:
    def __init__(self, path: str | os.PathLike[str], library: str) -> None:
        self.checkpoint = _native.Checkpoint(path)
        for warning in self.checkpoint.warnings:
            warnings.warn(warning, stacklevel=3)
        module = importlib.import_module(library)
        self.like = module.empty(0, device="cpu") if library == "torch" else module.empty(0)
        self.entries = []
        for name, shape, dtype, scheme, stack in self.checkpoint.tensors():
            if dtype not in DTYPES:
                raise ValueError(f"tensor {name} is {dtype}, which no array can hold")
            projections, transposed = stack or ([], False)
            entry = Entry(name, tuple(shape), DTYPES[dtype], scheme, projections, transposed)
            self.entries.append(entry)

    def read(self, entry: Entry) -> dict[str, Any]:
        call, (name, shape, dtype, scheme, projections, transposed) = Call(self.like), entry
        if scheme is None:
            array, tensor = call.output(None, shape, dtype)
            self.checkpoint.read_plain(name, tensor)
            return {name: array}
        if not projections:
            q = self.empty(scheme, shape, dtype, stacked=False)
            self.checkpoint.read_quantized(name, None, parts_of(q, call.read))
            return {name: q}
        rows, cols = shape[:-3:-1] if transposed else shape[-2:]
        shape = (*shape[:-2], rows // len(projections), cols)
        stacks = [self.empty(scheme, shape, dtype, stacked=True) for _ in projections]
        for place, stack in enumerate(stacks):
            for index, matrix in enumerate(matrices_of(stack)):
                number = index * len(stacks) + place
                self.checkpoint.read_quantized(name, number, parts_of(matrix, call.read))
        return dict(zip(projections, stacks, strict=True))

    def empty(self, scheme: str, shape: Shape, dtype: str, stacked: bool) -> Quantized[Any]:
        library = Call(self.like).library
        sides, counts = cut(library, shape, stacked, None)
        layout = _native.Layout(scheme, *sides, "linear", None, counts)
        codes, scales, global_scale = map(tuple, layout.shapes(shape[:-1]))
        return Quantized(
            scheme,
            shape,
            library.empty(codes, "uint8"),
            library.empty(scales, storage_dtype(layout.scale_format)),
            library.empty(global_scale, "float32") if layout.has_global_scale else None,
            dtype=dtype,
            stacked=stacked,
        )


def matrices_of(q: Quantized[Any]) -> Iterable[Quantized[Any]]:
    if len(q.shape) == 2:
        return [q]
    return (matrix for index in range(q.shape[0]) for matrix in matrices_of(q[index]))


class Bands(NamedTuple):
    """Values that, laid one under the other, are a tensor's rows or those of its transpose."""

    shape: Shape
    dtype: str
    bands: list[Quantized[Any]]
    transposed: bool = False


def bands_of(value: Any) -> Any:
    if hasattr(value, "_arrangement"):
        from .torch._saving import stored

        return stored(value)
    if not isinstance(value, Quantized):
        return value
    if value.scale_layout != "linear":
        value = reorder_scales(value, "linear")
    is_stack = value.stacked and math.prod(value.shape) > 0
    return Bands(value.shape, value.dtype, list(matrices_of(value)) if is_stack else [value])


def write(
    tensors: Mapping[str, Any],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str],
    config: str | None = None,
) -> str | None:
    """Writes arrays and `Bands`. Returns the text of a model's config, with their description."""
    lent: list[Any] = []
    for name, value in tensors.items():
        if isinstance(value, Bands):
            if any(q.rotation is not None or q.group_ends is not None for q in value.bands):
                raise ValueError(f"tensor {name} has a rotation or row groups, which no file holds")
            bands = [parts_of(q, Call(q.codes).read) for q in value.bands]
            shape, dtype, content = value.shape, value.dtype, (bands, value.transposed)
        else:
            content = Call(value).read(value)  # type: ignore[assignment]
            shape, dtype = tuple(value.shape), dtype_of(value)
        lent.append((name, shape, STORED_DTYPES.get(dtype, dtype), content))
    config, remarks = _native.save(path, lent, dict(metadata), config)
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    return config
