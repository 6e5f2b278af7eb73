"""Which rows of a product's input are tokens, and which are padding."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class Padding:
    """The attention masks of one batch.

    A router sends each expert some of the rows, in an order of its own. So padding is set to zeros
    on its way into a mixture, which no token's result depends on, and is known there by that.
    """

    def __init__(self, model: nn.Module, batch: Any, undo: ExitStack) -> None:
        given = batch if isinstance(batch, Mapping) else {}
        masks = [given.get(key) for key in ("attention_mask", "decoder_attention_mask")]
        self._masks = [each != 0 for each in masks if isinstance(each, Tensor) and each.dim() == 2]
        self._experts: list[str] = []
        self._last: tuple[object, Tensor] | None = None
        if all(mask.all() for mask in self._masks):
            self._masks = []
        for name, module in model.named_modules():
            if self._masks and name.split(".")[-1] == "experts":
                self._experts.append(f"{name}.")
                is_list = type(module).forward is nn.Module.forward
                entry = model.get_submodule(name.rpartition(".")[0]) if is_list else module
                undo.enter_context(entry.register_forward_pre_hook(partial(self._blank, name)))

    def tokens_in(self, prefix: str, experts: range, x: Tensor) -> Tensor | None:
        """Which of x's rows count, for each of these experts in the module whose names start so."""
        rows = x.reshape(len(experts), -1, x.shape[-1])
        if len(experts) == 1 and not prefix.startswith(tuple(self._experts)):
            mask = self._mask_for(prefix, x)
            return None if mask is None or mask.numel() != rows.shape[1] else mask.view(1, -1)
        # A product by all experts at once also gives each the tokens that are not its own as zeros.
        counts = (rows != 0).any(-1)
        # After a bias, padding is not zeros, but an expert's later products have the same rows.
        owner = next((each for each in self._experts if prefix.startswith(each)), prefix)
        key = owner, prefix.removeprefix(owner).partition(".")[0], experts, counts.shape
        if self._masks and self._last is not None and self._last[0] == key:
            counts &= self._last[1]
        self._last = key, counts
        return counts

    def _mask_for(self, name: str, x: Tensor) -> Tensor | None:
        """A mask that has a value for each of x's rows, or for each of a whole part of them."""
        for mask in self._masks[::-1] if "decoder" in name else self._masks:
            for turned in (mask, mask.T):
                is_flat = x.dim() == 2 and turned is mask and len(x) % mask.numel() == 0
                if is_flat or x.shape[:-1] == turned.shape:
                    return turned.to(x.device).flatten()
        return None

    def _blank(self, name: str, _: nn.Module, arguments: tuple[Any, ...]) -> Any:
        x = arguments[0] if arguments else None
        if not isinstance(x, Tensor) or (mask := self._mask_for(name, x)) is None:
            return None
        tokens = mask.repeat(x.shape[:-1].numel() // len(mask)).view(*x.shape[:-1], 1)
        return torch.where(tokens, x, 0), *arguments[1:]
