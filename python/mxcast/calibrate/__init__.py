"""Records what a model's linear layers see, for `mxcast quantize --calibration`.

`python -m mxcast.calibrate` does it for a language model, and `calibrate` for any other. They need
PyTorch.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..torch import PackedWeight
from ..torch._watching import experts_run_singly
from ._file import write
from ._names import by_checkpoint_name
from ._recorder import Recorder

__all__ = ["Summary", "calibrate"]


@dataclass(frozen=True)
class Summary:
    """What a calibration file holds."""

    matrices: int
    """The matrices of weights that it describes. Each expert's counts as one."""
    unused: int
    """Those of them that saw no token, and so will get the plain search."""
    tokens: int
    """The most tokens that one of them saw."""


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
    records how much each layer's outputs matter, by which `--bits` spends its budget.

    The model is left as it was. It may be spread over devices, or offloaded by accelerate.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    model = getattr(model, "_orig_mod", model)  # What `torch.compile` has wrapped.
    if any(isinstance(weight, PackedWeight) for weight in model.parameters()):
        raise ValueError("the model is packed: calibrate the plain one")
    recorder = Recorder(model, wants_gradients=loss is not None)
    with _prepared(model), torch.set_grad_enabled(loss is not None):
        for batch in batches:
            with recorder.watching(batch):
                output = _call(model, batch)
            if loss is not None:
                recorder.backward(loss(output))
            del output
    layers = recorder.layers()
    tokens = max((max(layer.tokens) for layer in layers.values()), default=0)
    if tokens == 0:
        raise ValueError("no linear layer ran: there was no batch, or the model has none")
    entries = by_checkpoint_name(model, layers, tokens)
    write(entries, path)
    counts = torch.cat([entry.tokens.flatten() for entry in entries.values()])
    return Summary(len(counts), int((counts == 0).sum()), tokens)


def _call(model: torch.nn.Module, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*batch) if isinstance(batch, tuple | list) else model(batch)


@contextmanager
def _prepared(model: torch.nn.Module) -> Iterator[None]:
    """The model in evaluation mode, with no gradients of weights, and its experts run singly."""
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
        # By name, since offloading replaces the objects.
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                undo.callback(_unfreeze, model, name)
                parameter.requires_grad_(False)
        undo.enter_context(experts_run_singly(model))
        yield


def _unfreeze(model: torch.nn.Module, name: str) -> None:
    model.get_parameter(name).requires_grad_(True)
