"""A linear layer whose three matrix products see operands in a narrow format."""

from typing import Any

import torch
from torch import Tensor, nn

from .._blocks import fake_quantize
from .._hadamard import Hadamard
from ._packed import PackedWeight

RECIPES = "nvfp4", "mxfp8"


def rounded(x: Tensor, recipe: str, operand: str, orientation: str = "rows") -> Tensor:
    """A matrix as Transformer Engine's recipe has it in a product. By columns, it is transposed."""
    if recipe == "mxfp8":
        return fake_quantize(x, "mxfp8_e4m3", scale_rule="rceil", orientation=orientation)
    rotation = None
    if orientation == "columns" and operand != "weight":
        rotation = Hadamard.TRANSFORMER_ENGINE
        # A rotation takes whole runs of 16. Both sides get the same zeros, which add nothing.
        if x.shape[0] % 16:
            x = nn.functional.pad(x, (0, 0, 0, -x.shape[0] % 16))
    return fake_quantize(
        x,
        "nvfp4_transformer_engine",
        rounding="sr" if operand == "gradient" else "rne",
        square_blocks=operand == "weight",
        rotation=rotation,
        orientation=orientation,
    )


class Product(torch.autograd.Function):
    """`x @ weight.T`. In each product, an operand's blocks run along the axis that is summed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, recipe: str) -> Tensor:
        ctx.recipe = recipe
        ctx.save_for_backward(x, weight)
        return rounded(x, recipe, "activation") @ rounded(weight, recipe, "weight").T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (x, weight), recipe = ctx.saved_tensors, ctx.recipe
        of_x = of_weight = None
        if ctx.needs_input_grad[0]:
            by_columns = rounded(weight, recipe, "weight", "columns")
            of_x = rounded(gradient, recipe, "gradient") @ by_columns.T
        if ctx.needs_input_grad[1]:
            by_columns = rounded(x, recipe, "activation", "columns")
            of_weight = rounded(gradient, recipe, "gradient", "columns") @ by_columns.T
        return of_x, of_weight, None


class TrainingLinear(nn.Linear):
    """An `nn.Linear` that trains as Transformer Engine's does, on any device.

    The operands are rounded by `fake_quantize` and multiplied in their own type, so it shows what a
    recipe does to a model, and is no faster than `nn.Linear`.

    Args:
        recipe: "nvfp4" or "mxfp8".
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: str = "nvfp4",
    ) -> None:
        if recipe not in RECIPES:
            raise ValueError(f"{recipe!r}: unknown recipe; expected one of {', '.join(RECIPES)}")
        super().__init__(in_features, out_features, bias, device, dtype)
        self.recipe = recipe

    @classmethod
    def from_linear(cls, linear: nn.Linear, recipe: str = "nvfp4") -> "TrainingLinear":
        """A layer with the very parameters of `linear`."""
        layer = cls(linear.in_features, linear.out_features, device="meta", recipe=recipe)
        layer.weight, layer.bias = linear.weight, linear.bias
        layer.train(linear.training)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(self.weight, PackedWeight):
            return super().forward(input)
        x = input.reshape(-1, input.shape[-1])
        weight: Tensor = self.weight
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            dtype = torch.get_autocast_dtype(x.device.type)
            x, weight = x.to(dtype), weight.to(dtype)
        y: Tensor = Product.apply(x, weight, self.recipe)
        y = y if self.bias is None else y + self.bias.to(y.dtype)
        return y.reshape(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.recipe}"
