"""Packed layers decode their weights for many rows, on a card where that is faster."""

import mxcast
import mxcast.torch
import pytest
import torch
from mxcast._pytorch import products
from support import DEVICE, assert_same, distance, values


@pytest.fixture(autouse=True)
def a_card_that_decodes_early(monkeypatch):
    monkeypatch.setattr(products, "least_rows_to_decode", lambda device: (8, 4))
    yield
    mxcast.torch.use_defined_bits(False)


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down_proj = torch.nn.Parameter(values(2, 16, 64, dtype=torch.bfloat16))

    def forward(self, x):
        ends = torch.arange(1, 3, device=DEVICE, dtype=torch.int32) * (len(x) // 2)
        return torch._grouped_mm(x, self.down_proj.mT, ends)


@pytest.mark.parametrize("is_compiled", [False, True])
@torch.no_grad()
def test_a_layer_decodes_for_a_prompt_unless_it_is_told_not_to(is_compiled):
    layer = torch.nn.Linear(64, 32, dtype=torch.bfloat16, device=DEVICE)
    mxcast.torch.quantize_(layer, "nvfp4")
    (q,), x = layer.weight._arrangement.pieces, values(2, 4, 64, dtype=torch.bfloat16)
    defined = mxcast.matmul(x, q, bias=layer.bias)
    decoded = torch.nn.functional.linear(x, layer.weight.dequantize(), layer.bias)
    exact = torch.nn.functional.linear(x.float(), q.dequantize("float32"), layer.bias.float())
    assert distance(decoded, exact) < distance(defined, exact)

    run = torch.compile(layer, backend="aot_eager", fullgraph=True) if is_compiled else layer
    assert_same((run(x), run(x[0])), (decoded, defined[0]))
    mxcast.torch.use_defined_bits()
    assert_same(run(x), defined)


@torch.no_grad()
def test_experts_do_so_too():
    model = torch.nn.ModuleDict({"experts": Experts()})
    mxcast.torch.quantize_(model, "fp8_row")
    weight, x = model.experts.down_proj, values(8, 64, dtype=torch.bfloat16)
    (q,), ends = weight._arrangement.pieces, torch.tensor([4, 8], device=DEVICE).int()
    assert_same(model.experts(x), torch._grouped_mm(x, weight.dequantize().mT, ends))
    assert_same(model.experts(x[:4]), mxcast.matmul(x[:4], q, group_ends=ends // 2))
    mxcast.torch.use_defined_bits()
    assert_same(model.experts(x), mxcast.matmul(x, q, group_ends=ends))
