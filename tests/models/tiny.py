"""Builds any architecture of transformers, small and with random weights.

A model starts from its default config, which is shrunk by rules on the names of its fields.
`tiny_overrides.py` has what the rules cannot work out.
"""

import copy
import functools
import importlib
import inspect
import re

import torch
import transformers
from tiny_overrides import CLASSES, DEFAULTS, KEEP, OVERRIDES
from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedModel
from transformers.models.auto import modeling_auto

# Widths are multiples of 32, the size of a block. HIDDEN, EXPERT and 2 * EXPERT all differ, so
# that a transposed stack of experts has another shape, and VOCABULARY equals no width.
HIDDEN = 64
INTERMEDIATE = 128
EXPERT = 96
HEADS = 2
HEAD = 32
VOCABULARY = 200
EXPERTS = 4
MAX_PARAMETERS = 40_000_000  # More means that a rule missed; building it could exhaust memory.
WEIGHT_STD = 0.06  # At these widths the usual 0.02 leaves a layer almost no effect on the output.

# A pattern for a field's whole name, and the field's new value. The first match wins.
SIZES = [
    (r"(.*_)?vocab_size(_per_layer_input|_base)?|.*_group_vocab", VOCABULARY),
    (r".*_(layer_period|sparse_step)", 2),
    (r".*_layer_offset|num_res_blocks|word_(timestamp|boundary)_layer", 1),
    (r"(.*_)?(experts_per_tok(en)?|top_?k_experts|moe_top_?k|moe_k|num_selected_experts)", 2),
    (r".*(n|num)_shared_experts?|n_groups?|num_expert_groups?|topk_group|mamba_n_?groups", 1),
    (r"(.*_)?(n|num)_(\w+_)?experts", EXPERTS),
    (r"(moe|expert)_(\w+_)?(intermediate|hidden|ffn)_(size|dim)", EXPERT),
    (r".*shared?_.*(intermediate_size|expert_dim)", INTERMEDIATE),
    (r"(.*_)?qk_head_dim|index(er)?_head_dim", 2 * HEAD),
    (r".*(head_dim|d_head|dim_head|head_size)|d_kv|kv_channels|query_pre_attn_scalar", HEAD),
    (r"rotary_dim|(.*_)?(d_state|state_size)|(mamba_)?chunk_size", 16),
    (r"kv_lora_rank|.*(dt|step|laurel|gate)_rank|hc_lowrank", 32),
    (r".*lora_rank", 96),
    (r"mamba_(n|num)_heads", 2 * HIDDEN // HEAD),
    (r"mamba_d_ssm|dim_ff|feed_forward_size", INTERMEDIATE),
    (r"(.*_)?(heads|n_head|num_head)(_global)?", HEADS),
    (r".*(intermediate_(size|dim)|ffn_(hidden_)?(dim|size)|feed_?forward\w*_(dim|size)).*", 128),
    (r"(.*_)?(d_ff|dff|d_inner|n_inner|mlp_dim|linear_units|dim_feedforward|ff_dim)", 128),
    (r".*(hidden_(size|dim)|embed(ding)?_(dim|size)|emb_dim|d_model|n_embd|d_embed).*", HIDDEN),
    (r".*(proj(ect|ection|ector)?|output|input|adapter_in|adapter_out)_(dims?|size)", HIDDEN),
    (r"(.*_)?(width|channels|feature_size)|dim|(vit|model|codebook|codevector)_dim", HIDDEN),
    (r"(condition|decoder|quantization|bottleneck)_(dim|features)|d_latents", HIDDEN),
    (r"upsample_(initial_channel|groups)|(true_hidden|intra_bottleneck)_size", HIDDEN),
    (r"num_embeddings|num_embeds|num_codevectors_per_group", VOCABULARY),
    (r"codebook_size", 32),  # Audio codecs insist on a power of two.
    (r"num_conv_pos_embeddings|num_queries|num_filters", 16),
    (r"num_conv_pos_embedding_groups|(hc_)?sinkhorn_iter(ation)?s|num_self_attends_per_block", 2),
]
# Fields that some default configs leave empty, although their model needs them.
REQUIRED = {
    "vocab_size": VOCABULARY,
    "head_dim": HEAD,
    "num_key_value_heads": HEADS,
    "num_experts": EXPERTS,
    "n_routed_experts": EXPERTS,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "moe_intermediate_size": EXPERT,
}
LAYER_COUNT = r"(.*_)?(n_layer|(n|num)_(\w+_)?layers|(en|de)coder_layers)|depth|layers|num_blocks"
NOT_LAYER_COUNT = r".*(feat_extract|dense|shared|nextn|mtp).*"
STAGE_DEPTHS = r"depths|.*blocks_per_stage|num_block_repeats|stage_numb?_(blocks|of_layers)"
STAGE_WIDTHS = r".*(hidden_sizes|channels)|conv_dim|tdnn_dim"
LAYER_INDICES = r".*(_indexes|_indices|_idxs|attention_blocks|feature_layers?|attention_layers)"
FIRST_LAYERS = r"first_k_dense_replace|num_dense_layers|moe_layer_start_index"
TOKEN_ID = (
    r".*(token_(id|index|ids)|nothink_id|_(start|end|patch|pad|eos|bos)_id|pad_index|padding_idx)"
)

# Where to look for a model's class, from the fullest to the barest.
TASKS = """IMAGE_TEXT_TO_TEXT MULTIMODAL_LM SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM MASKED_LM
CAUSAL_LM CTC RNNT TDT OBJECT_DETECTION ZERO_SHOT_OBJECT_DETECTION ZERO_SHOT_IMAGE_CLASSIFICATION
IMAGE_CLASSIFICATION VIDEO_CLASSIFICATION AUDIO_CLASSIFICATION DEPTH_ESTIMATION
UNIVERSAL_SEGMENTATION SEMANTIC_SEGMENTATION TEXT_TO_WAVEFORM PRETRAINING""".split()


def model_types():
    """Every model type that has a model class, in alphabetical order."""
    return [
        model_type
        for model_type in sorted(CONFIG_MAPPING.keys())
        if not is_alias(model_type) and model_class(model_type)
    ]


def build(model_type):
    """A small model of this type: seeded, in f32, on the CPU and in eval mode."""
    config = small_config(model_type)
    architecture = model_class(model_type)
    with torch.device("meta"):
        parameters = architecture(copy.deepcopy(config)).num_parameters()
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"{model_type} still has {parameters:,} parameters")

    # In deterministic mode torch.empty gives NaN, which shows what was never initialized.
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    try:
        model = architecture(config).float().eval()
    finally:
        torch.use_deterministic_algorithms(was_deterministic)
    strengthen(model)
    return model


