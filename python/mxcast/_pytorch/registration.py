"""Tells PyTorch how to take a `Quantized` apart, and that it is safe to load."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree

from .._hadamard import Hadamard, rotation_in
from .._quantized import FORM, HISTORY, Quantized, arrays_of, assemble

Context = tuple[Any, ...]


class History(tuple[Any, ...]):
    """Any two are equal, so that a graph or a `tree_map` takes values of either."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0


def flatten(q: Quantized[Any]) -> tuple[list[Any], Context]:
    arrays, form = arrays_of(q), {name: getattr(q, name) for name in FORM}
    form |= {"shape": tuple(q.shape), "rotation": getattr(q.rotation, "_text", None)}
    history = History(getattr(q, name) for name in HISTORY)
    return list(arrays.values()), (tuple(arrays), *form.values(), history)


def flatten_with_keys(q: Quantized[Any]) -> tuple[list[tuple[Any, Any]], Context]:
    arrays, context = flatten(q)
    return list(zip(map(_pytree.GetAttrKey, context[0]), arrays, strict=True)), context


def unflatten(arrays: Iterable[Any], context: Context) -> Quantized[Any]:
    names, *form, history = context
    fields = dict(zip((*names, *FORM, *HISTORY), (*arrays, *form, *history), strict=False))
    return assemble(**fields | {"rotation": rotation_in(fields["rotation"])})


def from_json(items: list[Any]) -> Context:
    return (*(tuple(each) if type(each) is list else each for each in items), History())


_pytree.register_pytree_node(
    Quantized,
    flatten,
    unflatten,
    serialized_type_name="mxcast.Quantized",
    to_dumpable_context=lambda context: list(context[:-1]),
    from_dumpable_context=from_json,
    flatten_with_keys_fn=flatten_with_keys,
)
torch.serialization.add_safe_globals([Quantized, Hadamard])
