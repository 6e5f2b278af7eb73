"""Training uses the very weights that are then packed."""

import copy

import mxcast
import pytest
import torch
from models import IDS, decoded, files_of, logits, packed_names, plain_model
from mxcast.torch import prepare_qat_, quantize_
from support import DEVICE, assert_same, values

pytestmark = pytest.mark.filterwarnings("ignore:.*(transformers|vLLM|SGLang|are kept)")


def train(model, steps=3):
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), 3e-3), []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := model(IDS, labels=IDS).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    model.eval()
    return losses


@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [
        *(("llama", scheme) for scheme in ("nvfp4", "mxfp4", "fp8_row")),
        *(("qwen3_moe", scheme) for scheme in ("nvfp4", "fp8_tensor")),
        *(("llama4_text", scheme) for scheme in ("nvfp4", "fp8_tensor")),
        ("gpt_oss", "mxfp4"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_exported_model_is_the_trained_one(tmp_path, model_type, scheme, dtype):
    model = plain_model(model_type).to(DEVICE, dtype)
    names, before = list(model.state_dict()), copy.deepcopy(model)
    prepare_qat_(model, scheme)
    model.gradient_checkpointing_enable()
    losses = train(model)
    assert losses[-1] < losses[0] and list(model.state_dict()) == names
    trained = logits(model)
    assert_same(logits(copy.deepcopy(model)), trained)

    quantize_(model, scheme)
    assert not any(
        model.get_parameter(x).equal(before.get_parameter(x)) for x in packed_names(model)
    )
    model.save_pretrained(tmp_path / "saved")
    exported = decoded(tmp_path / "saved")
    # A model in memory has its rotary frequencies in its own type.
    exported.model.rotary_emb = model.model.rotary_emb
    assert_same(logits(exported), trained)


def test_a_parent_that_reads_its_childs_weight_gets_the_rounded_one():
    attention, x = torch.nn.MultiheadAttention(64, 2, device=DEVICE), values(5, 64)
    expected = copy.deepcopy(attention)
    weight = expected.out_proj.weight.data
    weight.copy_(mxcast.fake_quantize(weight, "mxfp4", scale_rule="search"))
    prepare_qat_(attention, "mxfp4")
    assert_same(attention(x, x, x), expected(x, x, x))
    assert isinstance(attention.out_proj.weight, torch.nn.Parameter)


def test_rounded_activations_are_declared_with_their_scales(tmp_path):
    model, inputs = plain_model("llama").to(DEVICE), []
    layer = model.model.layers[1].mlp.down_proj
    layer.register_forward_pre_hook(lambda _, x: inputs.append(x[0].detach()))
    prepare_qat_(model, "nvfp4", activations=True)
    layer.register_forward_pre_hook(lambda _, x: inputs.append(x[0].detach()))
    train(model)
    logits(model)
    largest = max(each.abs().max().item() for each in inputs[:-2:2])
    assert_same(
        inputs[-1],
        mxcast.fake_quantize(inputs[-2], "nvfp4_compressed_tensors", global_amax=largest),
    )

    quantize_(model, "nvfp4")
    model.save_pretrained(tmp_path)
    _, config = files_of(tmp_path)
    assert config["config_groups"]["group_0"]["input_activations"]["dynamic"] == "local"
    scale = mxcast.load(tmp_path)["model.layers.1.mlp.down_proj.input_global_scale"]
    assert scale.tolist() == [pytest.approx(6 * 448 / largest)]


def test_what_would_export_other_weights_is_refused():
    prepare_qat_(model := plain_model("llama"), "nvfp4")
    for scheme, options in [
        ("mxfp4", {}),
        ("nvfp4", {"scale_rule": "amax"}),
        ("nvfp4", {"filter": lambda _, x: "mlp" in x}),
    ]:
        with pytest.raises(ValueError, match="not the weights that were trained"):
            quantize_(model, scheme, **options)
    with pytest.raises(ValueError, match="not the weights that were trained"):
        quantize_(model.model.layers[0].mlp.up_proj, "nvfp4")
    with pytest.raises(ValueError, match="already prepared"):
        prepare_qat_(model, "nvfp4")
    with pytest.raises(ValueError, match="inputs of the stack"):
        prepare_qat_(plain_model("qwen3_moe"), "nvfp4", activations=True)
    prepare_qat_(model := plain_model("llama"), "nvfp4", activations=True)
    with pytest.raises(ValueError, match="has had no input"):
        quantize_(model, "nvfp4")
    assert not packed_names(model)
