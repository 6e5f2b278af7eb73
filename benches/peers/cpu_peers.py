"""Each CPU peer, set up to do what a prepared call of mxcast does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ggml
import ml_dtypes
import numpy as np
import torch
from bridge import Engine
from cases import Bound, Case, differing_bytes, pytorch_cast
from schemes import E4M3, Cast, Nvfp4, Tensors
from timing import Work
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, nvfp4_quantize

GGML, PYTORCH, CRATES = "ggml", "PyTorch", ("float8", "microfloat")


@dataclass(frozen=True)
class Peer:
    run: Work
    # From what `run` returned to mxcast's layout.
    outputs: Callable[[Any], Tensors]
    # Given mxcast's outputs and the peer's, counts the differences that are not known ones.
    unexplained: Callable[[Tensors, Tensors], int] = differing_bytes


def _into(out: torch.Tensor, run: Work) -> Peer:
    out.view(torch.uint8).fill_(0x55)
    return Peer(run, lambda _: (out,))


def _casts(case: Case, bound: Bound, crates: dict[str, Engine]) -> dict[str, Peer]:
    (source,) = bound.arguments[0]

    def array(tensor: torch.Tensor) -> Any:
        return tensor.numpy().view(ml_dtypes.float8_e4m3fn if tensor.dtype == torch.uint8 else "f4")

    peers = {}
    out = torch.empty_like(bound.outputs[0])
    peers[PYTORCH] = _into(out, pytorch_cast(source, out))
    out = torch.empty_like(out)
    peers["ml_dtypes"] = _into(out, partial(np.copyto, array(out), array(source), "unsafe"))
    for name, engine in crates.items():
        out = torch.empty_like(out)
        values, codes = (out, source) if case.widens else (source, out)
        peers[name] = _into(out, engine.prepare(case.operation, case.format, values, [codes]))
    return peers


def _torchao_function(case: Case) -> Callable[..., Tensors]:
    """It takes and returns what `Case.plain` does."""
    if isinstance(case.scheme, Nvfp4):
        if case.widens:
            return lambda codes, scales, given: (
                NVFP4Tensor(codes, scales.view(E4M3), 16, torch.float32, given[0, 0]).dequantize(),
            )
        return lambda values, given: nvfp4_quantize(values, 16, given[0, 0])[::-1]
    element = {"mxfp8_e4m3": E4M3, "mxfp4": torch.float4_e2m1fn_x2}[case.format]
    if case.widens:
        stored = E4M3 if element == E4M3 else torch.uint8
        return lambda codes, scales: (
            to_dtype(
                codes.view(stored), scales.view(torch.float8_e8m0fnu), element, 32, torch.float32
            ),
        )
    return lambda values: to_mx(values, element, 32)[::-1]


def _torchao(case: Case, bound: Bound) -> dict[str, Peer]:
    eager = _torchao_function(case)
    forms = {"eager": eager, "compiled": torch.compile(eager, fullgraph=True, dynamic=False)}
    return {
        f"torchao {name}": Peer(partial(function, *bound.arguments[0]), tuple)
        for name, function in forms.items()
    }


def _ggml(case: Case, bound: Bound, library: ggml.Ggml) -> Peer:
    format, arguments = ggml.FORMATS[case.format], bound.arguments[0]
    if case.widens:
        blocks, out = format.from_ours(*arguments[:2]), torch.full_like(bound.outputs[0], torch.nan)
        # It decodes -0 as +0, so values are compared, not bits.
        return Peer(
            partial(library.dequantize, format, blocks, out),
            lambda _: (out,),
            lambda ours, theirs: int((ours[0] != theirs[0]).sum()),
        )
    values, blocks = arguments[0], format.empty(arguments[0].numel())
    return Peer(
        partial(library.quantize, format, values, blocks),
        lambda _: format.to_ours(blocks),
        partial(format.unexplained, values),
    )


def peers_for(
    case: Case, bound: Bound, library: ggml.Ggml, crates: dict[str, Engine]
) -> dict[str, Peer]:
    if isinstance(case.scheme, Cast):
        return _casts(case, bound, crates)
    peers = {GGML: _ggml(case, bound, library)} if case.format in ggml.FORMATS else {}
    return peers | _torchao(case, bound)
