"""Loads a model folder with vLLM's own classes, and says what they made of it.

Import it after `vllm_pretence.pretend`. No kernel repacks or multiplies anything.
"""

import re
import tempfile

import torch
from safetensors.torch import load_file
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm_pretence import stand_in_for_operators

# A new interpreter would find no GPU.
registry._run_in_subprocess = lambda function: function()
stand_in_for_operators()

# The scales of a quantized KV cache, which no config here asks for.
CACHE_SCALES = r".*\.(q|k|v|prob)_(scale|zero_point)"


def import_for(folder):
    """vLLM imports most of what a model needs on first use. Forked processes inherit this."""
    model_config = configure(folder).model_config
    model_config.registry.resolve_model_cls(model_config.architectures, model_config)
    get_quantization_config("compressed-tensors")


def configure(folder):
    return EngineArgs(
        model=str(folder),
        max_model_len=128,
        enforce_eager=True,
        skip_tokenizer_init=True,
        language_model_only="vision_config" not in (folder / "config.json").read_text(),
        use_tqdm_on_load=False,
    ).create_engine_config()


def load(folder):
    """Call it once in a process. It returns the kernels, the faults and a sketch of the experts."""
    config = configure(folder)
    with (
        tempfile.TemporaryDirectory() as meeting,
        set_current_vllm_config(config),
        set_default_torch_dtype(config.model_config.dtype),
        torch.no_grad(),
    ):
        distributed.init_distributed_environment(1, 0, f"file://{meeting}/store", 0, "gloo")
        distributed.initialize_model_parallel(1, 1, backend="gloo")
        model = initialize_model(config)
        blank(model)
        weights = get_model_loader(config.load_config).get_all_weights(config.model_config, model)
        model.load_weights(weights)
        faults = [*unloaded(model), *lost_codes(model, folder), *unequal_scales(model)]
        sketch = sketch_experts(model)
        has_fp4_activations = any(map(is_loaded_input_scale, model.named_parameters()))
        finish_linear_layers(model)
        found = {"kernels": sorted(set(kernels(model))), "faults": faults, "experts": sketch}
        return found | {"has_fp4_activations": has_fp4_activations}


def is_loaded_input_scale(named):
    return named[0].endswith("input_global_scale") and not named[1].isnan().any()


def is_narrow(tensor):
    """Whether it holds codes or 8-bit scales."""
    return tensor.element_size() == 1 and tensor.ndim > 0


def blank(model):
    for parameter in model.parameters():
        if is_narrow(parameter):
            parameter.view(torch.uint8).zero_()
        elif parameter.is_floating_point():
            parameter.fill_(torch.nan)


def unloaded(model):
    """What is still blank. vLLM makes such a check only for a model that is not quantized."""
    for name, parameter in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        is_weight_only = getattr(getattr(owner, "quant_method", None), "use_a16", False)
        if re.fullmatch(CACHE_SCALES, name) or is_weight_only and "input_global_scale" in name:
            continue
        has_no_codes = is_narrow(parameter) and not parameter.view(torch.uint8).any()
        if has_no_codes or parameter.isnan().any():
            yield f"{name} is never loaded"


def lost_codes(model, folder):
    """Adds up the bytes, since a part of a parameter may be missing, or hold another's codes."""

    def total(tensors):
        return sum(int(each.view(torch.uint8).sum()) for each in tensors if is_narrow(each))

    stored = sum(total(load_file(path).values()) for path in folder.glob("*.safetensors"))
    if total(model.parameters()) != stored:
        yield "the codes in the model are not those in the file"


def unequal_scales(model):
    for name, scales in model.named_parameters():
        # The last axis has a scale for each of the matrices that were joined.
        if name.endswith("_global_scale") and ".w2_" not in name and not scales.isnan().all():
            if (scales != scales[..., :1]).any():
                yield f"{name} differs within a fused matrix"


def sketch_experts(model):
    """Products of the experts with a fixed vector, where they are plain or have a scale per row."""
    products = []
    for module in model.modules():
        for name in ("w13_weight", "w2_weight"):
            weight, scale = getattr(module, name, None), getattr(module, f"{name}_scale", None)
            if weight is not None and (scale is None or scale.shape == (*weight.shape[:2], 1)):
                values = weight.float() * (1 if scale is None else scale)
                probe = torch.arange(weight.shape[2], dtype=torch.float32).cos()
                products += (values @ probe).flatten().tolist()
    return products


def linear_kernel(scheme):
    (kernel,) = (value for value in vars(scheme).values() if hasattr(value, "can_implement"))
    return kernel


def finish_linear_layers(model):
    """Runs what each scheme does to its weights before its kernel repacks them."""
    for module in model.modules():
        if (scheme := getattr(module, "scheme", None)) is None:
            continue
        linear_kernel(scheme).process_weights_after_loading = lambda _: None
        # To join matrices that have a scale each, that scheme requantizes them on the GPU.
        if not (type(scheme).__name__.endswith("W8A8Fp8") and scheme.strategy == "tensor"):
            scheme.process_weights_after_loading(module)


def kernels(model):
    """Each quantized layer as `method/kernel`."""

    def name(kind):
        return kind.__name__.removeprefix("CompressedTensors")

    for module in model.modules():
        method = getattr(module, "quant_method", None)
        if (scheme := getattr(module, "scheme", None)) is not None:
            yield f"{name(type(scheme))}/{name(type(linear_kernel(scheme)))}"
        elif "MoE" in type(method).__name__ and "Unquantized" not in type(method).__name__:
            yield f"{name(type(method))}/{name(method.experts_cls)}"