@torch.no_grad()
def strengthen(model):
    """Redraws weights that start blank or so faint that an error in a layer would not show."""
    for module_name, module in model.named_modules():
        is_linear = isinstance(module, torch.nn.Linear | transformers.Conv1D)
        for name, weight in module.named_parameters(module_name, recurse=False):
            if not weight.is_floating_point() or not weight.numel():
                continue
            largest = weight.abs().max()
            if largest.isnan() or (weight.ndim >= 2 and largest < 1e-6):
                weight.normal_(std=WEIGHT_STD)
            elif weight.ndim >= 2 and (is_linear or "expert" in name):
                if weight.std() < WEIGHT_STD:
                    weight.normal_(std=WEIGHT_STD)
            elif re.search("layer_?scale|lambda_?[12]|gamma", name) and 0 < largest <= 0.1:
                weight.fill_(0.5)  # A factor on the whole output of a block.


def is_alias(model_type):
    config_class = CONFIG_MAPPING[model_type]
    name = config_class.model_type
    return name != model_type and name in CONFIG_MAPPING and CONFIG_MAPPING[name] is config_class


@functools.cache
def model_class(model_type):
    """The fullest usual class of this type, or None if it is only a part of another config."""
    if model_type in CLASSES:
        return getattr(transformers, CLASSES[model_type])
    config_class = CONFIG_MAPPING[model_type]
    try:
        module = importlib.import_module(
            config_class.__module__.replace(".configuration_", ".modeling_")
        )
    except ModuleNotFoundError:
        module = None
    for mapping in [f"MODEL_FOR_{task}_MAPPING_NAMES" for task in TASKS] + ["MODEL_MAPPING_NAMES"]:
        names = getattr(modeling_auto, mapping).get(model_type, ())
        for name in [names] if isinstance(names, str) else names:
            found = getattr(module, name, None) or getattr(transformers, name, None)
            if is_model(found) and (found.config_class is config_class or module is None):
                return found
    candidates = [
        found
        for name, found in inspect.getmembers(module, inspect.isclass)
        if is_model(found)
        and found.config_class is config_class
        and found.forward is not torch.nn.Module.forward
    ]
    return min(
        candidates,
        key=lambda found: ("For" not in found.__name__, "Model" not in found.__name__),
        default=None,
    )


