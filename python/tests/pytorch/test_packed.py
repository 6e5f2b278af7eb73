"""Models that stay packed agree with those that transformers loads from `mxcast dequantize`."""

import copy
import io

import mxcast
import pytest
import torch
import transformers
from models import (
    IDS,
    TOLERANCE,
    converted,
    decoded,
    logits,
    packed_names,
    plain_model,
    plain_weights,
)
from mxcast.torch import PackedWeight, TrainingLinear, load_model, quantize_
from support import DEVICE, assert_same, distance, values
from torch.utils import _pytree


@pytest.fixture
def never_decoded(monkeypatch):
    """Call it, and a weight that is decoded whole from then on is a failure."""
    return lambda: monkeypatch.setattr(PackedWeight, "dequantize", lambda x: pytest.fail(str(x)))


@pytest.mark.filterwarnings("ignore:.*(transformers|vLLM|SGLang|are kept)")
@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [
        *(("llama", scheme) for scheme in ("nvfp4", "mxfp6_e2m3", "fp8_row")),
        *(("qwen3_moe", scheme) for scheme in ("nvfp4", "mxfp8_e4m3")),
        ("llama4_text", "nvfp4"),
        ("gpt_oss", "mxfp4"),
    ],
)
def test_a_model_runs_packed_and_is_saved(tmp_path, model_type, scheme, never_decoded):
    plain, expected = converted(tmp_path, model_type, scheme)
    model = load_model(tmp_path / "packed", device=DEVICE)
    assert_same(plain_weights(model), dict(expected.state_dict()))
    assert_same(
        logits(load_model(tmp_path / "packed", device=DEVICE, packed=False)), logits(expected)
    )
    changed = {n for n, x in plain.named_parameters() if not x.equal(expected.get_parameter(n))}
    assert packed_names(model) == changed

    never_decoded()
    assert distance(logits(model), logits(expected)) < TOLERANCE
    assert distance(logits(plain), logits(expected)) > distance(logits(model), logits(expected))
    assert model.generate(IDS, max_new_tokens=3, min_new_tokens=3).shape == (2, 12)
    with torch.inference_mode():
        assert distance(model(IDS).logits, logits(expected)) < TOLERANCE

    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(load_model(tmp_path / "saved", device=DEVICE)), logits(model))
    assert_same(logits(decoded(tmp_path / "saved")), logits(expected))
    assert packed_names(model.to(torch.bfloat16)) == changed
    assert distance(logits(model), logits(expected)) < 2 * TOLERANCE


@pytest.mark.filterwarnings("ignore:.*transformers")
@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
def test_each_way_to_run_experts_keeps_them_packed(tmp_path, implementation, never_decoded):
    _, expected = converted(tmp_path, "qwen3_moe", "nvfp4")
    model = load_model(tmp_path / "packed", device=DEVICE, experts_implementation=implementation)
    never_decoded()
    assert distance(logits(model), logits(expected)) < TOLERANCE


@pytest.mark.filterwarnings("ignore:.*(transformers|vLLM|SGLang|are kept)")
@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [
        ("llama", "nvfp4"),
        ("llama", "NVFP4"),
        ("qwen3_moe", "mxfp4"),
        ("qwen3_moe", "nvfp4"),
        ("llama4_text", "nvfp4"),
        ("gpt_oss", "mxfp4"),
        ("gpt_oss", "fp8_row"),
    ],
)
def test_quantize_gives_the_commands_bits_and_layers(tmp_path, model_type, scheme):
    model, expected = converted(tmp_path, model_type, scheme)
    quantize_(model, scheme)
    assert_same(plain_weights(model), dict(expected.state_dict()))
    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(decoded(tmp_path / "saved")), logits(expected))


@pytest.mark.filterwarnings("ignore:.*(transformers|vLLM|SGLang|are kept)")
@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [("gpt_oss", "mxfp4"), ("llama4_text", "nvfp4"), ("llama4_text", "fp8_row")],
)
def test_saving_what_was_loaded_keeps_every_tensor(tmp_path, model_type, scheme):
    converted(tmp_path, model_type, scheme)
    loaded = mxcast.load(tmp_path / "packed", "torch")
    mxcast.save(_pytree.tree_map(torch.clone, loaded), tmp_path / "again")
    assert_same(mxcast.load(tmp_path / "again", "torch"), loaded)
    mxcast.convert(tmp_path / "again", tmp_path / "decoded", None)
    assert_same(*(mxcast.load(tmp_path / name, "torch") for name in ("decoded", "packed.decoded")))


