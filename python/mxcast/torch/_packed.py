"""A tensor that looks like a model's weight, and holds its codes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _pytree

from .._checkpoints import joined
from .._dispatch import is_traced
from .._pytorch.registration import flatten, unflatten
from .._quantized import Quantized
from . import _sharding, _writing
from ._products import PRODUCTS, untracked_linear
from ._rearranging import REARRANGEMENTS, VALUE_DTYPES, Arrangement

# How often any packed weight has changed, by which a view knows that its values are stale.
writes = 0


class Encoded(Tensor):
    """A tensor with no memory for its values, which are decoded when an operation needs them."""

    def __init__(self, *_: object, **__: object) -> None:
        """`__new__` has done it all."""

    def dequantize(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func is torch.nn.functional.linear:
                return linear(*args, **kwargs) if kwargs else linear(*args)
            if func == Tensor.data.__set__:
                return assign(*args)
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.detach.default and isinstance(args[0], PackedWeight):
            # Every parameter is made with this, and every `state_dict`.
            with of_its_kind(args[0]):
                return PackedWeight(args[0]._arrangement)
        kwargs, name = kwargs or {}, func._schema.name
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        written = [(given | kwargs).get(x.name) for x in func._schema.arguments if x.is_write]
        if any(isinstance(x, Encoded) for x in _pytree.tree_leaves(written)):
            return write(name, *args, **kwargs)
        if not written and (result := on_codes(func, args, kwargs)) is not None:
            return result
        # Under `inference_mode`, an operation such as `matmul` arrives before it is broken down.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.is_view and isinstance(args[0], Encoded):
            with of_its_kind(args[0]):
                return DecodedView.taken(func, *args, **kwargs)
        args, kwargs = _pytree.tree_map_only(Encoded, lambda x: x.dequantize(), (args, kwargs))
        return func(*args, **kwargs)

    def numpy(self, *, force: bool = False) -> Any:
        """The decoded values, which cannot be written to."""
        array = self.dequantize().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def data_ptr(self) -> int:
        """accelerate asks, to find tied weights. Native code that asks gets an error."""
        return 0

    def __dlpack__(self, *_: Any, **__: Any) -> Any:
        raise BufferError("a packed weight has no values in memory to export: dequantize() it")


def new_encoded(cls: Any, shape: Sequence[int], **form: Any) -> Any:
    tensor = Tensor._make_wrapper_subclass(cls, shape, **form)
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


class PackedWeight(Encoded):
    """A weight with the shape and type of the plain one, whose products run on `mxcast.matmul`.

    Moving, stacking, splitting and transposing keep it packed. Any other operation decodes it for
    that one use, so a model that reads its weights in its own way still runs. `+=` and `-=` on a
    whole weight round the sum, and `copy_` takes one that is packed alike. Other writes raise.
    Loading a model and `quantize_` make them.
    """

    _arrangement: Arrangement
    # The first of the parts that it was last split into, for `new_zeros`.
    _first_part: Arrangement | None = None

    @staticmethod
    def __new__(cls, arrangement: Arrangement | Tensor, requires_grad: bool = False) -> Any:
        if isinstance(arrangement, Tensor):
            # accelerate makes a parameter anew by calling the old one's class.
            return torch.nn.Parameter(arrangement, requires_grad)
        self = new_encoded(
            cls, arrangement.shape, dtype=arrangement.dtype, device=arrangement.device
        )
        self._hold(arrangement)
        return self

    def _hold(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        # The compiler finds the inner tensors by name.
        for index, array in enumerate(arrangement.arrays()):
            setattr(self, f"_array{index}", array)

    @property
    def nbytes(self) -> int:
        """The bytes of its codes and scales."""
        return sum(piece.nbytes for piece in self._arrangement.pieces)

    def element_size(self) -> Any:
        """The bytes that an element takes on average, so that times `numel()` it is `nbytes`."""
        return self.nbytes / max(self.numel(), 1)

    def dequantize(self) -> Tensor:
        """The plain weight."""
        return self._arrangement.decoded()

    def share_memory_(self) -> "PackedWeight":
        for array in self._arrangement.arrays():
            array.share_memory_()
        return self

    def is_shared(self) -> bool:
        return all(array.is_shared() for array in self._arrangement.arrays())

    def fsdp_pre_all_gather(self, mesh: object) -> tuple[tuple[Tensor, ...], None]:
        return tuple(_sharding.to_gather(self._arrangement)), None

    def fsdp_post_all_gather(
        self, arrays: Sequence[Tensor], _: object, dtype: torch.dtype, *, out: Tensor | None = None
    ) -> Any:
        """The weight borrows FSDP's own buffers, which each later gather fills again."""
        if out is not None:
            return None
        return PackedWeight(_sharding.gathered(self._arrangement, arrays, dtype)), ()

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
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        pieces, dtype, transposed, _ = self._arrangement
        names = [f"_array{index}" for index in range(len(self._arrangement.arrays()))]
        return names, (tuple(flatten(piece)[1] for piece in pieces), dtype, transposed)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], context: Any, *_: object) -> Tensor:
        contexts, dtype, transposed = context
        arrays = (inner[f"_array{index}"] for index in range(len(inner)))
        pieces = tuple(unflatten([next(arrays) for _ in each[0]], each) for each in contexts)
        return PackedWeight(Arrangement(pieces, dtype, transposed, next(arrays, None)))