def is_model(found):
    """False also for the placeholder of a class whose optional dependency is missing."""
    return inspect.isclass(found) and issubclass(found, PreTrainedModel)


def small_config(model_type):
    return shrink(CONFIG_MAPPING[model_type](**copy.deepcopy(DEFAULTS.get(model_type, {}))))


def shrink(config):
    """A small copy of a config and of the configs inside it."""
    original = config.to_dict()
    fields = {name: shrink_field(name, value) for name, value in original.items()}
    fields |= {name: size for name, size in REQUIRED.items() if original.get(name, size) is None}
    shrink_layers(original, fields)
    shrink_heads(config, original, fields)
    shrink_images(original, fields)
    shrink_token_ids(fields)
    for name in original:
        if isinstance(vars(config).get(name), PreTrainedConfig):
            fields[name] = shrink(vars(config)[name]).to_dict()
    for name in KEEP.get(config.model_type, "").split():
        fields[name] = original[name]
    merge(fields, OVERRIDES.get(config.model_type, {}))
    if "model_type" not in vars(config):
        fields.pop("model_type", None)
    return type(config)(**fields)


def merge(fields, overrides):
    """Applies overrides, also to nested configs. `...` leaves a field to its default."""
    for name, value in overrides.items():
        if value is ...:
            fields.pop(name, None)
        elif isinstance(value, dict) and value and isinstance(fields.get(name), dict):
            merge(fields[name], value)
        else:
            fields[name] = copy.deepcopy(value)


def is_int_list(value):
    return isinstance(value, list | tuple) and value and all(type(item) is int for item in value)


def shrink_field(name, value):
    if is_int_list(value):
        if re.fullmatch(STAGE_DEPTHS, name):
            return [min(depth, 1) for depth in value]
        if re.fullmatch(STAGE_WIDTHS, name):
            return [min(width, HIDDEN) for width in value]
        if "intermediate_size" in name or "heads" in name:
            return [shrink_field(name, item) for item in value]
    if type(value) is int and value > 0:
        for pattern, size in SIZES:
            if re.fullmatch(pattern, name):
                # A small number is seldom a width: three colour channels must stay three.
                return size if value >= size or "head_dim" in name else value
    return value


