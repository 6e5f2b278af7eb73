"""The calibration file, which docs/calibration.md defines."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open

from .. import _native
from ._moments import Factor

FindFactor = Callable[[], Factor | None]


@dataclass(frozen=True)
class Entry:
    """The tensors for one weight. For a stack, all but the fingerprint have an axis of experts."""

    importance: torch.Tensor
    input_amax: torch.Tensor
    input_noise: torch.Tensor
    sensitivity: torch.Tensor | None
    tokens: torch.Tensor
    fingerprint: torch.Tensor
    factors: list[FindFactor | None]
    """Each matrix's factor of inputs, and then of outputs. Equal ones are stored once."""


@dataclass(frozen=True)
class Summary:
    """What a calibration file holds."""

    matrices: int
    """The matrices of weights that it describes. Each expert's counts as one."""
    unused: int
    """The matrices that saw no token, and so will get the plain search."""
    tokens: int
    """The most tokens that one of them saw."""


def write_stage(entries: dict[str, Entry], stage: tuple[int, int], out: Path) -> None:
    """`stage` is its number and the count of all, by which no two factors get one number."""
    tensors = []
    numbers: dict[FindFactor | None, int] = {None: -1}
    for name, entry in entries.items():
        for field, tensor in vars(entry).items():
            if not isinstance(tensor, torch.Tensor):
                continue
            if not tensor.isfinite().all():
                raise ValueError(
                    f"the {field} of {name} is not finite: the model met NaN or Inf. "
                    "If it runs in float16, try bfloat16 or float32"
                )
            tensors.append((f"{name}.{field}", tensor.cpu()))
        for find in entry.factors:
            if find is not None and find not in numbers:
                number, factor = stage[0] + stage[1] * (len(numbers) - 1), find()
                numbers[find] = -1 if factor is None else number
                fields = {} if factor is None else factor._asdict()
                tensors += [(f"factor.{number}.{key}", x.cpu()) for key, x in fields.items()]
        factors = torch.tensor([numbers[find] for find in entry.factors])
        tensors.append((f"{name}.factors", factors.view(*entry.tokens.shape, 2)))
    _native.save(out, tensors, {})


def join(stages: list[Path], out: Path) -> Summary:
    """The file appears whole or not at all."""
    counts: list[int] = []
    for path in stages:
        with safe_open(path, "pt") as file:
            for name in file.keys():
                counts += (
                    file.get_tensor(name).flatten().tolist() if name.endswith(".tokens") else []
                )
    if not any(counts):
        raise ValueError(
            "no linear layer ran: the model has none, or none is in the checkpoint that it names"
        )
    _native.join_calibration(stages[0].parent, [path.name for path in stages], out)
    return Summary(len(counts), counts.count(0), max(counts))
