"""The calibration file, which docs/calibration.md defines."""

from dataclasses import dataclass
from pathlib import Path

import torch

from .. import _native


@dataclass(frozen=True)
class Entry:
    """The tensors for one weight. For a stack, all but the fingerprint have an axis of experts."""

    importance: torch.Tensor
    input_amax: torch.Tensor
    sensitivity: torch.Tensor | None
    tokens: torch.Tensor
    fingerprint: torch.Tensor


def write(entries: dict[str, Entry], out: Path) -> None:
    """The file appears whole or not at all."""
    tensors = []
    for name, entry in entries.items():
        for field, tensor in vars(entry).items():
            if tensor is None:
                continue
            if not tensor.isfinite().all():
                raise ValueError(
                    f"the {field} of {name} is not finite: the model met NaN or Inf. "
                    "If it runs in float16, try bfloat16 or float32"
                )
            tensors.append((f"{name}.{field}", tensor.cpu()))
    _native.save(out, tensors, {"mxcast.calibration": "1"})
