"""Runs one forward pass of any model of `tiny.py`, on inputs made from its signature."""

import inspect

import torch

TOKENS = 8

# The first of these that an output has is its main part; failing that, all its tensors are.
MAIN_OUTPUTS = ["logits", "prediction_logits", "last_hidden_state"]


def run(model):
    """The model's main outputs for fixed inputs, as one flat and finite f32 tensor."""
    errors = []
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for inputs in candidate_inputs(model):
            torch.manual_seed(0)  # Some models sample, even in eval mode.
            try:
                return flatten(model(**{name: cast(x, model) for name, x in inputs.items()}))
            except Exception as error:
                error.add_note(f"inputs: {', '.join(inputs)}")
                errors.append(error)
    raise ExceptionGroup(f"{type(model).__name__} ran on none of the inputs", errors)


def cast(value, model):
    if not torch.is_tensor(value):
        return value
    return value.to(model.device, model.dtype if value.is_floating_point() else value.dtype)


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

    text = {"input_ids": tokens(1, TOKENS)}
    if "attention_mask" in required:
        text["attention_mask"] = ones(1, TOKENS)
    base = accepted({"decoder_input_ids": tokens(1, TOKENS)})
    if config.model_type in SPECIAL_INPUTS:
        yield SPECIAL_INPUTS[config.model_type](config)
        return
    text = accepted(text)
    if text:
        yield base | text
    tried = False
    for media in media_inputs(config, parameters):
        if next(iter(media)) in parameters:
            tried = True
            yield base | text | accepted(media)
    if not tried and not text:
        raise ValueError(f"no sample for the inputs {', '.join(parameters)}")


def media_inputs(config, parameters):
    """Images, videos, sound and series, in each of their usual layouts."""
    first = next(iter(parameters))
    vision = getattr(config, "vision_config", None) or config
    channels = setting(vision, "num_channels in_channels", 3)
    channels = channels if type(channels) is int else 3
    height, width = pair(setting(vision, "image_size img_size", 128))
    patch = pair(setting(vision, "patch_size", 16))[0]
    frames = setting(vision, "num_frames frames_per_clip", 2)
    hidden = setting(config, "hidden_size d_model", 64)

    if grid := next((name for name in parameters if name.endswith("grid_thw")), None):
        times = setting(vision, "temporal_patch_size", 1)
        grids = {grid: torch.tensor([[1, 4, 4]])}
        yield {first: noise(16, channels * times * patch * patch)} | grids
        yield {first: noise(16, channels, patch, patch)} | grids
    if "spatial_shapes" in parameters:
        yield {
            "pixel_values": noise(1, 16, channels * patch * patch),
            "pixel_attention_mask": ones(1, 16),
            "spatial_shapes": torch.tensor([[4, 4]]),
        }
    if any(name.startswith("pixel_values") for name in parameters):
        yield {"pixel_values": noise(1, channels, height, width)}
        yield {"pixel_values": noise(1, frames, channels, height, width)}
        yield {"pixel_values_videos": noise(1, frames, channels, height, width)}

    bins = setting(config, "num_mel_bins feature_projection_input_dim input_feat_size", 80)
    bins = setting(config, "input_feat_per_channel", bins)
    yield {"input_features": noise(1, 64, bins), "attention_mask": ones(1, 64)}
    length = 2 * setting(config, "max_source_positions", 32)
    yield {"input_features": noise(1, bins, length), "input_features_mask": ones(1, length)}
    yield {"input_values": noise(1, 4000)}
    yield {"input_values": noise(1, 1, 4000)}

    length = setting(config, "context_length", 32)
    yield {"past_values": noise(1, length, setting(config, "num_input_channels", 1))}
    yield {"past_values": noise(1, length)}
    if first in ("inputs_embeds", "hidden_states"):
        yield {first: noise(1, 16, hidden)}


# The inputs of models that follow none of the usual layouts, as functions of the config.
SPECIAL_INPUTS = {}
