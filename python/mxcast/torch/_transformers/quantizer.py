"""The quantizer that transformers calls as it loads, saves and dequantizes a model."""

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer

from .._packed import Encoded, PackedWeight, as_parameter, standing_alone
from .config import METHOD, MxcastConfig
from .offloading import Offloading
from .saving import SaveRequest, prepare_folder, stored
from .source import Source, Unread, element_size

# What a model whose checkpoint declared nothing says until it is saved.
UNDESCRIBED = {"quant_method": "compressed-tensors", "format": "mxcast"}


@register_quantizer(METHOD)
class MxcastQuantizer(HfQuantizer):
    quantization_config: MxcastConfig

    def __init__(self, quantization_config: MxcastConfig, **_: object) -> None:
        # To transformers no checkpoint is quantized yet, so it reads one weight at a time.
        super().__init__(quantization_config.for_another_model(), pre_quantized=False)
        self.weights_only = True
        # These four live while the model loads.
        self.shapes: dict[str, torch.Size] = {}
        self.source: Source | None = None
        self.offloading: Offloading | None = None
        self.element_sizes: dict[str, float] | None = None
        # What saving needs: how the checkpoint was rearranged, and the call's arguments.
        self.conversions: list[Any] | None = None
        self.request = SaveRequest()

    def validate_environment(self, *_: Any, **options: Any) -> None:
        self.weights_only = options.get("weights_only", self.weights_only)

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        forget_quantization(model.config)
        self.shapes = {name: weight.shape for name, weight in model.named_parameters()}
        self.source = Source(self.quantization_config, model.config.dtype)
        if options["checkpoint_files"]:
            self.source.add_files(options["checkpoint_files"], self.weights_only)
            self.source.plan(model.config)

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if self.source is not None and self.element_sizes is None:
            schemes = {} if self.quantization_config.dequantize else self.source.schemes
            conversions, state = get_model_conversion_mapping(model), model.state_dict()
            renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
            converters = [each for each in conversions if isinstance(each, WeightConverter)]
            context = renamings, converters, model.base_model_prefix, state
            self.element_sizes = {
                rename_source_key(name, *context)[0]: element_size(scheme)
                for name, scheme in schemes.items()
            }
        return (self.element_sizes or {}).get(param_name, param.element_size())

    def tensors_to_load(
        self, model: Any, given: dict[str, Tensor] | None, load_config: Any
    ) -> dict[str, Unread] | None:
        """`None` once the model has its weights, as when an adapter is loaded."""
        if self.source is None:
            return None
        if load_config.device_mesh is not None:
            raise NotImplementedError(
                "mxcast does not shard a model as it loads: load it, and then call fully_shard"
            )
        if given is not None:
            self.source.add_tensors(given)
            self.source.plan(model.config)
        self.offloading = Offloading(load_config.device_map, load_config.disk_offload_folder)
        # A mapped file's pages stay with the process, even those of weights that are offloaded.
        is_offloaded = "disk" in (load_config.device_map or {}).values()
        return self.source.tensors(
            not is_offloaded and not getattr(load_config, "disable_mmap", False)
        )

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        """The source gives weights that are packed already. Those bound for the disk need more."""
        return (
            self.offloading is not None
            and self.offloading.takes(param_name)
            and (tensor := model.get_parameter_or_buffer(param_name)).is_floating_point()
            and tensor.ndim > 1
        )

    def get_quantize_ops(self) -> Offloading | None:
        return self.offloading

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        source, offloading = self.source, self.offloading
        self.source = self.offloading = self.element_sizes = None
        if source is None or offloading is None:
            raise NotImplementedError("mxcast cannot load a distributed checkpoint")
        offloading.hand_over(model)
        check_shapes(model, self.shapes)
        self.shapes = {}
        self.conversions = vars(model).get("_weight_conversions")
        if not source.schemes or self.quantization_config.dequantize:
            self.remove_quantization_config(model)
            return model
        config = self.quantization_config
        config.declared = source.declared or dict(UNDESCRIBED)
        config.scales, config.loaded = source.scales, list(source.schemes)
        replace_weights(model, frozen)
        kept = sum(each.numel() for each in model.parameters() if isinstance(each, PackedWeight))
        if kept < source.packed_elements:
            warnings.warn(
                f"{1 - kept / source.packed_elements:.1%} of the quantized weights are held "
                "decoded, because transformers reorders or merges them in a way that their blocks "
                "do not allow",
                stacklevel=4,
            )
        return model

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Any, dict[str, str]]:
        request, self.request = self.request, SaveRequest()
        if getattr(model, "_hf_peft_config_loaded", False):
            return request.state_dict, {}
        tensors, metadata = stored(model, self.quantization_config, request)
        prepare_folder(request, tensors, self.quantization_config if metadata else None)
        # They have the checkpoint's names already, which transformers must not convert again.
        model._weight_conversions = []
        return tensors, metadata

    def _dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        if any(isinstance(each, PackedWeight) and each.is_meta for each in model.parameters()):
            raise ValueError("an offloaded model must be loaded with MxcastConfig(dequantize=True)")
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        is_trained = not hasattr(model, "peft_config")
        replace_weights(model, lambda x: torch.nn.Parameter(x.dequantize(), is_trained))
        if dtype is not None and dtype != model.dtype:
            model.to(dtype).config.dtype = dtype
        return model

    def remove_quantization_config(self, model: Any) -> None:
        super().remove_quantization_config(model)
        model._weight_conversions = self.conversions
        for module in model.modules():
            vars(getattr(module, "config", self)).pop("_is_quantized", None)

    def is_serializable(self, *_: object, **__: object) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True


