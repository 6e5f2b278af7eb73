"""The functions that round stochastically, with seeds from PyTorch's generator."""

from typing import Any

import torch
from torch import Tensor

from .. import _blocks, _cast
from .._quantized import Quantized

SEED_LIMIT = 2**63 - 1


def new_seed(device: torch.device) -> Tensor:
    """It is drawn on the device, so each replay of a CUDA graph has its own."""
    return torch.randint(SEED_LIMIT, (), device=device)


def needs_seed(options: dict[str, Any]) -> bool:
    return options.get("rounding") == "sr" and options.get("seed") is None


def seeded(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    if not needs_seed(options):
        return options
    seed = new_seed(x.device)
    if hasattr(x, "device_mesh"):
        # Every rank takes the first one's, since their generators may differ.
        seed = torch.distributed.tensor.distribute_tensor(seed, x.device_mesh)
    return {**options, "seed": seed}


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
    if needs_seed(options):
        seed = new_seed(torch.device("cpu")).item()
        # The compiler does not know the seed, so it must be told its range.
        torch._check(seed >= 0)
        torch._check(seed < SEED_LIMIT)
        options = {**options, "seed": seed}
    return _cast.cast(x, to, **options)
