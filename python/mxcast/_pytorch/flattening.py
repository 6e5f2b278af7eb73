"""A call's arguments as an operator takes them, and back. The compiler traces the way there.

Tensors and integers go in two lists, so that a new value of either needs no new graph. The rest is
one string, a Python literal that also says where those two belong.
"""

import ast
import operator
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arguments import name_of
from .._hadamard import Hadamard, rotation_in
from .._quantized import ARRAYS, FORM, Quantized, assemble

Flat = tuple[str, list[Tensor], list[int]]


# The compiler runs these four as it traces, and keeps their results.
@torch.compiler.assume_constant_result
def scheme_named(name: str, has_global_scale: bool = False) -> str:
    return _native.scheme_named(name, has_global_scale)


@torch.compiler.assume_constant_result
def dtype_named(kind: object) -> str:
    return _native.value_dtype(kind)


@torch.compiler.assume_constant_result
def format_named(kind: object) -> str:
    return name_of(kind)


@torch.compiler.assume_constant_result
def literal(value: object) -> str:
    return repr(value)


def as_tensor(number: Any, like: Any) -> Any:
    """A fill on the device, so that a new value needs no new graph."""
    if isinstance(number, Tensor):
        return number
    return torch.full((), number, dtype=torch.float32, device=like.device)


def flatten(arguments: dict[str, Any], like: Tensor, written: list[Tensor] | None = None) -> Flat:
    """The tensors keep the arguments' order. Those of "out" go to `written`."""
    tensors: list[Tensor] = []
    integers: list[int] = []

    def fields(pairs: Iterable[tuple[str, Any]], tag: str) -> tuple[Any, ...]:
        return tuple((key, flat(value, "written" if key == "out" else tag)) for key, value in pairs)

    def flat(value: Any, tag: str) -> Any:
        if value is None or isinstance(value, (bool, str)):
            return value
        if isinstance(value, (Tensor, float, torch.SymFloat)):
            (tensors if written is None or tag == "tensor" else written).append(
                as_tensor(value, like)
            )
            return (tag,)
        if isinstance(value, Quantized):
            names = *ARRAYS, *FORM, "_origin"
            return "quantized", fields([(name, getattr(value, name)) for name in names], tag)
        if isinstance(value, Hadamard):
            return "hadamard", value._text  # type: ignore[attr-defined]
        if isinstance(value, (tuple, list)):
            return "tuple", tuple(flat(each, tag) for each in value)
        value = value if isinstance(value, (int, torch.SymInt)) else operator.index(value)
        # PyTorch's integers are signed, and a seed has 64 bits.
        is_large = value >= 2**63
        integers.append(value - 2**64 if is_large else value)
        return ("large",) if is_large else ("integer",)

    return literal(fields(arguments.items(), "tensor")), tensors, integers


parsed = lru_cache(maxsize=1024)(ast.literal_eval)


def unflatten(
    settings: str, tensors: Iterable[Any], integers: Iterable[int], written: Iterable[Tensor] = ()
) -> dict[str, Any]:
    numbers = iter(integers)
    sources: dict[str, Iterator[Any]] = {
        "tensor": iter(tensors),
        "written": iter(written),
        "integer": numbers,
        "large": (each + 2**64 for each in numbers),
    }

    def whole(flat: Any) -> Any:
        match flat:
            case ("quantized", fields):
                return assemble(**{key: whole(value) for key, value in fields})
            case ("hadamard", text):
                return rotation_in(text)
            case ("tuple", items):
                return tuple(map(whole, items))
            case (source,):
                return next(sources[source])
        return flat

    return {key: whole(value) for key, value in parsed(settings)}
