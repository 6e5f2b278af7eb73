"""`from_pretrained` and `save_pretrained` with an `MxcastConfig`, against the command's folders."""

import copy
import hashlib
import json
import shutil
import subprocess
import sys

import accelerate
import huggingface_hub
import mxcast
import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from models import (
    IDS,
    TEXT,
    TOLERANCE,
    converted,
    decoded,
    files_of,
    logits,
    packed_names,
    plain_model,
    plain_weights,
)
from mxcast.calibrate import calibrate
from mxcast.torch import MxcastConfig, PackedWeight, load_model, quantize_
from packaging.version import Version
from safetensors.torch import load_file, save_file
from support import DEVICE, assert_same, distance

pytestmark = pytest.mark.filterwarnings("ignore:.*(transformers|vLLM|SGLang|are kept|offloaded)")
Auto, COMMIT = transformers.AutoModelForCausalLM, "c" * 40


def load(folder, *scheme, auto=Auto, **options):
    return auto.from_pretrained(folder, quantization_config=MxcastConfig(*scheme), **options)


def calibrated(folder, model_type):
    (plain := plain_model(model_type)).save_pretrained(folder / "plain")
    calibrate(plain, [IDS.cpu()], folder / "statistics")
    return plain, folder / "statistics"


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [
        ("llama", "nvfp4"),
        ("llama", "fp8_row"),
        ("qwen3_moe", "nvfp4"),
        ("llama4_text", "nvfp4"),
        ("gpt_oss", "mxfp4"),
    ],
)
def test_each_way_to_pack_saves_the_commands_folder(tmp_path, model_type, scheme, is_calibrated):
    plain, statistics = calibrated(tmp_path, model_type)
    options = {"calibration": statistics} if is_calibrated else {}
    mxcast.convert(tmp_path / "plain", tmp_path / "command", scheme, **options)
    quantize_(plain, scheme, **options)
    config = MxcastConfig(scheme, **options)
    streamed = Auto.from_pretrained(tmp_path / "plain", quantization_config=config)
    assert config.to_dict()["scheme"] == scheme
    for index, model in enumerate([plain, streamed, load(tmp_path / "command")]):
        assert model.is_quantized and packed_names(model) == packed_names(plain) != set()
        assert not any(model.get_parameter(name).requires_grad for name in packed_names(model))
        for size in ["1GB", "20KB"]:
            model.save_pretrained(saved := tmp_path / f"{index}-{size}", max_shard_size=size)
            assert files_of(saved) == files_of(tmp_path / "command")
        assert len(list(saved.glob("*.safetensors"))) > 2
        assert_same(plain_weights(load(saved)), plain_weights(plain))


def test_the_options_of_from_pretrained_are_honoured(tmp_path):
    plain, expected = converted(tmp_path, "llama", "nvfp4")
    weights, other = dict(expected.state_dict()), plain_model("llama")
    other.save_pretrained(tmp_path)
    assert_same(plain_weights(load_model(tmp_path, subfolder="packed")), weights)
    assert load_model(tmp_path / "packed", use_cache=False).config.use_cache is False

    plain.save_pretrained(tmp_path, variant="b")
    assert_same(plain_weights(load(tmp_path, "nvfp4", variant="b")), weights)
    torch.save(plain.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same(plain_weights(load(tmp_path, "nvfp4", use_safetensors=False)), weights)
    given = {"config": plain.config, "state_dict": plain.state_dict()}
    assert_same(plain_weights(load(None, "nvfp4", auto=type(plain), **given)), weights)
    # The bits are those of the stored values, whatever type the model is to run in.
    narrow = load(tmp_path / "plain", "nvfp4", dtype=torch.float16)
    name = "model.layers.1.mlp.up_proj.weight"
    assert_same(narrow.get_parameter(name).float().dequantize(), weights[name])

    with pytest.raises(RuntimeError, match="mismatch"):
        load(tmp_path / "packed", intermediate_size=32)
    try:
        resized = load(tmp_path / "packed", intermediate_size=32, ignore_mismatched_sizes=True)
        assert len(packed_names(resized)) == 8 and logits(resized.to(DEVICE)).isfinite().all()
    except RuntimeError as refusal:
        # Older versions of transformers make no new weights for a quantized model.
        assert "size mismatch" in str(refusal) and Version(transformers.__version__) < Version(
            "5.27"
        )
    with pytest.raises(ValueError, match="already in nvfp4_compressed_tensors"):
        load(tmp_path / "packed", "mxfp4")
    for wrong in [{"scheme": "fp5"}, {"calibration": "file"}, {"engines": ["ollama"]}]:
        with pytest.raises(ValueError, match="unknown|needs a scheme"):
            MxcastConfig(**wrong)


def test_it_is_a_quantized_model_to_transformers(tmp_path):
    plain, expected = converted(tmp_path, "qwen3_moe", "nvfp4")
    model = load(tmp_path / "packed", device_map=DEVICE)
    held = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    assert (
        model.get_memory_footprint() == pytest.approx(held)
        and held < 0.5 * plain.get_memory_footprint()
    )
    assert_same(logits(copy.deepcopy(model)), logits(model))
    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(model.dequantize()), logits(expected))
    assert not (packed_names(model) or model.is_quantized)
    model.save_pretrained(tmp_path / "dequantized")
    assert files_of(tmp_path / "dequantized") == files_of(tmp_path / "packed.decoded")


