"""Records what a model's linear layers see, for `mxcast quantize --calibration`.

`python -m mxcast.calibrate` does it for a language model, and `calibrate` for any other. They need
PyTorch.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..torch import PackedWeight
from ._file import Summary, join
from ._passes import Passes, check_room
from ._ranks import Ranks
from ._recorder import prepared
from ._stages import survey

__all__ = ["Summary", "calibrate"]


def calibrate(
    model: torch.nn.Module,
    batches: Iterable[Any],
    path: str | os.PathLike[str],
    *,
    loss: Callable[[Any], torch.Tensor] | None = None,
) -> Summary:
    """Runs a model on each batch, and writes its layers' statistics to the file at `path`.

    A batch that is a mapping gives the model's keyword arguments, a tuple or list its positional
    ones, and anything else its one argument. Tokens that a mapping's `attention_mask` or
    `decoder_attention_mask` hides do not count.

    `loss` takes the model's output, and gives a sum over the batch. With it, a backward pass also
    records how much each token and each output matters, which lowers the error further.

    A model that is a list of blocks is run one block at a time, so its `forward` is called many
    times for each batch. The blocks' outputs wait in a temporary folder beside `path`.

    The model is left as it was. It may be spread over devices, or offloaded by accelerate.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    model = getattr(model, "_orig_mod", model)  # What `torch.compile` has wrapped.
    if any(isinstance(weight, PackedWeight) for weight in model.parameters()):
        raise ValueError("the model is packed: calibrate the plain one")
    if not (batches := list(batches)):
        raise ValueError("no linear layer ran: there was no batch")
    of_batch = None if loss is None else lambda _, output: loss(output)
    with prepared(model), TemporaryDirectory(prefix=".mxcast-", dir=path.parent) as folder:
        found = survey(model, batches[0], loss is not None)
        check_room(path.parent, 2 * found.file_bytes + found.stored_bytes * len(batches))
        return join(
            Passes(
                found.stages, batches, of_batch, Path(folder), Ranks(), shows_progress=False
            ).run(),
            path,
        )