def test_saving_follows_the_commands_rule_and_replaces_links(tmp_path):
    model = plain_model("llama")
    quantize_(model, "nvfp4", filter=lambda _, name: name.endswith("q_proj"))
    (tmp_path / "blob").write_text("a cache's file")
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (tmp_path / name).symlink_to("blob")
    with pytest.raises(ValueError, match="q_proj.*name its engines"):
        model.save_pretrained(tmp_path)
    model.config.quantization_config.engines = ["transformers"]
    model.save_pretrained(tmp_path)
    assert (tmp_path / "blob").read_text() == "a cache's file"
    assert [each.is_symlink() for each in tmp_path.iterdir()] == [False] * 4


def test_a_packed_model_is_copied_loaded_and_compiled():
    model, other = plain_model("llama").to(DEVICE), plain_model("llama").to(DEVICE)
    for each in (model, other):
        quantize_(each, "nvfp4", filter=lambda _, name: "mlp" in name)
    assert len(packed_names(model)) == 6
    torch.save(model.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for each in (other, copy.deepcopy(model), compiled):
        assert_same(logits(each), logits(model))
    moved = model.to("meta").model.layers[0].mlp.up_proj.weight
    assert moved.is_meta and moved._arrangement.pieces[0].codes.is_meta


def test_a_packed_layer_passes_gradients_to_its_input():
    layer, x = torch.nn.Linear(70, 8, device=DEVICE), values(2, 3, 70).requires_grad_()
    quantize_(layer, "mxint8")
    assert layer.weight.nbytes == 8 * 3 * 33 and not layer.weight.requires_grad
    layer(x).backward(gradient := values(2, 3, 8, seed=1))
    torch.testing.assert_close(x.grad, gradient @ layer.weight.dequantize())
    torch.testing.assert_close(layer.bias.grad, gradient.sum((0, 1)))
    assert_same(layer.weight.sum(0), layer.weight.dequantize().sum(0))
    with pytest.raises(ValueError, match="nothing to quantize"):
        quantize_(layer, "mxfp4")


def test_a_trained_layer_is_packed_moved_and_saved(tmp_path):
    layer, x = TrainingLinear(64, 8, device=DEVICE), values(3, 64).requires_grad_()
    quantize_(layer, "mxfp4")
    y = layer(x)
    assert distance(layer.to(DEVICE).to(torch.bfloat16)(x.bfloat16()), y) < TOLERANCE
    mxcast.save(layer.cpu().state_dict(), tmp_path / "layer")
    loaded = mxcast.load(tmp_path / "layer", "torch")["weight"]
    assert_same(loaded.dequantize(), layer.weight.dequantize())
    with pytest.raises(ValueError, match="the model is packed"):
        mxcast.calibrate.calibrate(layer, [x], tmp_path / "statistics")


def test_options_are_honoured_or_refused(tmp_path):
    converted(tmp_path, "llama", "nvfp4")
    folder, config = tmp_path / "packed", transformers.GenerationConfig(max_new_tokens=7)
    model = load_model(folder, dtype="bfloat16", generation_config=config)
    assert (model.dtype, model.generation_config.max_new_tokens) == (torch.bfloat16, 7)
    with pytest.raises(TypeError, match="a device or a device_map"):
        load_model(folder, device="cpu", device_map="auto")


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        load_model(tmp_path / "missing")
    plain_model("llama").save_pretrained(tmp_path)
    with pytest.raises(NotADirectoryError, match="neither a model's folder nor an id"):
        load_model(tmp_path / "model.safetensors")
    tensors = mxcast.load(tmp_path, "torch")
    del tensors["model.norm.weight"]
    mxcast.save(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="model.norm.weight"):
        load_model(tmp_path)
