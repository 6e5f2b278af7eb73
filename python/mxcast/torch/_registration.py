"""Tells PyTorch how to take a `Quantized` apart, and that it is safe to load."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree

from .._hadamard import Hadamard, rotation_in, text_of
from .._quantized import ARRAYS, Quantized, arrays_of, assemble, form_of


def flatten(q: Quantized[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """The context holds only what JSON can, for `torch.export.save`."""
    arrays = dict(zip(ARRAYS, arrays_of(q), strict=True))
    names = tuple(name for name, array in arrays.items() if array is not None)
    scheme, shape, scale_layout, dtype, rotation, stacked, shares = form_of(q)
    context = names, scheme, tuple(shape), scale_layout, dtype, text_of(rotation), stacked, shares
    return [arrays[name] for name in names], context


def flatten_with_keys(q: Quantized[Any]) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    arrays, context = flatten(q)
    return list(zip(map(_pytree.GetAttrKey, context[0]), arrays, strict=True)), context


def unflatten(arrays: Iterable[Any], context: tuple[Any, ...]) -> Quantized[Any]:
    names, scheme, shape, scale_layout, dtype, rotation, stacked, shares = context
    named = dict(zip(names, arrays, strict=True))
    form = scheme, shape, scale_layout, dtype, rotation_in(rotation), stacked, shares
    return assemble(form, [named.get(name) for name in ARRAYS])


_pytree.register_pytree_node(
    Quantized,
    flatten,
    unflatten,
    serialized_type_name="mxcast.Quantized",
    to_dumpable_context=list,
    from_dumpable_context=lambda items: tuple(tuple(x) if type(x) is list else x for x in items),
    flatten_with_keys_fn=flatten_with_keys,
)
torch.serialization.add_safe_globals([Quantized, Hadamard])
