"""The `quantization_config` that `from_pretrained` takes."""

import copy
import os
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from ... import _native

METHOD = "mxcast"
OPTIONS = "scheme", "calibration", "scale_rule", "engines", "dequantize"


@register_quantization_config(METHOD)
class MxcastConfig(QuantizationConfigMixin):
    """Has `from_pretrained` give a model with `PackedWeight`s.

    Args:
        scheme: What a plain model is packed in as it loads, with the bits and the layers that
            `mxcast quantize` would choose. A checkpoint that is quantized already needs none.
        calibration: A file of `mxcast.calibrate`'s, or an imatrix, which weights the search.
        scale_rule: By default, the one with the least error.
        engines: The command's `--for`, which applies when the model is saved.
        dequantize: Decodes every weight, and gives a plain model.
    """

    def __init__(
        self,
        scheme: str | None = None,
        *,
        calibration: str | os.PathLike[str] | None = None,
        scale_rule: str | None = None,
        engines: str | Sequence[str] | None = None,
        dequantize: bool = False,
    ) -> None:
        if scheme is not None:
            _native.packing_recipe(scheme, scale_rule)
        elif calibration is not None or scale_rule is not None:
            raise ValueError("a calibration or a scale rule needs a scheme")
        self.quant_method: Any = METHOD
        self.scheme, self.scale_rule, self.dequantize = scheme, scale_rule, dequantize
        self.calibration = None if calibration is None else os.fspath(calibration)
        self.engines = engines
        _native.check_engines(self.engine_names() or [])
        # Once it belongs to a model: what that model's `config.json` says, its checkpoint's scales
        # of activations and the cache, and the names of the weights that those came with.
        self.declared: dict[str, Any] | None = None
        self.scales: dict[str, Tensor] = {}
        self.loaded: list[str] = []

    def for_another_model(self) -> "MxcastConfig":
        return MxcastConfig(**self.options())

    def options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in OPTIONS}

    def engine_names(self) -> list[str] | None:
        if isinstance(self.engines, str):
            return self.engines.split(",")
        return None if self.engines is None else list(self.engines)

    def to_dict(self) -> dict[str, Any]:
        """A model's is in engines' terms, since they run an unknown method on random weights."""
        options = {"quant_method": METHOD, **self.options()}
        return copy.deepcopy(options if self.declared is None else self.declared)

    @classmethod
    def from_dict(
        cls, config_dict: dict[str, Any], return_unused_kwargs: bool = False, **kwargs: Any
    ) -> Any:
        options = {key: value for key, value in config_dict.items() if key != "quant_method"}
        return super().from_dict(options, return_unused_kwargs, **kwargs)
