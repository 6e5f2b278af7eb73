"""`TrainingLinear`. benches/peers/train.py trains a whole model with it."""

import mxcast
import pytest
import torch
from mxcast.torch import TrainingLinear
from support import DEVICE, distance, values

RECIPES = ["nvfp4", "mxfp8"]


def products(layer, x, gradient):
    y = layer(x)
    return y, *torch.autograd.grad(y, (x, layer.weight, layer.bias), gradient)


def case(recipe, rows=64):
    plain = torch.nn.Linear(96, 32, device=DEVICE)
    x, gradient = values(2, rows // 2, 96).requires_grad_(), values(2, rows // 2, 32, seed=1)
    return plain, TrainingLinear.from_linear(plain, recipe), x, gradient


def test_mxfp8_rounds_each_operand_along_the_sum():
    _, layer, x, gradient = case("mxfp8")

    def product(left, right):
        sides = (
            mxcast.quantize(each.detach(), "mxfp8", scale_rule="rceil") for each in (left, right)
        )
        return torch.nn.functional.linear(*map(mxcast.dequantize, sides))

    rows, of_rows = x.flatten(0, 1), gradient.flatten(0, 1)
    expected = [
        product(x, layer.weight) + layer.bias,
        product(gradient, layer.weight.T),
        product(of_rows.T, rows.T),
        of_rows.sum(0),
    ]
    torch.testing.assert_close(list(products(layer, x, gradient)), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("rows", [64, 10])
def test_nvfp4s_gradients_average_to_those_of_its_rounded_operands(rows):
    """Only gradients round stochastically, and the weight is the same in both directions."""
    _, layer, x, gradient = case("nvfp4", rows)
    scheme, rotation = "nvfp4_transformer_engine", mxcast.Hadamard.TRANSFORMER_ENGINE
    with torch.no_grad():
        weight = mxcast.quantize(layer.weight, scheme, square_blocks=True).dequantize()
        columns = torch.nn.functional.pad(x.flatten(0, 1).T, (0, -rows % 16))
        columns = mxcast.quantize(columns, scheme, rotation=rotation).dequantize()[:, :rows]
        y = mxcast.quantize(x, scheme).dequantize() @ weight.T + layer.bias
    runs = [products(layer, x, gradient) for _ in range(200)]
    torch.testing.assert_close(runs[0][0], y, rtol=1e-4, atol=1e-4)
    for place, expected in [(1, gradient @ weight), (2, gradient.flatten(0, 1).T @ columns.T)]:
        mean = torch.stack([run[place] for run in runs]).mean(0)
        # Padding keeps some noise of x, which the expected value has cut off.
        assert (
            distance(mean, expected)
            < (0.03 if rows == 64 else 0.06)
            < distance(runs[0][place], expected)
        )


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_compiles_and_follows_autocast(recipe):
    plain, layer, x, gradient = case(recipe)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    runs = []
    for each in (layer, compiled):
        torch.manual_seed(1)
        runs.append(products(each, x, gradient))
    torch.testing.assert_close(*runs)
    with torch.autocast(DEVICE, torch.bfloat16):
        found = products(layer, x, gradient.bfloat16())
    assert [each.dtype for each in found] == [torch.bfloat16, *[torch.float32] * 3]
    assert max(map(distance, found, products(plain, x, gradient))) < 0.25


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_learns_a_linear_map(recipe):
    target, layer, _, _ = case(recipe)
    layer = TrainingLinear(96, 32, device=DEVICE, recipe=recipe)
    optimizer = torch.optim.Adam(layer.parameters(), 3e-3)
    for _ in range(200):
        x = torch.randn(64, 96, device=DEVICE)
        (layer(x) - target(x).detach()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert distance(layer.weight, target.weight) < 0.15


def test_an_unknown_recipe_is_refused():
    with pytest.raises(ValueError, match="expected one of nvfp4, mxfp8"):
        TrainingLinear(32, 32, recipe="fp4")
