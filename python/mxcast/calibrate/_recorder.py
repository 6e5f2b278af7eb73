"""Watches a model's matrix products, and sums what goes into and comes back from each weight.

Products are watched rather than modules, since a mixture's experts are slices of one parameter,
and have no module each.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..torch._watching import PRODUCTS
from ._padding import Padding


class Layer:
    """The sums for one parameter, each with a row for each expert, or else one row."""

    def __init__(self, weight: torch.Tensor, is_transposed: bool) -> None:
        self.is_stack = weight.dim() == 3
        self.is_transposed = is_transposed
        """Whether the parameter's last axis is that of the outputs."""
        matrices = weight.detach() if self.is_stack else weight.detach()[None]
        matrices = matrices.mT if is_transposed else matrices
        experts, outputs, inputs = matrices.shape
        self.row_means = torch.stack([each.float().abs().mean(1) for each in matrices])
        self.tokens = [0] * experts
        self.input_squares = self.row_means.new_zeros(experts, inputs)
        self.input_amax = self.row_means.new_zeros(experts)
        self.gradient_squares = self.row_means.new_zeros(experts, outputs)
        self.has_gradients = False

    def add_inputs(self, expert: int, rows: torch.Tensor) -> None:
        if len(rows):
            rows = rows.detach().float()
            self.tokens[expert] += len(rows)
            self.input_squares[expert] += rows.square().sum(0)
            self.input_amax[expert] = torch.maximum(self.input_amax[expert], rows.abs().max())

    def add_gradients(self, expert: int, rows: torch.Tensor) -> None:
        self.gradient_squares[expert] += rows.float().square().sum(0)


class Recorder(TorchFunctionMode):
    def __init__(self, model: torch.nn.Module, wants_gradients: bool) -> None:
        super().__init__()
        self._model = model
        self._layers: dict[str, Layer] = {}
        # The modules that are running, innermost last, each with the start of its names.
        self._running: list[tuple[str, torch.nn.Module]] = []
        # The weights are frozen, so gradients flow only to where this zero has been added.
        self._anchor = torch.zeros((), requires_grad=True) if wants_gradients else None

    @contextmanager
    def watching(self, batch: Any) -> Iterator[None]:
        with ExitStack() as undo:
            self._padding = Padding(self._model, batch, undo)
            for name, module in self._model.named_modules():
                if any(each.dim() in (2, 3) for each in module.parameters(recurse=False)):
                    self._follow(f"{name}." if name else "", module, undo)
            with self:
                yield

    def _follow(self, prefix: str, module: torch.nn.Module, undo: ExitStack) -> None:
        def enter(*_: object) -> None:
            self._running.append((prefix, module))

        def leave(*_: object) -> None:
            self._running.pop()

        undo.enter_context(module.register_forward_pre_hook(enter))
        undo.enter_context(module.register_forward_hook(leave))

    def backward(self, loss: object) -> None:
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise TypeError("loss must give a tensor that holds one number")
        if not loss.requires_grad:
            raise ValueError("the loss does not depend on any linear layer's output")
        loss.backward(inputs=self._anchor)

    def layers(self) -> dict[str, Layer]:
        """By the model's names for their parameters. A `Linear` that never ran has zeros."""
        layers = dict(self._layers)
        for name, module in self._model.named_modules():
            name = f"{name}.weight".removeprefix(".")
            is_linear = isinstance(module, torch.nn.Linear)
            if is_linear and name not in layers and not module.weight.is_meta:
                layers[name] = Layer(module.weight, is_transposed=False)
        for layer in layers.values():
            layer.has_gradients = self._anchor is not None
        return layers

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function not in PRODUCTS or not self._running:
            return result
        place, axis = PRODUCTS[function]
        if len(args) < place + 2:
            return result
        x, weights = args[place : place + 2]
        prefix, module = self._running[-1]
        # Offloading gives a module new parameters for each call, so they are looked up now.
        for name, parameter in module.named_parameters(recurse=False):
            experts = _experts_in(weights, parameter)
            if experts and (weights.dim() == 2 or x.shape[:-2] == weights.shape[:-2]):
                if prefix + name not in self._layers:
                    along_rows = (parameter.shape[-1], parameter.stride(-1))
                    is_transposed = (weights.shape[axis], weights.stride(axis)) != along_rows
                    self._layers[prefix + name] = Layer(parameter, is_transposed)
                return self._record(prefix, self._layers[prefix + name], experts, x, result)
        return result

    def _record(
        self, prefix: str, layer: Layer, experts: range, x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        if x.numel() == 0:
            return y
        tokens = self._padding.tokens_in(prefix, experts, x)

        def of_each(values: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
            for place, rows in enumerate(values.reshape(len(experts), -1, values.shape[-1])):
                yield experts[place], rows if tokens is None else rows[tokens[place]]

        def add_gradients(gradients: torch.Tensor) -> None:
            for expert, rows in of_each(gradients):
                layer.add_gradients(expert, rows)

        for expert, rows in of_each(x):
            layer.add_inputs(expert, rows)
        if self._anchor is not None and torch.is_grad_enabled():
            y = y + self._anchor.to(y)
            y.register_hook(add_gradients)
        return y


def _experts_in(weights: torch.Tensor, parameter: torch.Tensor) -> range:
    """Which of a parameter's matrices these weights are a view of: one, all or none."""
    if weights.dim() not in (2, parameter.dim()) or parameter.dim() not in (2, 3):
        return range(0)
    if parameter.numel() == 0 or (weights.device, weights.dtype) != (
        parameter.device,
        parameter.dtype,
    ):
        return range(0)
    if sorted(weights.shape[-2:]) != sorted(parameter.shape[-2:]):
        return range(0)
    offset = weights.data_ptr() - parameter.data_ptr()
    if weights.dim() == parameter.dim():
        is_whole = offset == 0 and weights.numel() == parameter.numel()
        return range(weights.shape[:-2].numel() if is_whole else 0)
    expert, within = divmod(offset, parameter.stride(0) * parameter.element_size())
    return range(expert, expert + 1) if within == 0 and 0 <= expert < len(parameter) else range(0)
