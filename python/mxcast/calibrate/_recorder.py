"""Watches a model's matrix products, and sums what goes into and comes back from each weight.

Products are watched rather than modules, since a mixture's experts are slices of one parameter,
and have no module each.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._blocks import fake_quantize
from ..torch._watching import PRODUCTS, experts_run_singly
from ._layer import Layer
from ._moments import INPUT_CAP, Moments, capped
from ._padding import Padding


@dataclass
class _Use:
    """One matrix's part in a product."""

    layer: Layer
    expert: int
    # It is held so that its `id` stays its own.
    x: torch.Tensor
    rows: torch.Tensor
    gradients: torch.Tensor | None = None


class Recorder(TorchFunctionMode):
    def __init__(self, model: torch.nn.Module, wants_gradients: bool) -> None:
        super().__init__()
        self._model = model
        self._layers: dict[str, Layer] = {}
        # The modules that are running, innermost last, each with the start of its names.
        self._running: list[tuple[str, torch.nn.Module]] = []
        # The products of the present batch, by their input.
        self._uses: dict[object, list[_Use]] = defaultdict(list)
        # The weights are frozen, so gradients flow only to where this zero has been added.
        self._anchor = torch.zeros((), requires_grad=True) if wants_gradients else None

    @contextmanager
    def watching(self, batch: Any) -> Iterator[None]:
        with ExitStack() as undo:
            self._padding = Padding(self._model, batch, undo)
            for name, module in self._model.named_modules():
                if any(each.dim() in (2, 3) for each in module.parameters(recurse=False)):
                    self._follow(f"{name}." if name else "", module, undo)
            self._running.clear()
            with self:
                yield
        if self._anchor is None:
            self._add_moments()

    def _follow(self, prefix: str, module: torch.nn.Module, undo: ExitStack) -> None:
        def enter(*_: object) -> None:
            self._running.append((prefix, module))

        def leave(*_: object) -> None:
            self._running.pop()

        undo.enter_context(module.register_forward_pre_hook(enter))
        undo.enter_context(module.register_forward_hook(leave))

    def backward(
        self,
        outputs: Sequence[torch.Tensor],
        gradients: Sequence[torch.Tensor | None],
        inputs: Sequence[torch.Tensor],
    ) -> list[torch.Tensor | None]:
        """Carries the outputs' gradients back through the batch, and returns those of `inputs`."""
        assert self._anchor is not None
        pairs = zip(outputs, gradients, strict=True)
        live = [(y, each.to(y.device)) for y, each in pairs if each is not None and y.requires_grad]
        found: Sequence[torch.Tensor | None] = [None] * (1 + len(inputs))
        if live:
            ends, starts = zip(*live, strict=True)
            found = torch.autograd.grad(ends, [self._anchor, *inputs], starts, allow_unused=True)
        self._add_moments()
        return list(found[1:])

    def _add_moments(self) -> None:
        """A token counts by the length of its gradient at all the outputs that it goes to."""
        for uses in self._uses.values():
            rows = uses[0].rows
            weights = capped(rows, INPUT_CAP)
            if self._anchor is not None:
                squares = [u.gradients.square().sum(1) for u in uses if u.gradients is not None]
                weights *= sum(squares, torch.zeros_like(weights)).sqrt()
            shared = Moments(rows.shape[1])
            for moments in {use.layer.inputs.setdefault(use.expert, shared) for use in uses}:
                moments.add(rows, weights)
            noise = weights @ _error_in_nvfp4(rows).square()
            for use in uses:
                use.layer.noise_squares[use.expert] += noise
        self._uses.clear()

    def layers(self, is_own: Callable[[str], bool]) -> dict[str, Layer]:
        """By the model's names for their parameters. A `Linear` that never ran has zeros, if
        `is_own` takes its name."""
        layers = dict(self._layers)
        for name, module in self._model.named_modules():
            name = f"{name}.weight".removeprefix(".")
            is_linear = isinstance(module, torch.nn.Linear)
            if is_linear and name not in layers and is_own(name) and not module.weight.is_meta:
                layers[name] = Layer(name, module.weight, is_transposed=False)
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
                    self._layers[prefix + name] = Layer(prefix + name, parameter, is_transposed)
                return self._record(prefix, self._layers[prefix + name], experts, x, result)
        return result

    def _record(
        self, prefix: str, layer: Layer, experts: range, x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        if x.numel() == 0:
            return y
        tokens = self._padding.tokens_in(prefix, experts, x)

        def of_each(values: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
            values = values.detach().reshape(len(experts), -1, values.shape[-1])
            for place, rows in enumerate(values):
                if len(rows := rows if tokens is None else rows[tokens[place]]):
                    # The model may go on to change its own in place.
                    yield place, rows.to(torch.float32, copy=True)

        def add_gradients(gradients: torch.Tensor) -> None:
            for place, rows in of_each(gradients):
                layer.add_gradients(experts[place], rows)
                uses[place].gradients = rows

        uses = {place: _Use(layer, experts[place], x, rows) for place, rows in of_each(x)}
        for place, use in uses.items():
            layer.add_inputs(use.expert, use.rows)
            self._uses[id(x), place, len(use.rows)].append(use)
        if self._anchor is not None and torch.is_grad_enabled():
            y = y + self._anchor.to(y)
            y.register_hook(add_gradients)
        return y


def _error_in_nvfp4(rows: torch.Tensor) -> torch.Tensor:
    on_ours = rows if rows.is_cuda else rows.cpu()
    return fake_quantize(on_ours, "nvfp4").to(rows.device) - rows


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


@contextmanager
def prepared(model: torch.nn.Module) -> Iterator[None]:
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
