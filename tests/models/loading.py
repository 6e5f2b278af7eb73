"""Loads model folders in transformers, on the CPU."""

import json
import math
from pathlib import Path

import torch
import transformers

# The loader computes in bf16, so it rounds a scale and then a product; mxcast rounds once.
ROUNDING = 3 * 2**-8

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_grad_enabled(False)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def architecture(folder):
    return config_of(folder)["architectures"][0]


def load(folder, **options):
    """transformers alone would warn of a missing tensor, and go on with random weights."""
    model, problems = getattr(transformers, architecture(folder)).from_pretrained(
        folder, dtype=torch.bfloat16, output_loading_info=True, **options
    )
    if any(problems.values()):
        raise ValueError(f"{folder} does not match its model: {problems}")
    return model


def perplexity(folder):
    model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    loss, count = 0.0, 0
    for passage in Path(__file__).with_name("passages.txt").read_text().split("\n\n"):
        ids = tokenizer(" ".join(passage.split()), return_tensors="pt").input_ids
        logits = model(ids).logits[0, :-1].float()
        loss += torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="sum").item()
        count += len(logits)
    return math.exp(loss / count)


def weights(folder):
    """A model's weights once it has run, which makes the loader decode them."""
    config, options = config_of(folder), {}
    if config["model_type"] == "t5" and "quantization_config" in config:
        # T5's code reads `weight` while loading, which a packed layer lacks.
        options["quantization_config"] = transformers.CompressedTensorsConfig(dequantize=True)
    model, ids = load(folder, **options), torch.arange(2, 10)[None]
    model(ids, **({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}))
    return {name: value.float() for name, value in model.state_dict().items()}


def largest_gap(ours, theirs):
    """Relative to each tensor's largest magnitude."""
    gaps = [
        (theirs[name] - value).abs().max() / value.abs().max().clamp(min=1e-30)
        for name, value in ours.items()
    ]
    return torch.stack(gaps).max().item()


def save_random_models(parent):
    """Two mixtures of experts, in several shards. Real ones are too large to fetch."""
    sizes = {
        "vocab_size": 300,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_experts_per_tok": 2,
    }
    configs = [
        transformers.MixtralConfig(num_local_experts=4, **sizes),
        transformers.Qwen3MoeConfig(num_experts=4, moe_intermediate_size=128, **sizes),
    ]
    torch.manual_seed(0)
    for config in configs:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(parent / config.model_type, max_shard_size="300KB")
    return [parent / config.model_type for config in configs]
