"""The processes that `torchrun` has started, which share the batches."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from ._layer import Layer, merge

_T = TypeVar("_T")


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.own == 0

    def from_first(self, value: _T) -> _T:
        """The first rank's value. The others wait for it."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def sum_at_first(self, layers: dict[str, Layer]) -> None:
        """One rank's sums come at a time, so the first holds no more than two sets."""
        if not self.is_first:
            torch.save(layers, packed := io.BytesIO())
            distributed.send_object_list([packed.getvalue()], 0)
            return
        device = next((layer.row_means.device for layer in layers.values()), None)
        for rank in range(1, self.count):
            received: list[Any] = [None]
            distributed.recv_object_list(received, rank)
            merge(layers, torch.load(io.BytesIO(received.pop()), device, weights_only=False))


@contextmanager
def joined() -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Ranks()
        return
    # A stage of a large model on a CPU takes hours.
    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
