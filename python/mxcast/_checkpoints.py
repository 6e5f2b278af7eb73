"""Reading and writing checkpoints."""

import importlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _native
from ._arguments import Shape
from ._blocks import reorder_scales
from ._quantized import Quantized, changed


def load(path: str | os.PathLike[str], library: str = "numpy") -> dict[str, Any]:
    """Reads a file or a model's folder, mxcast's or another tool's, and decodes nothing.

    Each quantized tensor is a `Quantized`, whose scheme is the one that reads it rightly. A stack
    of experts has a row for each output, as `matmul` takes it. If the file splits one into
    `gate_proj` and `up_proj`, so does the result. `save` puts either back as it was.

    Args:
        library: "numpy" or "torch". The arrays are on the CPU.
    """
    if library not in ("numpy", "torch"):
        raise ValueError(f'library must be "numpy" or "torch", not {library!r}')
    reader, tensors = Reader(_native.Checkpoint(path), library), {}
    for entry in reader.entries:
        names = tuple(entry.projections) or (entry.name,)
        for name, value in zip(names, reader.read(entry), strict=True):
            if name in tensors:
                raise ValueError(f"{path} has two tensors that would be named {name}")
            stored_as = entry.name, names, entry.transposed
            tensors[name] = changed(value, _stored_as=stored_as) if entry.projections else value
    return tensors


def save(
    tensors: Mapping[str, Any], path: str | os.PathLike[str], metadata: Mapping[str, str] = {}
) -> None:
    """Writes arrays and `Quantized` values to a safetensors file, for `load` or the command.

    The file appears whole or not at all, in place of any file or link that was there. Its scales
    are linear.
    """
    for key in metadata:
        if key.startswith("mxcast."):
            raise ValueError(f"the metadata key {key} is kept for mxcast's own use")
    _native.save(path, as_stored(tensors), dict(metadata))


class Entry(NamedTuple):
    """A tensor as the plain checkpoint would have it."""

    name: str
    shape: list[int]
    dtype: str
    scheme: str | None
    projections: list[str]
    """The name of each stack that it is split into, if it is a stack."""
    transposed: bool
    """Whether those have its matrices' transposes."""


class Reader:
    def __init__(self, checkpoint: _native.Checkpoint, library: str) -> None:
        module = importlib.import_module(library)
        self.like = module.empty(0, device="cpu") if library == "torch" else module.empty(0)
        self.checkpoint, self.entries = checkpoint, list(map(Entry._make, checkpoint.tensors()))

    def read(self, entry: Entry) -> list[Any]:
        """Its array or `Quantized`, or else one for each projection."""
        return self.checkpoint.read(entry.name, self.like)


class Matrices(NamedTuple):
    """Values that, laid one under the other, are a tensor's rows or those of its transpose."""

    shape: Shape
    dtype: str
    matrices: list[Quantized[Any]]
    transposed: bool
    projections: Sequence[str]


def matrices_of(q: Quantized[Any]) -> Iterable[Quantized[Any]]:
    if len(q.shape) <= 2 or not q.stacked or not math.prod(q.shape):
        return [q]
    return (matrix for index in range(q.shape[0]) for matrix in matrices_of(q[index]))


def joined(pieces: Sequence[Quantized[Any]], transposed: bool, names: Sequence[str] = ()) -> Any:
    """A tensor each of whose matrices has the rows of each piece in turn."""
    pieces = [q if q.scale_layout == "linear" else reorder_scales(q, "linear") for q in pieces]
    shape = pieces[0].shape
    if len(shape) >= 2:
        sides = sum(q.shape[-2] for q in pieces), shape[-1]
        shape = (*shape[:-2], *(sides[::-1] if transposed else sides))
    matrices = [q for each in zip(*map(matrices_of, pieces), strict=True) for q in each]
    return Matrices(shape, pieces[0].dtype, matrices, transposed, names)


def as_stored(tensors: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Arrays and `Matrices`. Stacks that `load` took apart or turned are put back."""
    stored = []
    for name, value in tensors.items():
        if hasattr(value, "_as_stored"):
            stored.append((name, value._as_stored()))
        elif not isinstance(value, Quantized):
            is_tensor = hasattr(value, "resolve_conj")
            stored.append((name, value.detach().resolve_conj() if is_tensor else value))
        elif value._stored_as is None or len(value._stored_as[1]) == 1:
            stored.append((name, joined([value], bool(value._stored_as and value._stored_as[2]))))
        elif not is_whole(tensors, name, *value._stored_as[:2]):
            stored.append((name, joined([value], transposed=False)))
        elif name == value._stored_as[1][0]:
            whole, names, transposed = value._stored_as
            stored.append((whole, joined([tensors[each] for each in names], transposed, names)))
    return stored


def is_whole(tensors: Mapping[str, Any], name: str, whole: str, names: Sequence[str]) -> bool:
    """Whether all the projections that one was loaded with are there, under their own names."""

    def form(q: Any) -> object:
        return isinstance(q, Quantized) and (q._stored_as, q.scheme, q.shape, q.dtype)

    forms = {form(tensors.get(each)) for each in names}
    return name in names and whole not in tensors and len(forms) == 1
