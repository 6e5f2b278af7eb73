"""The functions that round stochastically, with seeds from PyTorch's generator."""

from typing import Any

import torch
from torch import Tensor

from .. import _blocks, _cast
from .._quantized import Quantized


def new_seed(device: torch.device) -> Tensor:
    """It is drawn on the device, so each replay of a CUDA graph has its own."""
    return torch.randint(2**63 - 1, (), device=device)


def seeded(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    needs_seed = options.get("rounding") == "sr" and options.get("seed") is None
    return {**options, "seed": new_seed(x.device)} if needs_seed else options


def quantize(x: Tensor, scheme: str, **options: Any) -> Quantized[Tensor]:
    """`mxcast.quantize`, where `rounding="sr"` with no seed draws one."""
    return _blocks.quantize(x, scheme, **seeded(x, options))


def quantize_both(x: Tensor, scheme: str, **options: Any) -> tuple[Quantized[Tensor], ...]:
    """`mxcast.quantize_both`, where `rounding="sr"` with no seed draws one."""
    return _blocks.quantize_both(x, scheme, **seeded(x, options))


def fake_quantize(x: Tensor, scheme: str, **options: Any) -> Tensor:
    """`mxcast.fake_quantize`, where `rounding="sr"` with no seed draws one."""
    return _blocks.fake_quantize(x, scheme, **seeded(x, options))


def cast(x: Tensor, to: object, **options: Any) -> Tensor:
    """`mxcast.cast`, where `rounding="sr"` with no seed draws one.

    A cast takes its seed by value, from the CPU's generator, so a CUDA graph repeats it.
    """
    if options.get("rounding") == "sr" and options.get("seed") is None:
        seed = new_seed(torch.device("cpu")).item()
        torch._check(seed >= 0)
        options = {**options, "seed": seed}
    return _cast.cast(x, to, **options)
