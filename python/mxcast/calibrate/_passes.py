"""Taking all the batches through one stage after another, forward and then backward.

What lies between stages waits in a folder, and each file there appears whole. So memory is one
stage's, and a run that is killed goes on from its last whole stage.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from tqdm import tqdm

from . import _file
from ._names import Namer
from ._ranks import Ranks
from ._recorder import Recorder
from ._stages import Stages, tensors_in

# It takes a batch's place in the list, and the model's output.
Loss = Callable[[int, Any], object]


def check_room(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise OSError(
            f"calibrating needs up to {in_words(needed)} in {folder}, and {in_words(free)} is free"
        )


def in_words(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{-(-size // 10**6)} MB"


def save_whole(value: object, path: Path) -> None:
    # A file object gives an `OSError` if the disk is full.
    with (unfinished := path.with_suffix(".unfinished")).open("wb") as file:
        torch.save(value, file)
    unfinished.replace(path)


@dataclass
class Passes:
    stages: Stages
    batches: Sequence[Any]
    loss: Loss | None
    folder: Path
    """This rank's own."""
    ranks: Ranks
    shows_progress: bool

    def run(self) -> list[Path]:
        """Returns the first rank's file of statistics for each stage."""
        files = [self.folder / f"stage-{stage}.safetensors" for stage in range(len(self.stages))]
        left = self.ranks.from_first([at for at, file in enumerate(files) if not file.exists()])
        # With a loss, the stages go from the last to the first, and need their inputs beforehand.
        ahead = range(max(left, default=0) if self.loss else 0)
        steps = len(self.batches) * (len(ahead) + len(files))
        progress = tqdm(
            total=steps,
            initial=len(self.batches) * (len(files) - len(left)),
            desc="Calibrating",
            unit="step",
            disable=None if self.shows_progress else True,
        )
        namer = Namer(self.stages.model)
        with progress:
            for stage in ahead:
                self._run_ahead(stage, progress)
            for stage in left[::-1] if self.loss else left:
                layers = self._record(stage, progress)
                self.ranks.sum_at_first(layers)
                if self.ranks.is_first:
                    _file.write_stage(namer.entries(layers), (stage, len(files)), files[stage])
                del layers
                self.ranks.wait()
                for number in range(len(self.batches)):
                    self._path("output", stage - 1, number).unlink(missing_ok=True)
                    self._path("gradient", stage, number).unlink(missing_ok=True)
        return files

    def _path(self, kind: str, stage: int, number: int) -> Path:
        return self.folder / f"{kind}-{stage}-{number}.pt"

    def _input(self, stage: int, number: int) -> Any:
        return _load(self._path("output", stage - 1, number)) if stage else None

    @torch.no_grad()
    def _run_ahead(self, stage: int, progress: tqdm) -> None:
        paths = [self._path("output", stage, number) for number in range(len(self.batches))]
        with nullcontext() if all(map(Path.exists, paths)) else self.stages.resident(stage):
            for number, (batch, path) in enumerate(zip(self.batches, paths, strict=True)):
                if not path.exists():
                    save_whole(self.stages.run(stage, batch, self._input(stage, number)), path)
                progress.update()

    def _record(self, stage: int, progress: tqdm) -> dict[str, Any]:
        recorder = Recorder(self.stages.model, wants_gradients=self.loss is not None)
        with self.stages.resident(stage), torch.set_grad_enabled(self.loss is not None):
            for number in range(len(self.batches)):
                self._record_batch(recorder, stage, number)
                progress.update()
            return recorder.layers(partial(self.stages.owns, stage))

    def _record_batch(self, recorder: Recorder, stage: int, number: int) -> None:
        batch, stored = self.batches[number], self._input(stage, number)
        inputs = [each.requires_grad_() for each in tensors_in(stored) if self.loss]
        with recorder.watching(batch):
            # A block may work in place, which a leaf does not allow.
            output = self.stages.run(stage, batch, tree_map_only(Tensor, torch.clone, stored))
        is_last = stage == len(self.stages) - 1
        if self.loss is None:
            if not is_last:
                save_whole(output, self._path("output", stage, number))
            return
        if is_last:
            outputs = [_checked(self.loss(number, output))]
            gradients = [torch.ones_like(outputs[0])]
        else:
            outputs, gradients = tensors_in(output), _load(self._path("gradient", stage, number))
        found = recorder.backward(outputs, gradients, inputs)
        if stage:
            save_whole(found, self._path("gradient", stage - 1, number))


def _load(path: Path) -> Any:
    return torch.load(path, weights_only=True)


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise TypeError("loss must give a tensor that holds one number")
    if not loss.requires_grad:
        raise ValueError("the loss does not depend on any linear layer's output")
    return loss
