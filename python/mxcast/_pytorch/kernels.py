"""The operators of `torch.ops.mxcast`: what each runs, its shapes and its gradients.

All take a call's flattened arguments, and give the arrays of its results in turn.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import SymInt, Tensor

from .. import _native
from .._arguments import Shape
from .._quantized import Quantized, arrays_of, changed
from .._schemes import FACTS
from .flattening import parsed, unflatten

FLAT = "str settings, Tensor[] tensors, SymInt[] integers"
# The arguments that get a gradient. Their tensors come first.
DIFFERENTIABLE = {"fake_quantize": ("x",), "matmul": ("x", "bias", "expert_weights")}
# The native code is asked about this many rows in place of a symbolic number, which would
# otherwise compile a graph for each value. It is one tile of swizzled scales.
SOME_ROWS = 128

Arguments = dict[str, Any]


def define(name: str, run: Callable[[Arguments], Any], shapes: Any, waits: bool = False) -> Any:
    """One that waits for the device is left out of the compiler's CUDA graphs."""
    defined = torch.library.custom_op(
        f"mxcast::{name}",
        # Below autograd, tensors may still say that they require gradients.
        torch.no_grad()(lambda *flat: arrays_in(run(unflatten(*flat)))),
        mutates_args=(),
        schema=f"({FLAT}) -> Tensor[]",
        tags=[torch.Tag.cudagraph_unsafe] if waits else [],
    )
    defined.register_fake(lambda *flat: arrays_in(shapes(unflatten(*flat))))
    return defined


def arrays_in(result: Any) -> list[Tensor]:
    if isinstance(result, tuple | list):
        return [array for each in result for array in arrays_in(each)]
    return list(arrays_of(result).values()) if isinstance(result, Quantized) else [result]


def native(function: str, arguments: Arguments, runs: bool = True) -> Any:
    first = arguments["x"] if "x" in arguments else arguments.get("q") or arguments["matrices"][0]
    return _native.call(function, arrays_in(first)[0], arguments, runs)


def result_shape(shape: Shape, orientation: str, stacked: bool) -> Shape:
    if orientation == "rows":
        return shape
    if stacked:
        return (*shape[:-2], shape[-1], shape[-2])
    return shape[-1] if shape else 1, math.prod(shape[:-1])


def outputs(function: str, arguments: Arguments) -> Any:
    """Has the native code check a call, and make its outputs."""
    # No shape depends on such a number as a seed.
    numbers = {
        key: int(key != "seed_offset") for key, x in arguments.items() if isinstance(x, SymInt)
    }
    arguments, x, q = arguments | numbers, arguments.get("x"), arguments.get("q")
    subject = q if x is None else x
    if "rows" in arguments:
        leading = arguments["rows"].shape
    else:
        leading = () if subject is None else subject.shape[:-1]
    if not any(isinstance(length, SymInt) for length in leading):
        return native(function, arguments, runs=False)
    if "experts" in arguments:
        leading = arguments["experts"].shape[: -1 if "expert_weights" in arguments else None]
    if x is not None and function == "fake_quantize":
        orientation, stacked = arguments.get("orientation", "rows"), bool(arguments.get("stacked"))
        return x.new_empty(result_shape(tuple(x.shape), orientation, stacked))
    if not keeps_rows(function, arguments):
        return native(function, arguments, runs=False)

    def with_rows(array: Tensor) -> Tensor:
        if array.ndim == 2:
            return array.new_empty((*leading, array.shape[1]))
        if arguments.get("scale_layout") == "swizzled" and array.ndim == 1:
            return array.new_empty((math.prod(leading) + SOME_ROWS - 1) // SOME_ROWS * len(array))
        return array

    some = arrays_in(native(function, with_some_rows(arguments), runs=False))
    # A cast's codes have one axis if a row's do not fill whole bytes.
    is_flat = function == "cast" and some[0].ndim == 1
    return native(function, arguments, runs=False) if is_flat else list(map(with_rows, some))


def keeps_rows(function: str, arguments: Arguments) -> bool:
    """Whether each output has a row for each of the input's, or swizzled scales, or one number."""
    if function == "quantize":
        facts = FACTS[_native.scheme_named(arguments["scheme"], False)]
        return (
            facts.block_rows in (1, None)
            and arguments.get("orientation", "rows") == "rows"
            and arguments.get("scale_layout", "linear") in ("linear", "swizzled")
            and not (arguments.get("stacked") or "group_ends" in arguments)
        )
    if function == "dequantize":
        return (
            "rows" in arguments or not arguments["q"].stacked and arguments["q"].group_ends is None
        )
    return function in ("amax", "matmul") or function == "cast" and "shape" not in arguments


def with_some_rows(arguments: Arguments) -> Arguments:
    changes: Arguments = {
        key: arguments[key].new_empty(SOME_ROWS) for key in ("rows", "experts") if key in arguments
    }
    if "experts" in arguments and "expert_weights" in arguments:
        changes |= {
            key: arguments[key].new_empty((SOME_ROWS, 1)) for key in ("experts", "expert_weights")
        }
    if "x" in arguments:
        changes["x"] = arguments["x"].new_empty((SOME_ROWS, arguments["x"].shape[-1]))
    elif "rows" not in arguments:
        q = changed(arguments["q"], shape=(SOME_ROWS, arguments["q"].shape[-1]))
        codes, scales, _ = _native.shapes_of(q)
        changes["q"] = changed(q, codes=q.codes.new_empty(codes), scales=q.scales.new_empty(scales))
    return arguments | changes


OPERATORS = {
    function: define(
        function, partial(native, function), partial(outputs, function), function == "join"
    )
    for function in (
        *("quantize", "quantize_both", "fake_quantize", "dequantize", "reorder_scales"),
        *("amax", "stack", "join", "cast", "matmul"),
    )
}


@torch.library.custom_op(
    "mxcast::quantize_into",
    mutates_args=["written"],
    schema=f"(str function, {FLAT}, Tensor(a!)[] written) -> ()",
)
def quantize_into(function: str, *flat: Any) -> None:
    native(function, unflatten(*flat))


def note_inputs(function: str, ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.settings, tensors, ctx.integers = inputs
    ctx.keys = [key for key, _ in parsed(ctx.settings) if key in DIFFERENTIABLE[function]]
    ctx.shape, ctx.dtype, ctx.count = tensors[0].shape, tensors[0].dtype, len(tensors)
    if function == "matmul":
        # Only the experts' weights need x, which is large, for their gradient.
        ctx.save_for_backward(tensors[0] if "expert_weights" in ctx.keys else None, *tensors[1:])


def gradients(ctx: Any, found: dict[str, Tensor]) -> tuple[Any, ...]:
    of_tensors = [found.get(key) for key in ctx.keys] + [None] * (ctx.count - len(ctx.keys))
    # Autograd takes an empty list for one of tensors.
    return None, of_tensors, None if ctx.integers else []


def straight_through(ctx: Any, results: list[Tensor]) -> tuple[Any, ...]:
    is_turned = dict(parsed(ctx.settings)).get("orientation") == "columns"
    return gradients(ctx, {"x": results[0].mT.reshape(ctx.shape) if is_turned else results[0]})


OPERATORS["fake_quantize"].register_autograd(
    straight_through, setup_context=partial(note_inputs, "fake_quantize")
)
