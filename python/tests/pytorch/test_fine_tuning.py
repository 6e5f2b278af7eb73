"""QLoRA with PEFT and the Trainer, and sentence-transformers."""

import peft
import pytest
import sentence_transformers
import tokenizers
import torch
import transformers
from models import (
    IDS,
    TOLERANCE,
    converted,
    decoded,
    files_of,
    logits,
    packed_names,
    plain_model,
    plain_weights,
)
from mxcast.torch import MxcastConfig, load_model, quantize_
from support import DEVICE, assert_same, distance

pytestmark = pytest.mark.filterwarnings("ignore:.*(vLLM|SGLang|are kept|pin_memory)")
LORA = {"r": 8, "target_modules": ["q_proj", "down_proj"]}


def adapted(model, size, **options):
    model = peft.get_peft_model(model, peft.LoraConfig(**LORA | options))
    for name, each in model.named_parameters():
        if "lora_B" in name:
            each.data.normal_(0, size)
    return model


def trainer(model, folder, steps):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        save_steps=2,
        learning_rate=1e-2,
        lr_scheduler_type="constant",
        gradient_checkpointing=True,
        use_cpu=DEVICE == "cpu",
        bf16=True,
        report_to=[],
        disable_tqdm=True,
    )
    return transformers.Trainer(
        model, arguments, train_dataset=[{"input_ids": x, "labels": x} for x in IDS.cpu()]
    )


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_the_trainer_fits_an_adapter_and_goes_on_from_a_checkpoint(tmp_path, is_wrapped):
    converted(tmp_path, "llama", "nvfp4")

    def fresh():
        torch.manual_seed(0)
        model = peft.prepare_model_for_kbit_training(load_model(tmp_path / "packed", dtype="bf16"))
        assert len(packed_names(model)) == 14
        if is_wrapped:
            return peft.get_peft_model(model, peft.LoraConfig(**LORA))
        model.add_adapter(peft.LoraConfig(**LORA))
        return model

    before = (model := fresh()).to(DEVICE)(IDS, labels=IDS).loss
    (first := trainer(model, tmp_path / "run", 4)).train()
    assert model(IDS, labels=IDS).loss < before - 0.3
    # The Trainer resumes only a `PeftModel`, packed or not.
    if is_wrapped:
        trainer(resumed := fresh(), tmp_path / "more", 4).train(str(tmp_path / "run/checkpoint-2"))
        assert distance(logits(resumed), logits(model)) < 1e-3

    first.save_model(tmp_path / "adapter")
    assert not (tmp_path / "adapter/model.safetensors").exists()
    config = MxcastConfig()
    again = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "adapter", quantization_config=config
    )
    assert (
        len(packed_names(again)) == 14
        and distance(logits(again.to(DEVICE)), logits(model)) < TOLERANCE
    )


@pytest.mark.parametrize("safe_merge", [False, True])
def test_merging_stays_packed_and_is_saved_for_engines(tmp_path, safe_merge):
    converted(tmp_path, "llama", "nvfp4")
    base = logits(model := load_model(tmp_path / "packed", device=DEVICE))
    tuned = logits(model := adapted(model, 0.5))
    merged = model.merge_and_unload(safe_merge=safe_merge)
    assert len(packed_names(merged)) == 14
    assert distance(logits(merged), tuned) < 0.3 * distance(base, tuned)

    merged.save_pretrained(tmp_path / "merged")
    assert_same(dict(decoded(tmp_path / "merged").state_dict()), plain_weights(merged))
    old, new = (files_of(tmp_path / name)[0] for name in ("packed", "merged"))
    q, k = (f"model.layers.0.self_attn.{name}_proj.weight_global_scale" for name in "qk")
    assert new[q] == new[k] != old[k]


def test_a_merge_that_would_lose_the_adapter_is_refused(tmp_path):
    converted(tmp_path, "llama", "nvfp4")
    model = adapted(load_model(tmp_path / "packed"), 0.1, use_dora=True)
    with pytest.raises(RuntimeError, match="dequantize"):
        model.merge_and_unload()


def test_quantize_leaves_adapters_alone(tmp_path):
    plain, expected = converted(tmp_path, "llama", "nvfp4")
    quantize_(model := adapted(plain, 0.1), "nvfp4")
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    assert len(trained) == 8 and not any("lora" in name for name in packed_names(model))
    model(IDS, labels=IDS).loss.backward()
    assert all(model.get_parameter(name).grad.any() for name in trained)
    assert_same(plain_weights(model.unload()), dict(expected.state_dict()))


def test_sentence_transformers_saves_what_it_runs(tmp_path):
    plain_model("llama").model.save_pretrained(tmp_path / "plain")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "one": 5, "two": 9}, "pad"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad").save_pretrained(
        tmp_path / "plain"
    )

    def encoder(name, *config):
        options = {"quantization_config": MxcastConfig(*config)} if config else {}
        return sentence_transformers.SentenceTransformer(
            str(tmp_path / name), device=DEVICE, model_kwargs=options
        )

    quantize_(in_memory := encoder("plain"), "nvfp4")
    for index, model in enumerate([in_memory, encoder("plain", "nvfp4")]):
        model.save(str(tmp_path / str(index)), create_model_card=False)
        again = encoder(str(index), None)
        assert len(packed_names(again)) == 14
        assert (again.encode(["one", "two"]) == in_memory.encode(["one", "two"])).all()
    assert files_of(tmp_path / "0") == files_of(tmp_path / "1")


@pytest.mark.filterwarnings("ignore:.*transformers")
@pytest.mark.parametrize("scheme", ["nvfp4", "fp8_tensor", "mxfp4"])
def test_an_adapter_of_experts_is_merged_and_saved(tmp_path, scheme):
    converted(tmp_path, "qwen3_moe", scheme)
    base = logits(model := load_model(tmp_path / "packed", device=DEVICE))
    stacks = ["experts.gate_up_proj", "experts.down_proj"]
    tuned = logits(model := adapted(model, 1, target_modules=[], target_parameters=stacks))
    merged = model.merge_and_unload()
    assert len(packed_names(merged)) == 12
    assert distance(logits(merged), tuned) < 0.4 * distance(base, tuned)
    merged.save_pretrained(tmp_path / "merged")
    assert_same(dict(decoded(tmp_path / "merged").state_dict()), plain_weights(merged))
    stored = files_of(tmp_path / "merged")[0]
    for name in (name for name in stored if name.endswith("gate_proj.weight_global_scale")):
        assert stored[name] == stored[name.replace("gate_", "up_")]