def shrink_layers(original, fields):
    """Keeps the first layer of each kind, and at least two layers."""
    for count_name, count in original.items():
        if type(count) is not int or count <= 2:
            continue
        if not re.fullmatch(LAYER_COUNT, count_name) or re.fullmatch(NOT_LAYER_COUNT, count_name):
            continue
        per_layer = {
            name: value
            for name, value in original.items()
            if isinstance(value, list | tuple)
            and len(value) == count
            and re.search("layer|types|pattern|intermediate_size|limit|windows", name)
        }
        kinds = [
            str([values[layer] for values in per_layer.values() if not is_numbering(values)])
            for layer in range(count)
        ]
        kept = sorted({kinds.index(kind) for kind in kinds})
        if len(kept) == 1:
            kept = [0, 1]
        if original.get("num_kv_shared_layers"):
            # The last layers reuse the keys and values of earlier layers of their kind.
            fields["num_kv_shared_layers"] = len(kept)
            kept *= 2
        fields[count_name] = len(kept)
        for name, values in per_layer.items():
            small = shrink_field(name, values)
            fields[name] = [small[layer] for layer in kept]
            if is_numbering(values):
                fields[name] = list(range(len(kept)))
        if isinstance(original.get("per_layer_config"), dict):
            by_layer = {int(layer): own for layer, own in original["per_layer_config"].items()}
            fields["per_layer_config"] = {
                new: {name: shrink_field(name, value) for name, value in by_layer[old].items()}
                for new, old in enumerate(kept)
                if old in by_layer
            }
        if "stage_names" in original and "depths" not in original:
            # A backbone whose stages are its layers: its user expects as many outputs as before.
            outputs = len(original.get("out_indices") or [1])
            fields[count_name] = layers = max(len(kept), outputs)
            fields["out_indices"] = list(range(layers - outputs + 1, layers + 1))
            fields["out_features"] = None
            fields.pop("stage_names", None)
    for name, value in original.items():
        if re.fullmatch(FIRST_LAYERS, name) and value is not None:
            fields[name] = 1
        elif name == "mlp_only_layers" and value:
            fields[name] = [0]
        elif re.fullmatch(LAYER_INDICES, name) and is_int_list(value) and name != "out_indices":
            fields[name] = [1]


def is_numbering(values):
    return list(values) == list(range(len(values)))


def shrink_heads(config, original, fields):
    """Fits what depends on the number and the size of the attention heads."""
    heads = original.get("num_attention_heads")
    shared_heads = original.get("num_key_value_heads")
    if type(heads) is int and type(shared_heads) is int and shared_heads < heads:
        fields["num_key_value_heads"] = 1
    if original.get("kv_lora_rank") and shared_heads:
        fields["num_key_value_heads"] = HEADS  # Latent attention has no shared heads.
    rope = fields.get("rope_parameters")
    if rope and "vocab_size" in fields and uses_mrope(config):
        # The sections for time, height and width add up to the number of rotary frequencies.
        frequencies = int(HEAD * rope.get("partial_rotary_factor", 1)) // 2
        third = frequencies // 3
        rope["mrope_section"] = [frequencies - 2 * third, third, third]


def uses_mrope(config):
    return "mrope_section" in (getattr(config, "ignore_keys_at_rope_validation", None) or ())


def shrink_images(original, fields):
    if "depths" in original and type(original.get("embed_dim")) is int and "num_heads" in original:
        # As in Swin: the width doubles at each stage, so it has to start lower.
        fields["embed_dim"] = 32
        if "hidden_size" in original:
            fields["hidden_size"] = 32 * 2 ** (len(original["depths"]) - 1)
    elif type(original.get("image_size")) is int and type(original.get("patch_size")) is int:
        if original["patch_size"] >= 8:
            fields["image_size"] = min(original["image_size"], 4 * original["patch_size"])
    if original.get("mm_tokens_per_image"):
        fields["mm_tokens_per_image"] = 4  # Pooled from the 16 patches that are left.


def shrink_token_ids(fields):
    """Moves special tokens to the end of the vocabulary, clear of the ids that samples use."""

    def move(token):
        # A function of the id alone, so that nested configs agree on it.
        return token if token < VOCABULARY else VOCABULARY - 1 - token % 97

    for name, value in fields.items():
        if re.fullmatch(TOKEN_ID, name):
            if type(value) is int:
                fields[name] = move(value)
            elif is_int_list(value):
                fields[name] = [move(token) for token in value]
