"""`evaluate` rounds the activations that a checkpoint declares."""

import mxcast
import pytest
import torch
from models import IDS, decoded, plain_model
from mxcast.calibrate import calibrate
from mxcast.evaluate import _measure, evaluate
from mxcast.torch import load_model

pytestmark = pytest.mark.filterwarnings("ignore:.*(transformers|vLLM|SGLang|are kept)")


def by_hand(folder, scheme, options):
    """The decoded model, with a hook on each linear layer, and one in each expert's activation."""
    model, stored = decoded(folder).cpu(), mxcast.load(folder, "torch")

    def rounded(x, layer):
        scale = stored.get(f"{layer}.input_global_scale")
        return mxcast.fake_quantize(x, scheme, global_scale=scale and scale.item(), **options)

    def experts(name, stack):
        def forward(x, chosen, shares):
            y = torch.zeros_like(x)
            for expert, (first, second) in enumerate(
                zip(stack.gate_up_proj, stack.down_proj, strict=True)
            ):
                gate, up = (rounded(x, f"{name}.0.gate_proj") @ first.T).chunk(2, -1)
                share = (shares * (chosen == expert)).sum(1, keepdim=True)
                y += share * (rounded(stack.act_fn(gate) * up, f"{name}.0.down_proj") @ second.T)
            return y

        return forward

    for name, layer in model.model.named_modules(prefix="model"):
        if name.endswith("_proj"):
            layer.register_forward_pre_hook(lambda _, x, name=name: rounded(x[0], name))
        elif name.endswith("experts"):
            layer.forward = experts(name, layer)
    return model


@pytest.mark.parametrize("is_stacked", [False, True])
@pytest.mark.parametrize(
    ("scheme", "activations", "rounded", "options"),
    [
        ("nvfp4", "static", "nvfp4_compressed_tensors", {}),
        ("mxfp4", "dynamic", "mxfp4", {"scale_rule": "even"}),
        ("fp8_row", "auto", "fp8_row", {}),
    ],
)
def test_declared_activations_are_applied(
    tmp_path, is_stacked, scheme, activations, rounded, options
):
    ids = IDS.cpu()
    (plain := plain_model("qwen3_moe")).save_pretrained(
        tmp_path / "plain", save_original_format=not is_stacked
    )
    if is_stacked:
        plain._weight_conversions = []
    calibrate(plain, [ids], tmp_path / "statistics")
    found = {}
    for each in (activations, "none"):
        flags = {"calibration": tmp_path / "statistics", "activations": each}
        mxcast.convert(tmp_path / "plain", tmp_path / each, scheme, **flags)
        with torch.no_grad():
            torch.save(
                (ids, plain(ids).logits[:, :-1].flatten(0, 1).log_softmax(1)), tmp_path / "0.pt"
            )
        found[each] = _measure(str(tmp_path / each), "cpu", torch.float32, [tmp_path / "0.pt"])
    expected = evaluate(plain, by_hand(tmp_path / activations, rounded, options), [ids])
    assert (found[activations].rounded_inputs, found["none"].rounded_inputs) == (12, 0)
    assert found[activations].kl_divergence == pytest.approx(expected.kl_divergence, rel=0.02)
    assert found[activations].kl_divergence > 1.2 * found["none"].kl_divergence
    packed = evaluate(plain, load_model(tmp_path / activations), [ids])
    assert packed.kl_divergence == pytest.approx(expected.kl_divergence, rel=0.3)
