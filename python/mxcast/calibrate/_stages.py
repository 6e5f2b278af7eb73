"""Running a model one block at a time, by its own `forward`.

A stage runs from the output of one block to that of the next. The blocks before it give back a
stored output at once, and the model is stopped when the stage's own block returns:

    stage 0    input   -> block 0
    stage 1    stored  -> block 1
    ...
    last       stored  -> the model's output

That is right only if blocks pass nothing on in any other way, so it is tried on a batch first. A
model that fails the trial is one stage.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ._layer import most_bytes
from ._recorder import Recorder
from ._streaming import blocks_of, replacing_forward, resident


class _Stop(Exception):
    """Carries a block's output out of the model."""


@dataclass(frozen=True)
class Stages:
    model: nn.Module
    blocks: dict[str, nn.Module]

    def __len__(self) -> int:
        return len(self.blocks) + 1

    def run(self, stage: int, batch: Any, stored: Any) -> Any:
        """The output of the stage's block, or for the last stage the model's."""

        def stop(_: nn.Module, __: object, output: object) -> None:
            raise _Stop(output)

        blocks = list(self.blocks.values())
        with ExitStack() as undo:
            for block in blocks[:stage]:
                undo.enter_context(replacing_forward(block, lambda *_, **__: stored))
            for block in blocks[stage : stage + 1]:
                undo.enter_context(block.register_forward_hook(stop))
            try:
                if isinstance(batch, Mapping):
                    return self.model(**batch)
                return self.model(*batch) if isinstance(batch, tuple | list) else self.model(batch)
            except _Stop as stopped:
                # Its traceback would hold the model's frames, and their tensors, in a cycle.
                return stopped.with_traceback(None).args[0]

    @contextmanager
    def resident(self, stage: int) -> Iterator[None]:
        """Keeps an offloaded block's weights at hand for all the batches."""
        with ExitStack() as undo:
            for block in list(self.blocks.values())[stage : stage + 1]:
                undo.enter_context(resident(block))
            yield

    def owns(self, stage: int, name: str) -> bool:
        """Whether a parameter is in the stage's block, or for the last stage in none."""
        within = (name.startswith(f"{block}.") for block in self.blocks)
        return stage == next((at for at, is_in in enumerate(within) if is_in), len(self.blocks))


@dataclass(frozen=True)
class Survey:
    """What a trial on one batch has found."""

    stages: Stages
    file_bytes: int
    """The most that the calibration file will take."""
    stored_bytes: int
    """What all the blocks' outputs take, for that batch."""


@torch.no_grad()
def survey(model: nn.Module, batch: Any, has_gradients: bool) -> Survey:
    whole, staged = Stages(model, {}), Stages(model, blocks_of(model))
    # A batch that holds an object, such as a cache, may be changed by each run.
    is_plain = all(map(_is_plain, _leaves(batch)))
    if staged.blocks and is_plain:
        expected = tensors_in(whole.run(0, batch, None))
        # The model has just run whole, so any failure here comes of running it in stages.
        with suppress(Exception):
            found, output = _trial(staged, batch, has_gradients)
            torch.testing.assert_close(tensors_in(output), expected, equal_nan=True)
            if expected:
                return found
    return _trial(whole, batch if is_plain else deepcopy(batch), has_gradients)[0]


def _trial(stages: Stages, batch: Any, has_gradients: bool) -> tuple[Survey, Any]:
    output, file_bytes, stored_bytes = None, 0, 0
    seen: set[str] = set()
    for stage in range(len(stages)):
        if not all(map(_is_plain, tree_leaves(output))):
            raise TypeError("a block's output cannot be stored")
        stored_bytes += sum(each.nbytes for each in tensors_in(output))
        recorder = Recorder(stages.model, wants_gradients=False)
        with stages.resident(stage):
            with recorder.watching(batch):
                output = stages.run(stage, batch, output)
            layers = recorder.layers(partial(stages.owns, stage))
        if not seen.isdisjoint(layers):
            raise ValueError("a layer runs in two stages")
        seen.update(layers)
        file_bytes += most_bytes(layers, has_gradients)
    return Survey(stages, file_bytes, stored_bytes), output


def tensors_in(tree: Any) -> list[Tensor]:
    """The floating-point tensors of an output, which are all that can have a gradient."""
    leaves = tree_leaves(tree)
    return [each for each in leaves if isinstance(each, Tensor) and each.is_floating_point()]


def _leaves(batch: Any) -> list[Any]:
    return list(tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch))


def _is_plain(leaf: object) -> bool:
    return isinstance(leaf, Tensor | int | float | str | None)