def check_shapes(model: torch.nn.Module, shapes: dict[str, torch.Size]) -> None:
    """Some versions of transformers take a weight of any shape if there is a quantizer."""
    for name, weight in model.named_parameters():
        if weight.shape != shapes.get(name, weight.shape):
            found, wanted = tuple(weight.shape), tuple(shapes[name])
            raise RuntimeError(f"size mismatch: {name} is {found}, and the model needs {wanted}")


def forget_quantization(config: Any) -> None:
    for each in (config, config.get_text_config(decoder=True)):
        for key in ("quantization_config", "compression_config"):
            vars(each).pop(key, None)
        # MLX's key is a word that a model might use for something else.
        if isinstance(mlx := vars(each).get("quantization"), dict) and "bits" in mlx:
            del each.quantization


def frozen(weight: Tensor) -> Tensor:
    alone = standing_alone(weight)
    return weight.requires_grad_(False) if alone is weight else as_parameter(alone)


def replace_weights(model: torch.nn.Module, new: Any) -> None:
    """Gives `new(weight)` to every module that has a packed one, so that tied ones stay tied."""
    replaced: dict[int, tuple[Tensor, Any]] = {}
    uses = [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    is_shared = len(uses) != len(set(uses))
    for module in model.modules():
        for key, weight in module._parameters.items():
            if isinstance(weight, Encoded):
                _, made = replaced.get(id(weight)) or (weight, new(weight))
                module._parameters[key] = made
                if is_shared:
                    replaced[id(weight)] = weight, made


def quantizer_of(model: Any) -> MxcastQuantizer:
    """Makes a model that has packed weights a quantized one to transformers, if it is not yet."""
    quantizer = getattr(model, "hf_quantizer", None)
    if not isinstance(quantizer, MxcastQuantizer):
        quantizer = MxcastQuantizer(MxcastConfig())
        quantizer.conversions = vars(model).get("_weight_conversions")
        # A model shares its config with its base model, either of which may have been packed.
        if isinstance(shared := getattr(model.config, "quantization_config", None), MxcastConfig):
            quantizer.quantization_config = shared
        else:
            forget_quantization(model.config)
            quantizer.quantization_config.declared = dict(UNDESCRIBED)
    model.hf_quantizer, model.is_quantized, model.quantization_method = quantizer, True, METHOD
    model.config.quantization_config = quantizer.quantization_config
    return quantizer


def attach(
    model: Any, config: MxcastConfig, declared: dict[str, Any], scales: dict[str, Tensor]
) -> None:
    """Tells transformers of weights that were packed in memory, which `declared` describes."""
    own = quantizer_of(model).quantization_config
    if own.declared is None or own.declared == UNDESCRIBED:
        own.update(**config.options(), declared=declared)
    elif "config_groups" in own.declared:
        # What was packed before keeps its declarations, and saving finds each group's layers anew.
        groups = own.declared["config_groups"]
        known = [group.get("weights") for group in groups.values()]
        new = [x for x in declared.get("config_groups", {}).values() if x["weights"] not in known]
        groups |= {f"group_{len(groups) + index}": group for index, group in enumerate(new)}
    own.engines = own.engines if config.engines is None else config.engines
    own.scales = own.scales | scales
    # transformers would tie a head that was packed by itself to the embedding again.
    weights, ties = model.state_dict(keep_vars=True), model.all_tied_weights_keys
    for name in [name for name, to in ties.items() if weights.get(name) is not weights.get(to)]:
        if any(isinstance(weights.get(each), PackedWeight) for each in (name, ties[name])):
            del ties[name]
            model.config.tie_word_embeddings = False
