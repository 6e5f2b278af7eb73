"""Runs one forward pass of any model of `tiny.py`, on inputs made from its signature."""

import inspect
import re

import torch

TOKENS = 8

# The first of these that an output has is its main part; failing that, all its tensors are.
MAIN_OUTPUTS = ["logits", "prediction_logits", "last_hidden_state"]


# Which of the candidate inputs each architecture first ran on. Later runs use the same, so that
# a broken vision tower raises its error instead of being left out of the comparison.
chosen = {}


def run(model):
    """The model's main outputs for fixed inputs, as one flat and finite f32 tensor."""
    candidates = list(candidate_inputs(model))
    if type(model) in chosen:
        return forward(model, candidates[chosen[type(model)]])
    errors = []
    for index, inputs in enumerate(candidates):
        try:
            output = forward(model, inputs)
        except Exception as error:
            error.add_note(f"inputs: {', '.join(inputs)}")
            errors.append(error)
        else:
            chosen[type(model)] = index
            return output
    if not errors:
        raise ValueError(f"there is no sample for the inputs of {type(model).__name__}")
    raise ExceptionGroup(f"{type(model).__name__} ran on none of the inputs", errors)


def forward(model, inputs):
    def call(inputs):
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # Some models sample, even in eval mode.
            return flatten(model(**{name: cast(x, model) for name, x in inputs.items()}))

    try:
        return call(inputs)
    except ValueError as error:
        # The text needs a placeholder for each feature of an image or a sound. Every model counts
        # them in its own way, but nearly all report the number in the same words.
        if not (wanted := re.search(r"tokens: 0, features:? (\d+)", str(error))):
            raise
    return call(with_placeholders(model.config, inputs, int(wanted[1])))


def with_placeholders(config, inputs, count):
    kind = "image" if any("pixel" in name or "image" in name for name in inputs) else "audio"
    token = setting(config, f"{kind}_token_id {kind}_token_index")
    ids = torch.cat([tokens(1, 1), token * ones(1, count), tokens(1, TOKENS)], dim=1)
    per_token = {"attention_mask": torch.ones_like(ids), "mm_token_type_ids": (ids == token).long()}
    return inputs | {"input_ids": ids} | {k: v for k, v in per_token.items() if k in inputs}


def cast(value, model):
    if not torch.is_tensor(value):
        return value
    dtype = model.dtype if value.is_floating_point() else value.dtype
    return value.to(model.device, dtype, copy=True)


def flatten(output):
    main = [output[name] for name in MAIN_OUTPUTS if isinstance(output, dict) and name in output]
    flat = torch.cat([tensor.flatten().float() for tensor in tensors_in(main[:1] or output)])
    flat = flat[flat != -torch.inf]  # Some heads mask out tokens or classes this way.
    if not len(flat) or not flat.isfinite().all():
        raise ValueError("the output is empty or not finite")
    return flat


def tensors_in(value):
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def tokens(*shape):
    """Ids above the usual special tokens, and below those that `tiny.py` moves."""
    return torch.randint(5, 30, shape, generator=torch.Generator().manual_seed(0))


def ones(*shape):
    return torch.ones(shape, dtype=torch.long)


def setting(config, names, default=None):
    """The first of these fields that the config has, or else that a config inside it has."""
    pending = [config.to_dict()]
    for fields in pending:
        for name in names.split():
            if fields.get(name):
                return fields[name]
        pending += [value for value in fields.values() if isinstance(value, dict)]
    return default


def pair(size):
    return tuple(size[-2:]) if isinstance(size, list | tuple) else (size, size)


def candidate_inputs(model):
    """Inputs to try in order, as a signature gives the names of inputs but not their shapes."""
    config = model.config
    parameters = inspect.signature(model.forward).parameters
    required = {name for name, found in parameters.items() if found.default is found.empty}

    def accepted(inputs):
        return {name: value for name, value in inputs.items() if name in parameters}

    if config.model_type in SPECIAL_INPUTS:
        yield SPECIAL_INPUTS[config.model_type](config)
        return
    text = {
        "input_ids": tokens(1, TOKENS),
        "decoder_input_ids": tokens(1, TOKENS),
        "qformer_input_ids": tokens(1, TOKENS),
        "mm_token_type_ids": 0 * ones(1, TOKENS),
        "bbox": tokens(1, TOKENS, 4).sort().values,
    }
    if "attention_mask" in required:
        text["attention_mask"] = ones(1, TOKENS)
    text = accepted(text)
    for media in media_inputs(config, parameters):
        if next(iter(media)) in parameters:
            yield text | accepted(media)
    if "input_ids" in text:
        yield text
        books = setting(config, "num_codebooks num_channels", 1)
        yield text | {"input_ids": tokens(books, TOKENS)}
        yield text | {"input_ids": tokens(1, TOKENS, books)}


