"""Each function as a call of its operator. The compiler traces all of this."""

from typing import Any

import torch
from torch import Tensor

from .._libraries import draw_seed, refuse_gradient
from .._quantized import Quantized, arrays_of, assemble, changed, codes_of, fill
from .._schemes import FACTS
from .flattening import dtype_named, flatten, format_named, scheme_named
from .kernels import DIFFERENTIABLE, result_shape

ops = torch.ops.mxcast


def call(function: str, like: Tensor, given: dict[str, Any]) -> Any:
    arguments = {
        key: given[key] for key in DIFFERENTIABLE.get(function, ()) if key in given
    } | given
    arguments = {key: value for key, value in arguments.items() if value is not None or key == "x"}
    out = arguments.pop("out", None)
    if function == "amax":
        arguments["x"] = like.detach()
    check_gradients(function, arguments)
    if arguments.get("rounding") == "sr" and "seed" not in arguments:
        arguments["_drawn_seed"] = draw_seed(torch, "cpu" if function == "cast" else like.device)
    for key in ("dtype", "to", "source"):
        if key in arguments:
            arguments[key] = format_named(arguments[key])
    if function in ("quantize", "quantize_both") and out is not None:
        return quantize_into(function, like, arguments, out)
    if out is not None and function in ("dequantize", "matmul"):
        arguments.setdefault("dtype", dtype_named(out.dtype))
    elif out is not None and function == "cast" and out.dtype.itemsize > like.dtype.itemsize:
        arguments.setdefault("shape", tuple(out.shape))

    results = getattr(ops, function)(*flatten(arguments, like))
    if function == "quantize":
        return quantized(results, arguments, arguments.get("orientation", "rows"))
    if function == "quantize_both":
        half = len(results) // 2
        by_rows = quantized(results[:half], arguments, "rows")
        return by_rows, quantized(results[half:], arguments, "columns")
    if function in ("stack", "join"):
        return concatenated(results, arguments["matrices"], function == "stack")
    return filled(out, results[0])


def check_gradients(function: str, arguments: dict[str, Any]) -> None:
    for key, value in arguments.items():
        for each in value if isinstance(value, (tuple, list)) else [value]:
            arrays = arrays_of(each) if isinstance(each, Quantized) else {key: each}
            for name, array in arrays.items():
                needs_one = (
                    isinstance(array, Tensor) and array.requires_grad and torch.is_grad_enabled()
                )
                if needs_one and key not in DIFFERENTIABLE.get(function, ()):
                    refuse_gradient(name)


def origin_in(arguments: dict[str, Any]) -> str:
    return "given" if "global_scale" in arguments or "global_amax" in arguments else "computed"


def quantize_into(function: str, like: Tensor, arguments: dict[str, Any], out: Any) -> Any:
    written: list[Tensor] = []
    check_gradients(function, {"out": out})
    ops.quantize_into(function, *flatten(arguments | {"out": out}, like, written), written)
    for q in [out] if function == "quantize" else out:
        codes_of(q, "out")
        keeps_scale = "rows" in arguments or q._shares_global_scale or q._origin == "by hand"
        if not keeps_scale and q._origin != origin_in(arguments):
            fill(q, _origin=origin_in(arguments))
    return out


def quantized(
    arrays: list[Tensor], arguments: dict[str, Any], orientation: str
) -> Quantized[Tensor]:
    x, scheme = arguments["x"], scheme_named(arguments["scheme"])
    stacked, rotation = bool(arguments.get("stacked")), arguments.get("rotation")
    return assemble(
        scheme=scheme,
        shape=result_shape(tuple(x.shape), orientation, stacked),
        codes=arrays[0],
        scales=arrays[1],
        global_scale=arrays[2] if FACTS[scheme].has_global_scale else None,
        group_ends=arrays[-1] if "group_ends" in arguments else None,
        scale_layout=arguments.get("scale_layout", "linear"),
        dtype=dtype_named(x.dtype),
        rotation=rotation if orientation == "rows" else arguments.get("column_rotation", rotation),
        stacked=stacked,
        _origin=origin_in(arguments),
    )


def concatenated(arrays: list[Tensor], matrices: Any, stacked: bool) -> Quantized[Tensor]:
    first = matrices[0]
    rows = (len(matrices), first.shape[0]) if stacked else (sum(q.shape[0] for q in matrices),)
    return changed(
        first,
        **dict(zip(arrays_of(first), arrays, strict=True)),
        shape=(*rows, first.shape[1]),
        stacked=stacked,
        _shares_global_scale=False,
        _origin="computed" if any(q._origin == "computed" for q in matrices) else "given",
    )


def filled(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    # PyTorch's narrow types hold the same bytes.
    target = out.view(torch.uint8) if out.dtype.itemsize == result.dtype.itemsize == 1 else out
    if target.shape != result.shape:
        expected, given = tuple(result.shape), tuple(out.shape)
        raise ValueError(f"wrong shape for out: expected {expected}, got {given}")
    if target.dtype != result.dtype:
        raise TypeError(f"out must be {format_named(result.dtype)}, not {format_named(out.dtype)}")
    target.copy_(result)
    return out
