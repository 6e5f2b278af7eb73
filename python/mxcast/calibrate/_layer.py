"""What is summed for one weight."""

import re
from collections.abc import Mapping

import torch

from ._moments import GRADIENT_CAP, Moments, capped, factor_bytes

# A tensor's entry in a header takes no more than this.
_HEADER_BYTES = 200


class Layer:
    """The sums for one parameter, each with a row for each expert, or else one row."""

    def __init__(self, name: str, weight: torch.Tensor, is_transposed: bool) -> None:
        self.is_stack = weight.dim() == 3
        self.is_transposed = is_transposed
        """Whether the parameter's last axis is that of the outputs."""
        matrices = weight.detach() if self.is_stack else weight.detach()[None]
        matrices = matrices.mT if is_transposed else matrices
        experts, outputs, inputs = matrices.shape
        self.row_means = torch.stack([each.float().abs().mean(1) for each in matrices])
        self.tokens = [0] * experts
        self.input_squares = self.row_means.new_zeros(experts, inputs)
        self.noise_squares = self.row_means.new_zeros(experts, inputs)
        """The inputs' squared errors in NVFP4, with each token weighed as in `inputs`."""
        self.input_amax = self.row_means.new_zeros(experts)
        self.gradient_squares = self.row_means.new_zeros(experts, outputs)
        self.has_gradients = False
        self.inputs: dict[int, Moments] = {}
        """By expert. Layers that take the same input share one."""
        # The outputs' moments grow with the square of their number, and gain little in a
        # feed-forward layer that widens. An expert sees too few tokens for them.
        widest = 4 * inputs if re.search("attn|attention", name) else inputs
        is_dense = not self.is_stack and ".experts." not in name
        self.outputs = Moments(outputs) if is_dense and outputs <= widest else None

    def input_noise(self, expert: int) -> torch.Tensor:
        weight = self.inputs[expert].weight if expert in self.inputs else 0
        return self.noise_squares[expert] / (weight or 1)

    def add_inputs(self, expert: int, rows: torch.Tensor) -> None:
        self.tokens[expert] += len(rows)
        self.input_squares[expert] += rows.square().sum(0)
        self.input_amax[expert] = torch.maximum(self.input_amax[expert], rows.abs().max())

    def add_gradients(self, expert: int, rows: torch.Tensor) -> None:
        weights = capped(rows, GRADIENT_CAP)
        self.gradient_squares[expert] += weights @ rows.square()
        if self.outputs is not None:
            self.outputs.add(rows, weights)


def merge(layers: dict[str, Layer], others: Mapping[str, Layer]) -> None:
    """Adds the sums of another process."""
    merged = set()
    for name, other in others.items():
        if (layer := layers.setdefault(name, other)) is other:
            continue
        layer.tokens = [sum(pair) for pair in zip(layer.tokens, other.tokens, strict=True)]
        layer.input_squares += other.input_squares
        layer.noise_squares += other.noise_squares
        layer.input_amax = torch.maximum(layer.input_amax, other.input_amax)
        layer.gradient_squares += other.gradient_squares
        if layer.outputs is not None and other.outputs is not None:
            layer.outputs.merge(other.outputs)
        for expert, theirs in other.inputs.items():
            ours = layer.inputs.setdefault(expert, theirs)
            if ours is not theirs and (ours, theirs) not in merged:
                merged.add((ours, theirs))
                ours.merge(theirs)


def most_bytes(layers: Mapping[str, Layer], has_gradients: bool) -> int:
    """The most that these layers take in a file, whichever of their matrices see tokens."""
    shared = {each for layer in layers.values() for each in layer.inputs.values()}
    total = sum(factor_bytes(each.size) + 4 * _HEADER_BYTES for each in shared)
    for layer in layers.values():
        (matrices, outputs), inputs = layer.row_means.shape, layer.input_squares.shape[1]
        # A stack's matrix may be stored as two, each with the vectors.
        total += matrices * (16 * inputs + 4 * outputs + 16 * _HEADER_BYTES)
        total += (matrices - len(layer.inputs)) * (factor_bytes(inputs) + 4 * _HEADER_BYTES)
        if has_gradients and layer.outputs is not None:
            total += factor_bytes(outputs)
    return total