def media_inputs(config, parameters):
    """Images, videos, sound and series, in each of their usual layouts."""
    yield from image_inputs(config, parameters)
    yield from sound_inputs(getattr(config, "audio_config", None) or config, parameters)

    length = setting(config, "context_length", 32)
    if "past_time_features" in parameters:
        length += max(config.lags_sequence)
        yield {
            "past_values": noise(1, length),
            "past_time_features": noise(1, length, config.num_time_features),
            "past_observed_mask": torch.ones(1, length),
            "future_values": noise(1, config.prediction_length),
            "future_time_features": noise(1, config.prediction_length, config.num_time_features),
        }
    yield {"past_values": noise(1, length, setting(config, "num_input_channels", 1))}
    yield {
        "past_values": noise(1, length),
        "past_values_padding": 0 * ones(1, length),
        "freq": ones(1, 1),
    }
    first = next(iter(parameters))
    if re.fullmatch(r"\w+_embeds|hidden_states", first):
        yield {first: noise(1, 16, setting(config, "hidden_size d_model", 64))}


def image_inputs(config, parameters):
    first = next(iter(parameters))
    vision = getattr(config, "vision_config", None) or config
    channels = setting(vision, "num_channels in_channels", 3)
    channels = channels if type(channels) is int else 3
    height, width = pair(setting(vision, "image_size img_size", 64))
    patch = pair(setting(vision, "patch_size", 16))[0]
    frames = setting(vision, "num_frames frames_per_clip", 2)
    area = channels * patch * patch

    if grid := next((name for name in parameters if name.endswith("grid_thw")), None):
        pixels = "pixel_values" if "pixel_values" in parameters else first
        times = setting(vision, "temporal_patch_size patch_temporal", 1)
        grids = {grid: torch.tensor([[1, 4, 4]])}
        grids |= dict.fromkeys(["merge_sizes", "image_merge_sizes"], torch.tensor([2]))
        for shape in [(16, times * area), (16, channels, patch, patch)]:
            yield {pixels: noise(*shape)} | grids
        yield {pixels: noise(1, 16, channels, patch, patch)} | grids
    if "spatial_shapes" in parameters:
        yield {
            "pixel_values": noise(1, 16, area),
            "pixel_attention_mask": ones(1, 16),
            "spatial_shapes": torch.tensor([[4, 4]]),
        }
    if "target_sizes" in parameters:
        sizes = torch.tensor([[8, 8]], dtype=torch.int32)
        yield {"pixel_values": noise(1, channels, patch, 64 * patch), "target_sizes": sizes}
    for name in {"pixel_position_ids", "image_position_ids"} & parameters.keys():
        positions = torch.cartesian_prod(torch.arange(6), torch.arange(6))[None]
        yield {"pixel_values": noise(1, 36, area), name: positions}
    if "flattened_patches" in parameters:
        # Each patch starts with its row and its column.
        patches = noise(1, 16, setting(vision, "patch_embed_hidden_size"))
        yield {"flattened_patches": torch.cat([ones(1, 16, 2), patches], dim=2)}
    if any(name.startswith("pixel_values") for name in parameters):
        sizes = {"image_sizes": torch.tensor([[height, width]])}
        yield {"pixel_values": noise(1, channels, height, width)} | sizes
        yield {"pixel_values": noise(1, frames, channels, height, width)} | sizes
        yield {"pixel_values_videos": noise(1, frames, channels, height, width)}
        if "input_ids" not in parameters:
            yield {"pixel_values": noise(frames, channels, height, width)}
            yield {"pixel_values": noise(1, (height // patch) * (width // patch), area)}
            yield {"pixel_values": noise(1, channels, 256, 256)}


def sound_inputs(config, parameters):
    names = "input_feat_per_channel num_mel_bins feature_projection_input_dim input_feat_size"
    bins = setting(config, f"{names} model_in_dim mel_dim", 80)
    mask = "input_features_mask" if "input_ids" in parameters else "attention_mask"
    for stacked in (1, setting(config, "num_stacked_frames", 4)):
        masks = dict.fromkeys([mask, "input_features_mask", "mask"], ones(1, 64))
        yield {"input_features": noise(1, 64, stacked * bins)} | masks
    length = 2 * setting(config, "max_source_positions", 50)
    yield {"input_features": noise(1, bins, length), "input_features_mask": ones(1, length)}
    yield {"input_features": noise(bins, 100), "feature_lens": torch.tensor([100])}
    yield {"input_features": noise(1, 1, 64, bins)}
    yield {"input_values": noise(1, 4000)}
    yield {"input_values": noise(1, 1, 4000)}
    if "input_values" in parameters and setting(config, "max_length"):
        yield {"input_values": noise(1, config.max_length, bins)}
    yield {"spectrogram": noise(1, 16, bins)}
    yield {"mel_spectrogram": noise(1, bins, 16)}
    yield {"audio_mel": noise(1, 64, bins), "audio_mel_mask": ones(1, 64) == 0}


def image(config):
    return noise(1, 3, *pair(setting(config, "image_size", 64)))


def queried_image(config):
    """For BLIP-2 and its kin, which put the answers to a few queries into the text."""
    ids = torch.cat([config.image_token_index * ones(1, 4), tokens(1, TOKENS)], dim=1)
    return {"pixel_values": image(config), "input_ids": ids}


def draft(config):
    """For models that draft tokens from the state of a larger one."""
    states = (noise(1, 1, TOKENS, 32), noise(1, 1, TOKENS, 32))
    return {
        "inputs_embeds": noise(1, 1, 2 * config.backbone_hidden_size),
        "position_ids": TOKENS * ones(1, 1),
        "shared_kv_states": dict.fromkeys(config.text_config.layer_types, states),
    }


# The inputs of models that follow none of the usual layouts, as functions of the config.
SPECIAL_INPUTS = {
    "blip-2": queried_image,
    "bros": lambda config: {"input_ids": tokens(1, TOKENS), "bbox": noise(1, TOKENS, 4)},
    "decision_transformer": lambda config: {
        "states": noise(1, 4, config.state_dim),
        "actions": noise(1, 4, config.act_dim),
        "returns_to_go": noise(1, 4, 1),
        "timesteps": tokens(1, 4),
    },
    "dia": lambda config: {
        "input_ids": tokens(1, TOKENS),
        "decoder_input_ids": tokens(1, TOKENS, config.decoder_config.num_channels),
    },
    "gemma4_assistant": draft,
    "gemma4_unified_assistant": draft,
    "idefics": lambda config: {
        "input_ids": tokens(1, TOKENS),
        "pixel_values": image(config)[None],
        "image_attention_mask": ones(1, TOKENS, 1),
    },
    "instructblip": lambda config: queried_image(config) | {"qformer_input_ids": tokens(1, 4)},
    "instructblipvideo": lambda config: {
        "pixel_values": image(config)[None],
        "input_ids": torch.cat([config.video_token_index * ones(1, 4), tokens(1, TOKENS)], dim=1),
        "qformer_input_ids": tokens(1, 4),
    },
    "kosmos-2": lambda config: {
        "pixel_values": image(config),
        "input_ids": tokens(1, TOKENS),
        "image_embeds_position_mask": (torch.arange(TOKENS) < config.latent_query_num)[None],
    },
    "lxmert": lambda config: {
        "input_ids": tokens(1, TOKENS),
        "visual_feats": noise(1, 4, config.visual_feat_dim),
        "visual_pos": noise(1, 4, config.visual_pos_dim),
    },
    "musicgen": lambda config: {
        "input_ids": tokens(1, TOKENS),
        "decoder_input_ids": tokens(config.decoder.num_codebooks, TOKENS),
    },
    "oneformer": lambda config: {
        "pixel_values": image(config),
        "task_inputs": tokens(1, config.task_seq_len),
    },
    "splinter": lambda config: {"input_ids": tokens(1, TOKENS), "question_positions": ones(1, 1)},
    # It compares every pair of keypoints, of which a larger image has thousands.
    "superglue": lambda config: {"pixel_values": noise(1, 2, 3, 32, 32)},
    # Its own size of image takes minutes in bf16, on a CPU without instructions for that.
    "textnet": lambda config: {"pixel_values": noise(1, 3, 64, 64)},
    # Its cache has the wrong shape unless keys are as wide as values.
    "xlstm": lambda config: {"input_ids": tokens(1, TOKENS), "use_cache": False},
}
SPECIAL_INPUTS["musicgen_melody"] = SPECIAL_INPUTS["musicgen"]
