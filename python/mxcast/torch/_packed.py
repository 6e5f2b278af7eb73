"""A tensor that looks like a model's weight, and holds its codes."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from .._blocks import dequantize
from .._checkpoints import joined
from .._dispatch import is_traced
from .._pytorch.registration import flatten, unflatten
from .._quantized import Quantized
from ._products import PRODUCTS, VALUE_DTYPES, product
from ._rearranging import REARRANGEMENTS, Arrangement


class PackedWeight(Tensor):
    """A weight with the shape and type of the plain one, whose products run on `mxcast.matmul`.

    Moving, stacking, splitting and transposing keep it packed. Any other operation decodes it for
    that one use, so a model that reads its weights in its own way still runs. It cannot be changed
    in place, and gets no gradient. `load_model` and `quantize_` make them, and nothing
    else may call the constructor.
    """

    _arrangement: Arrangement

    @staticmethod
    def __new__(cls, arrangement: Arrangement) -> "PackedWeight":
        self: PackedWeight = Tensor._make_wrapper_subclass(
            cls, arrangement.shape, dtype=arrangement.dtype, device=arrangement.device
        )
        self._arrangement = arrangement
        # The compiler finds the inner tensors by name.
        for index, array in enumerate(arrays_in(arrangement)):
            setattr(self, f"_array{index}", array)
        return self

    def __init__(self, arrangement: Arrangement) -> None:
        """`__new__` has done it all."""

    @property
    def nbytes(self) -> int:
        """The bytes of its codes and scales."""
        return sum(piece.nbytes for piece in self._arrangement.pieces)

    def dequantize(self) -> Tensor:
        """The plain weight."""
        return decoded(self._arrangement)

    def _as_stored(self) -> Any:
        """What `mxcast.save` writes."""
        pieces, dtype, transposed, picks = self._arrangement
        is_mixed = len({piece.scheme for piece in pieces}) > 1
        if transposed and self.ndim == 2 or is_mixed or picks is not None:
            return self.dequantize()
        dtype = dtype if dtype in VALUE_DTYPES else torch.float32
        return joined([piece.to(dtype) for piece in pieces], transposed)

    def __repr__(self) -> str:
        schemes = ", ".join(dict.fromkeys(piece.scheme for piece in self._arrangement.pieces))
        return f"PackedWeight({schemes}, {tuple(self.shape)}, {self.dtype}, {self.device})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return rebuild, (*self._arrangement, isinstance(self, torch.nn.Parameter))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copy = self.detach().clone()
        return as_parameter(copy) if isinstance(self, torch.nn.Parameter) else copy

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        pieces, dtype, transposed, _ = self._arrangement
        names = [f"_array{index}" for index in range(len(arrays_in(self._arrangement)))]
        return names, (tuple(flatten(piece)[1] for piece in pieces), dtype, transposed)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], context: Any, *_: object) -> "PackedWeight":
        contexts, dtype, transposed = context
        arrays = (inner[f"_array{index}"] for index in range(len(inner)))
        pieces = tuple(unflatten([next(arrays) for _ in each[0]], each) for each in contexts)
        return PackedWeight(Arrangement(pieces, dtype, transposed, next(arrays, None)))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Both would change a decoded copy, or the wrapper alone.
        if func in (Tensor.__setitem__, Tensor.data.__set__) and isinstance(args[0], cls):
            if args[-1] is not args[0]:
                refuse_change("assigning to it")
        with torch._C.DisableTorchFunctionSubclass():
            is_linear = func is torch.nn.functional.linear
            return (linear if is_linear else func)(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func._schema.name
        inner = _pytree.tree_map_only(cls, lambda weight: weight._arrangement, args)
        handle = PRODUCTS.get(name) or REARRANGEMENTS.get(name)
        if handle and "out" not in kwargs and (result := handle(*inner, **kwargs)) is not None:
            if isinstance(result, Tensor):
                return result
            # A view must be of its base's kind, whatever mode it is taken in.
            differs = func.is_view and args[0].is_inference() != torch.is_inference_mode_enabled()
            with torch.inference_mode(args[0].is_inference()) if differs else nullcontext():
                return list(map(cls, result)) if isinstance(result, list) else cls(result)
        if name == "aten::copy_" and all(isinstance(each, cls) for each in args[:2]):
            return overwrite(*args[:2])
        given = (
            dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        )
        written = [given.get(each.name) for each in func._schema.arguments if each.is_write]
        if any(isinstance(x, cls) for x in _pytree.tree_leaves(written)):
            refuse_change(name)
        # Under `inference_mode`, an operation such as `matmul` arrives before it is broken down.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        args, kwargs = _pytree.tree_map_only(cls, cls.dequantize, (args, kwargs))
        return func(*args, **kwargs)


def refuse_change(how: str) -> None:
    raise RuntimeError(
        f"a packed weight cannot be changed in place, as {how} would: dequantize() it"
    )


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(weight, PackedWeight) or weight.dim() != 2:
        return torch.nn.functional.linear(input, weight, bias)
    if not (is_traced(torch) or input.requires_grad or torch._C._is_any_autocast_enabled()):
        if bias is None or not (bias.requires_grad and torch.is_grad_enabled()):
            # The dispatcher's detour would take longer than a small layer does.
            return product(input, weight._arrangement.turned(), bias=bias)
    # Left to itself, PyTorch might repeat the weight for each sequence of a batch.
    # An output that is still alive must not hold the parameter, or `.to()` could not replace it.
    rows = input.reshape(-1, input.shape[-1])
    turned = weight.t() if is_traced(torch) else PackedWeight(weight._arrangement.turned())
    y = torch.mm(rows, turned) if bias is None else torch.addmm(bias, rows, turned)
    return y.reshape(*input.shape[:-1], weight.shape[0])


def arrays_in(arrangement: Arrangement) -> list[Tensor]:
    arrays = [array for piece in arrangement.pieces for array in flatten(piece)[0]]
    return arrays if arrangement.picks is None else [*arrays, arrangement.picks]


def decoded(arrangement: Arrangement) -> Tensor:
    pieces, dtype, transposed, picks = arrangement
    parts = [dequantize(q, dtype if dtype in VALUE_DTYPES else torch.float32) for q in pieces]
    values = parts[0] if len(parts) == 1 else torch.cat(parts, -2)
    values = values if picks is None else values[picks]
    return (values.mT if transposed else values).to(dtype).contiguous()


def overwrite(target: PackedWeight, source: PackedWeight) -> PackedWeight:
    def forms(weight: PackedWeight) -> list[Any]:
        pieces, _, transposed, _ = weight._arrangement
        return [transposed, *((q.scheme, q.shape, q.stacked) for q in pieces)]

    if forms(target) != forms(source):
        raise RuntimeError(f"cannot copy {source} into {target}, which is packed in another way")
    for to, array in zip(*map(arrays_in, (target._arrangement, source._arrangement)), strict=True):
        to.copy_(array)
    return target


def as_parameter(weight: Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(weight, requires_grad=False)


def rebuild(
    pieces: Sequence[Quantized[Tensor]],
    dtype: Any,
    transposed: bool,
    picks: Any,
    is_parameter: bool,
) -> Tensor:
    """Users' saved files name this function and its arguments, so neither may move or change."""
    weight = PackedWeight(Arrangement(tuple(pieces), dtype, transposed, picks))
    return as_parameter(weight) if is_parameter else weight


torch.serialization.add_safe_globals([rebuild])