def test_generating_with_a_static_cache_compiles_whole(tmp_path):
    converted(tmp_path, "llama", "nvfp4")
    model, graphs = load(tmp_path / "packed", device_map=DEVICE), []
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "cache_implementation": "static"}
    expected = model.generate(IDS, disable_compile=True, **options)

    def backend(graph, inputs, **_):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    config = transformers.CompileConfig(fullgraph=True, backend=backend, mode=None)
    config._compile_all_devices = True
    model.generation_config.compile_config = config
    assert_same(model.generate(IDS, **options), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("source", ["plain", "packed"])
def test_a_device_map_counts_packed_bytes_and_offloads_them(tmp_path, model_type, source):
    plain, _ = converted(tmp_path, model_type, "nvfp4")
    whole = load(tmp_path / "packed")
    expected, size = logits(whole.to(DEVICE)), whole.get_memory_footprint()
    options = {"device_map": "auto", "offload_folder": tmp_path / "disk"}
    roomy = load(tmp_path / source, "nvfp4", max_memory={"cpu": int(1.6 * size)}, **options)
    assert 1.6 * size < plain.get_memory_footprint() and not any(
        x.is_meta for x in roomy.parameters()
    )

    model = load(tmp_path / source, "nvfp4", max_memory={"cpu": int(0.9 * size)}, **options)
    for _ in range(2):
        assert distance(logits(model), expected) < 1e-5
        assert any(isinstance(x, PackedWeight) and x.is_meta for x in model.parameters())
    model.save_pretrained(tmp_path / "saved")
    assert files_of(tmp_path / "saved") == files_of(tmp_path / "packed")


def test_accelerate_offloads_a_loaded_model(tmp_path):
    converted(tmp_path, "llama", "nvfp4")
    expected = logits(load_model(tmp_path / "packed", device=DEVICE))
    in_memory = accelerate.cpu_offload(load_model(tmp_path / "packed"), DEVICE)
    on_disk = accelerate.disk_offload(load_model(tmp_path / "packed"), tmp_path / "disk", DEVICE)
    for _ in range(2):
        assert_same(logits(in_memory), expected)
        assert distance(logits(on_disk), expected) < TOLERANCE


def static(folder):
    """A W4A4 folder, with the scales for the cache that llmcompressor would add."""
    _, statistics = calibrated(folder, "llama")
    mxcast.convert(
        folder / "plain", folder / "static", "nvfp4", calibration=statistics, activations="static"
    )
    tensors = load_file(path := folder / "static/model.safetensors")
    for layer, name in [(0, "k"), (0, "v"), (1, "k"), (1, "v")]:
        tensors[f"model.layers.{layer}.self_attn.{name}_scale"] = torch.rand(1)
    save_file(tensors, path, {"format": "pt"})
    config = json.loads((path := folder / "static/config.json").read_text())
    config["quantization_config"]["kv_cache_scheme"] = {
        "type": "float",
        "num_bits": 8,
        "strategy": "tensor",
    }
    path.write_text(json.dumps(config))
    return folder / "static"


def test_scales_of_activations_and_the_cache_survive(tmp_path):
    source = static(tmp_path)
    for name in ["once", "twice"]:
        model, report = load_model(source, output_loading_info=True)
        model.save_pretrained(source := tmp_path / name)
        assert not report["unexpected_keys"] and files_of(source) == files_of(tmp_path / "static")
    assert_same(decoded(source).state_dict(), decoded(tmp_path / "static").state_dict())

    load(source, auto=transformers.AutoModel).save_pretrained(tmp_path / "base")
    assert {f"model.{name}" for name in files_of(tmp_path / "base")[0]} == set(files_of(source)[0])
    classifier = load(tmp_path / "base", auto=transformers.AutoModelForSequenceClassification)
    classifier.save_pretrained(tmp_path / "classifier")
    stored, config = files_of(tmp_path / "classifier")
    assert set(stored) == {"score.weight", *files_of(source)[0]} and "score" in config["ignore"]


def test_another_tools_scales_survive_in_a_folder_that_engines_refuse(tmp_path):
    (plain := plain_model("llama")).save_pretrained(source := tmp_path / "modelopt")
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        scale = tensors[name].abs().max() / 448
        tensors[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
        tensors |= {f"{name}_scale": scale, name.replace("weight", "input_scale"): torch.rand(())}
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    plain.config.quantization_config = declared = {"quant_method": "modelopt", "quant_algo": "FP8"}
    plain.config.save_pretrained(source)
    expected = plain_weights(load(source))
    for name in ["once", "twice"]:
        with pytest.warns(match="only mxcast will load"):
            load(source).save_pretrained(source := tmp_path / name)
        found = load_file(source / "model.safetensors")
        assert all(found[name].equal(tensors[name]) for name in tensors if "input" in name)
        assert files_of(source)[1]["earlier_quantization_config"] == declared
        assert_same(plain_weights(load(source)), expected)
    with pytest.raises((ValueError, ImportError), match="only mxcast|compressed.tensors"):
        Auto.from_pretrained(source)


def test_an_encoder_is_saved_for_plain_loading(tmp_path):
    sizes = {key: TEXT[key] for key in TEXT if key not in ("head_dim", "num_key_value_heads")}
    quantize_(model := transformers.BertModel(transformers.BertConfig(**sizes)).eval(), "nvfp4")
    model.save_pretrained(tmp_path / "bert")
    mxcast.convert(tmp_path / "bert", tmp_path / "decoded", None)
    found = transformers.AutoModel.from_pretrained(tmp_path / "decoded")
    assert_same(dict(found.state_dict()), plain_weights(model))
    assert files_of(tmp_path / "bert")[1]["format"] == "nvfp4-pack-quantized"


REMOTE_CODE = """
import torch, transformers

class Config(transformers.PreTrainedConfig):
    model_type = "remote"

class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        layer = torch.nn.ModuleDict({"up_proj": torch.nn.Linear(64, 64)})
        self.layers = torch.nn.ModuleList([layer])
        self.post_init()
"""


@pytest.mark.filterwarnings("ignore:mxcast has not been tried")
def test_remote_code_is_loaded_and_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(
        transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "code")
    )
    (folder := tmp_path / "plain").mkdir()
    (folder / "remote.py").write_text(REMOTE_CODE)
    classes = {"AutoConfig": "remote.Config", "AutoModel": "remote.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "remote", "auto_map": classes}))
    tensors = {
        "layers.0.up_proj.weight": torch.randn(64, 64),
        "layers.0.up_proj.bias": torch.randn(64),
    }
    save_file(tensors, folder / "model.safetensors")
    model = load(folder, "mxfp4", auto=transformers.AutoModel, trust_remote_code=True)
    model.save_pretrained(tmp_path / "saved")
    again = load_model(tmp_path / "saved", trust_remote_code=True)
    assert packed_names(again) == {"layers.0.up_proj.weight"}
    assert_same(plain_weights(again), plain_weights(model))


def test_a_model_from_the_hub_is_fit_to_publish(tmp_path, monkeypatch):
    _, statistics = calibrated(tmp_path, "llama")
    shutil.copytree(tmp_path / "plain", tmp_path / f"models--owner--base/snapshots/{COMMIT}")
    plain_model("llama").save_pretrained(tmp_path / f"models--owner--base/snapshots/{'d' * 40}")
    (references := tmp_path / "models--owner--base/refs").mkdir()
    (references / "v1").write_text(COMMIT), (references / "main").write_text("d" * 40)
    config = MxcastConfig("nvfp4", calibration=statistics)
    model = load_model(
        "owner/base@v1", quantization_config=config, cache_dir=tmp_path, local_files_only=True
    )
    model.save_pretrained(tmp_path / "saved")
    assert files_of(tmp_path / "saved")[1]["mxcast"] == {
        "version": mxcast.__version__,
        "source": "owner/base",
        "revision": COMMIT,
        "options": {"activations": "auto", "scale_rules": {"nvfp4_compressed_tensors": "search"}},
        "calibration": {
            "kind": "mxcast",
            "sha256": hashlib.sha256(statistics.read_bytes()).hexdigest(),
        },
    }
    assert not any(bytes(tmp_path) in path.read_bytes() for path in (tmp_path / "saved").iterdir())

    def create_commit(*_, operations, **options):
        (tmp_path / "pushed").mkdir()
        for each in operations:
            shutil.copy(each.path_or_fileobj, tmp_path / "pushed" / each.path_in_repo)
        assert (options["repo_id"], options["commit_message"]) == ("me/packed", "Pack it")

    created = huggingface_hub.RepoUrl("https://huggingface.co/me/packed")
    monkeypatch.setattr(huggingface_hub.HfApi, "create_repo", lambda *_, **__: created)
    monkeypatch.setattr(huggingface_hub.HfApi, "create_commit", create_commit)
    for name, stand_in in {
        "create_repo": lambda *_, **__: created,
        "create_commit": create_commit,
    }.items():
        monkeypatch.setattr(transformers.utils.hub, name, stand_in, raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(ModelCard, "load", lambda *_, **__: ModelCard("---\nlicense: mit\n---\nText"))
        model.push_to_hub("me/packed", commit_message="Pack it", max_shard_size="20KB")
    assert files_of(tmp_path / "pushed") == files_of(tmp_path / "saved")
    for name, others in [("saved", {}), ("pushed", {"license": "mit"})]:
        card = ModelCard.load(tmp_path / name / "README.md").data.to_dict()
        assert card == {"base_model": "owner/base", "base_model_relation": "quantized", **others}


def test_importing_leaves_transformers_alone():
    script = "import mxcast.torch, sys; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_arguments_of_save_pretrained_are_honoured_or_refused(tmp_path):
    model = load_model(static(tmp_path))
    state = model.state_dict() | {"model.norm.weight": torch.zeros(64)}
    model.save_pretrained(tmp_path / "given", state_dict=state)
    assert_same(load_model(tmp_path / "given").state_dict(), type(model.state_dict())(state))
    before = files_of(tmp_path / "plain")
    with pytest.raises(FileExistsError, match="in place of the shards"):
        model.save_pretrained(tmp_path / "plain", max_shard_size="20KB")
    with pytest.raises(ValueError, match="original format"):
        model.save_pretrained(tmp_path / "plain", save_original_format=False)
    assert files_of(tmp_path / "plain") == before

    model.model.save_pretrained(tmp_path / "base")
    assert {f"model.{x}" for x in files_of(tmp_path / "base")[0]} == set(
        files_of(tmp_path / "static")[0]
    )
    del model.model.layers[1]
    model.save_pretrained(tmp_path / "shorter")
    assert not any(".1." in name for name in files_of(tmp_path / "shorter")[0])


@pytest.mark.parametrize("part", ["model", "model.layers.1"])
def test_a_model_is_saved_when_a_part_of_it_was_packed(tmp_path, part):
    quantize_((model := plain_model("llama")).get_submodule(part), "nvfp4")
    model.save_pretrained(tmp_path / "saved")
    assert_same(dict(decoded(tmp_path / "saved").state_dict()), plain_weights(model))


def test_a_packed_models_config_serves_another(tmp_path):
    _, expected = converted(tmp_path, "llama", "nvfp4")
    config = load(tmp_path / "plain", "nvfp4").config
    again = Auto.from_pretrained(tmp_path / "plain", config=config)
    assert_same(plain_weights(again), dict(expected.state_dict()))
    Auto.from_config(config).save_pretrained(tmp_path / "fresh")
    assert files_of(tmp_path / "fresh")[1] is None and config.quantization_config.declared


def test_a_head_that_is_packed_by_itself_is_no_longer_tied(tmp_path):
    quantize_(model := plain_model("llama"), "nvfp4", filter=lambda *_: True)
    model.tie_weights()
    model.save_pretrained(tmp_path)
    assert len(packed_names(model)) == 15 and packed_names(load_model(tmp_path)) == packed_names(
        model
    )
