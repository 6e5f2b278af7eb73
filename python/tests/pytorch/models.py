"""Small random transformers models, and what the command makes of them."""

import json

import mxcast
import torch
import transformers
from mxcast.torch import PackedWeight
from safetensors.torch import load_file
from support import DEVICE

TEXT = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# With every expert chosen, rounding cannot change a token's route.
MODELS = {
    "llama": {"tie_word_embeddings": True, "attention_bias": True},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 32},
    "llama4_text": {"num_local_experts": 3, "num_experts_per_tok": 3, "intermediate_size_mlp": 96},
    "gpt_oss": {"num_local_experts": 3, "num_experts_per_tok": 3},
}
IDS = torch.randint(3, 96, (2, 9), generator=torch.Generator().manual_seed(0)).to(DEVICE)
# Rounding x to int8 moves a product by about 0.6%, and quantizing the weights by 10%.
TOLERANCE = 0.03


def plain_model(model_type, **sizes):
    config = transformers.AutoConfig.for_model(model_type, **TEXT | MODELS[model_type] | sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def converted(folder, model_type, scheme, **flags):
    """The plain model, and the one that its conversion in `folder / "packed"` decodes to."""
    (plain := plain_model(model_type)).save_pretrained(folder / "plain")
    mxcast.convert(folder / "plain", folder / "packed", scheme, **flags)
    return plain.to(DEVICE), decoded(folder / "packed")


def decoded(folder):
    mxcast.convert(folder, folder.with_suffix(".decoded"), None)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder.with_suffix(".decoded"))
    return model.to(DEVICE)


@torch.no_grad()
def logits(model):
    return model(IDS).logits


def packed_names(model):
    return {name for name, each in model.named_parameters() if isinstance(each, PackedWeight)}


def plain_weights(model):
    state = model.state_dict().items()
    return {name: x.dequantize() if isinstance(x, PackedWeight) else x for name, x in state}


def files_of(folder):
    """The stored tensors as bytes, and the config's `quantization_config`."""
    tensors = {}
    for path in folder.glob("*.safetensors"):
        tensors |= load_file(path)
    stored = {
        name: (x.shape, x.dtype, x.flatten().view(torch.uint8).tolist())
        for name, x in tensors.items()
    }
    return stored, json.loads((folder / "config.json").read_text()).get("quantization_config")
