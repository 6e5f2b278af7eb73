"""Seeing each of a model's matrix products, with its weights, from a `TorchFunctionMode`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

# For each product: which argument is x, with the weights next, and their axis that meets x.
PRODUCTS: dict[Any, tuple[int, int]] = {
    torch.nn.functional.linear: (0, -1),
    torch.addmm: (1, -2),
    **dict.fromkeys([torch.matmul, torch.mm, torch.bmm], (0, -2)),
    **dict.fromkeys([torch.Tensor.matmul, torch.Tensor.__matmul__], (0, -2)),
}
EXPERTS = "_experts_implementation"


@contextmanager
def experts_run_singly(model: torch.nn.Module) -> Iterator[None]:
    """transformers' other ways to run experts multiply by all of them in one call."""
    configs = [getattr(module, "config", None) for module in model.modules()]
    configs = [each for each in configs if getattr(each, EXPERTS, None)]
    with ExitStack() as undo:
        # Setting a config's way sets that of those within it, so the outermost is put back first.
        for config in reversed(configs):
            undo.callback(setattr, config, EXPERTS, getattr(config, EXPERTS))
        for config in configs:
            setattr(config, EXPERTS, "eager")
        yield