class DecodedView(Encoded):
    """A view of a packed weight that its blocks do not allow, and that cannot be written to.

    The weight is decoded at the first use, once for all the views that are taken from this one.
    """

    _weight: PackedWeight
    _decoded: dict[int, Tensor]

    @staticmethod
    def __new__(cls, weight: PackedWeight, like: Tensor, decoded: dict[int, Tensor]) -> Any:
        place = {"strides": like.stride(), "storage_offset": like.storage_offset()}
        self = new_encoded(cls, like.shape, dtype=like.dtype, device=weight.device, **place)
        self._weight, self._decoded = weight, decoded
        return self

    @staticmethod
    def taken(view: Callable[..., Any], of: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return view(of.dequantize(), *args, **kwargs)
        if isinstance(of, PackedWeight):
            weight, decoded = PackedWeight(of._arrangement), {}
        else:
            weight, decoded = of._weight, of._decoded
        whole = torch.empty(weight.shape, dtype=weight.dtype, device="meta")
        likes = view(part_like(of, whole), *args, **kwargs)
        return _pytree.tree_map_only(Tensor, lambda like: DecodedView(weight, like, decoded), likes)

    def dequantize(self) -> Tensor:
        if writes not in self._decoded:
            self._decoded.clear()
            self._decoded[writes] = self._weight.dequantize()
        return part_like(self, self._decoded[writes])

    def __repr__(self) -> str:
        return repr(self.dequantize())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.dequantize().clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.dequantize().clone()


def part_like(view: Tensor, whole: Tensor) -> Tensor:
    flat = whole.view(-1).view(view.dtype)
    return flat.as_strided(view.shape, view.stride(), view.storage_offset())


def of_its_kind(base: Tensor) -> Any:
    """A view must be an inference tensor just if its base is, whatever mode it is taken in."""
    differs = base.is_inference() != torch.is_inference_mode_enabled()
    return torch.inference_mode(base.is_inference()) if differs else nullcontext()


def on_codes(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operation's result, or `None` if the weights must be decoded for it."""
    name, first = func._schema.name, args[0] if args else None
    if name == "aten::new_zeros" and isinstance(first, PackedWeight):
        # FSDP asks for room for a shard: of a weight that it has just split, or of a short shard.
        # It then overwrites what it uses. Any other caller wants plain zeros.
        shard, first._first_part = first._first_part or first._arrangement, None
        is_shard = tuple(args[1]) == (shard.shard_length, *shard.shape[1:])
        return PackedWeight(_sharding.padded(shard)) if is_shard else None
    if name in PRODUCTS:
        args = _pytree.tree_map_only(DecodedView, DecodedView.dequantize, args)
    elif name not in REARRANGEMENTS or isinstance(first, DecodedView):
        return None
    inner = _pytree.tree_map_only(PackedWeight, lambda weight: weight._arrangement, args)
    result = (PRODUCTS.get(name) or REARRANGEMENTS[name])(*inner, **kwargs)
    if result is None or isinstance(result, Tensor):
        return result
    if name == "aten::split" and first is not None and torch.distributed.is_initialized():
        first._first_part = replace(result[0], shard_length=result[0].shape[0])
    with of_its_kind(args[0]) if func.is_view else nullcontext():
        return list(map(PackedWeight, result)) if isinstance(result, list) else PackedWeight(result)


def write(name: str, target: Any, *operands: Any, alpha: Any = 1, **_: object) -> Tensor:
    global writes
    if not isinstance(target, PackedWeight):
        _writing.refuse_change(name)
    if name == "aten::copy_" and isinstance(operands[0], PackedWeight):
        _writing.overwrite(target._arrangement, operands[0]._arrangement)
    elif name == "aten::copy_":
        _writing.check_unchanged(target._arrangement, plain(operands[0]))
    elif name in ("aten::add_", "aten::sub_") and len(operands) == 1:
        sign = 1 if name == "aten::add_" else -1
        try:
            _writing.add(target._arrangement, plain(operands[0]).float() * (sign * alpha))
        except TypeError as error:
            # PyTorch would take this for `NotImplemented`, and `w += x` would become `w = w + x`.
            raise RuntimeError(f"cannot add to a packed weight: {error}") from error
    else:
        _writing.refuse_change(name)
    writes += 1
    return target


def plain(values: Any) -> Tensor:
    return values.dequantize() if isinstance(values, Encoded) else torch.as_tensor(values)


def assign(target: Tensor, value: Tensor) -> None:
    """`target.data = value`, which by itself would change the wrapper alone."""
    if not isinstance(target, Encoded):
        target.data = plain(value).clone()
    elif isinstance(target, PackedWeight) and isinstance(value, PackedWeight):
        target.data = value
        target._hold(value._arrangement)
    else:
        _writing.refuse_change("assigning plain values to it")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(weight, PackedWeight) or weight.dim() != 2:
        return torch.nn.functional.linear(input, weight, bias)
    is_trained = torch.is_grad_enabled() and (
        input.requires_grad or weight.requires_grad or bias is not None and bias.requires_grad
    )
    if not (
        is_trained
        or is_traced(torch)
        or torch._C._is_any_autocast_enabled()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or type(input) is not Tensor
    ):
        # The dispatcher's detour would take longer than a small layer does.
        return untracked_linear(input, weight._arrangement, bias)
    if is_traced(torch) or weight.requires_grad or forward_ad._current_level >= 0:
        turned = weight.t()
    else:
        # An output that is still alive must not hold the parameter, or `.to()` could not replace
        # it. And autocast must not copy the codes to change their type.
        arrangement, device = weight._arrangement.turned(), weight.device.type
        if device != "meta" and torch.is_autocast_enabled(device) and weight.itemsize < 8:
            arrangement = replace(arrangement, dtype=torch.get_autocast_dtype(device))
        turned = PackedWeight(arrangement)
    # Left to itself, PyTorch might repeat the weight for each sequence of a batch.
    rows = input.reshape(-1, input.shape[-1])
    y = torch.mm(rows, turned) if bias is None else torch.addmm(bias, rows, turned)
    return y if input.dim() == 2 else y.reshape(*input.shape[:-1], weight.shape[0])


def as_parameter(weight: Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(weight, requires_grad=False)


def standing_alone(weight: Tensor) -> Tensor:
    """A weight that is no view of a packed one. It is decoded if it cannot stay packed."""
    is_view = isinstance(weight, PackedWeight) and weight._arrangement.is_view
    return weight.detach().clone() if is_view or isinstance(weight, DecodedView) else weight


def rebuild(
    pieces: Sequence[Quantized[Tensor]],
    dtype: Any,
    transposed: bool,
    picks: Any,
    is_parameter: bool,
) -> Tensor:
    """Users' saved files name this function and its arguments, so neither may move or change."""
    weight = PackedWeight(Arrangement(tuple(pieces), dtype, transposed, picks, picks is not None))
    return as_parameter(weight) if is_parameter else weight


torch.serialization.add_safe_globals([rebuild])
