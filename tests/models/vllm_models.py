"""Small random models in shapes that vLLM's kernels accept."""

import torch
import transformers
from safetensors.torch import load_file, save_file

TEXT = {
    "vocab_size": 384,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 384}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
DEEPSEEK = {
    "head_dim": 64,
    "q_lora_rank": 256,
    "first_k_dense_replace": 1,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 384,
    "n_group": 1,
    "topk_group": 1,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
}
SIGLIP = {
    "hidden_size": 128,
    "intermediate_size": 272,  # As in the real one, vLLM builds this width plain.
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 56,
    "patch_size": 14,
}
QWEN_TOWER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "out_hidden_size": 256,
    "depth": 1,
    "num_heads": 2,
}
# A name, the model type, and what its config has besides TEXT.
MODELS = {
    "llama": ("llama", {}),
    # As in SmolLM2, the rows of q_proj are not whole tiles, and the head is the embedding.
    "llama-tied": (
        "llama",
        {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 64}
        | {"hidden_size": 384, "tie_word_embeddings": True},
    ),
    "qwen3.5": ("qwen3_5_text", HYBRID),
    "mixtral": ("mixtral", LOCAL_EXPERTS),
    "qwen3-moe": ("qwen3_moe", QWEN_EXPERTS),
    "deepseek-v3": ("deepseek_v3", DEEPSEEK),
    "glm-5": ("glm_moe_dsa", DEEPSEEK),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        HYBRID | QWEN_EXPERTS | {"shared_expert_intermediate_size": 128},
    ),
    "llama-4": (
        "llama4_text",
        LOCAL_EXPERTS | {"num_experts_per_tok": 1, "intermediate_size_mlp": 384},
    ),
    "gpt-oss": ("gpt_oss", LOCAL_EXPERTS | {"head_dim": 64}),
    "granite-moe": ("granitemoe", LOCAL_EXPERTS),
    "granite-hybrid": (
        "granitemoehybrid",
        LOCAL_EXPERTS | {"layer_types": ["linear_attention", "full_attention"], "mamba_n_heads": 8},
    ),
    "qwen2.5-vl": ("qwen2_5_vl", {"vision_config": QWEN_TOWER}),
    "gemma-3-vision": ("gemma3", {"vision_config": SIGLIP, "mm_tokens_per_image": 4}),
}
# Those whose files hold each layer's experts in two stacks.
STACKED = ["qwen3.5-moe", "llama-4", "gpt-oss", "granite-moe", "granite-hybrid"]


def save(name, folder):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_type, fields = MODELS[name]
    text, loader = TEXT, transformers.AutoModelForCausalLM
    if "vision_config" in fields:
        text, loader = {"text_config": TEXT}, transformers.AutoModelForImageTextToText
    config = transformers.AutoConfig.for_model(model_type, **text | fields)
    torch.manual_seed(0)
    model = loader.from_config(config, dtype=torch.bfloat16)
    # Qwen publishes the stacks that the model has in memory, which transformers would take apart.
    model.save_pretrained(folder, save_original_format=name != "qwen3.5-moe")
    if model_type == "gemma3":
        # vLLM knows the tower's weights only by the names in Google's files.
        path = folder / "model.safetensors"
        tensors = {
            key.replace("vision_tower.", "vision_tower.vision_model."): tensor.clone()
            for key, tensor in load_file(path).items()
        }
        save_file(tensors, path)


def save_calibration(folder, out):
    from mxcast.calibrate import calibrate

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.arange(128).view(2, 64)
    calibrate(model, [ids], out, loss=lambda output: output.logits.square().sum())
