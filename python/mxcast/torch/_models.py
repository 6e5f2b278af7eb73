"""Loading a transformers model whose weights stay packed."""

import os
from pathlib import Path
from typing import Any

import torch

from .. import _native

# The options of `from_pretrained` that say where the config is.
FINDING = "cache_dir force_download local_files_only proxies revision subfolder token".split()


def load_model(
    folder_or_id: str | os.PathLike[str],
    *,
    device: torch.device | str | None = None,
    dtype: torch.dtype | str | None = None,
    packed: bool = True,
    **options: Any,
) -> Any:
    """`from_pretrained` with an `MxcastConfig`, on the class that the model's config names.

    Args:
        folder_or_id: A folder, or a Hugging Face id such as OWNER/NAME[@REVISION].
        device: Where all of it goes, in place of a `device_map`. By default, the CPU.
        dtype: That of the activations and the plain weights: by default the config's.
        packed: If false, every weight is decoded, and the model is a plain one.
        options: For `from_pretrained`, such as `attn_implementation`.
    """
    from ._transformers import MxcastConfig

    name = os.fspath(folder_or_id)
    if Path(name).is_file():
        raise NotADirectoryError(f"{name} is neither a model's folder nor an id")
    if not Path(name).exists():
        if isinstance(folder_or_id, os.PathLike) or name.startswith((".", os.sep)):
            raise FileNotFoundError(f"there is no folder {name}")
        name, _, revision = name.partition("@")
        if revision and options.setdefault("revision", revision) != revision:
            raise TypeError(f"{folder_or_id} names another revision than {options['revision']}")
    if device is not None and options.setdefault("device_map", device) != device:
        raise TypeError("give load_model a device or a device_map, not both")
    if not packed and "quantization_config" in options:
        raise TypeError("with a quantization_config, say dequantize=True in it, not packed=False")
    if isinstance(dtype, str) and dtype != "auto":
        dtype = getattr(torch, _native.value_dtype(dtype))
    options.setdefault("quantization_config", MxcastConfig(dequantize=not packed))
    wants_report = options.pop("output_loading_info", False)

    model_class = class_of(name, options)
    model, report = model_class.from_pretrained(
        name, dtype=dtype, output_loading_info=True, **options
    )
    # transformers would go on with random weights in their place.
    if missing := report["missing_keys"]:
        raise ValueError(f"{name} does not fit {type(model).__name__}: it has no {min(missing)}")
    return (model, report) if wants_report else model


def class_of(name: str, options: dict[str, Any]) -> Any:
    import transformers

    finding = {key: options[key] for key in FINDING if key in options}
    config, _ = transformers.PreTrainedConfig.get_config_dict(name, **finding)
    wanted = (config.get("architectures") or ["no architecture"])[0]
    remote = [
        auto
        for auto, code in config.get("auto_map", {}).items()
        if str(code).endswith(f".{wanted}")
    ]
    if remote and (options.get("trust_remote_code") or not hasattr(transformers, wanted)):
        wanted = remote[0]
    if not hasattr(transformers, wanted):
        raise ValueError(f"the config of {name} names {wanted}, which transformers lacks")
    model_class, model_type = getattr(transformers, wanted), config.get("model_type")
    if remote or model_class.config_class.model_type == model_type:
        return model_class
    # The type runs on another's class, with its own config, which only an Auto class then finds.
    autos = vars(transformers.models.auto.modeling_auto).items()
    for auto in (auto for key, auto in autos if key.startswith("AutoModel")):
        if auto._model_mapping._model_mapping.get(model_type) == wanted:
            return auto
    return model_class
