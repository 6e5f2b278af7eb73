"""What `calibrate` and `evaluate` share: their options, and loading a language model."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from ._transformers import MxcastConfig


def add_options(parser: argparse.ArgumentParser, tokens: int, auto: str) -> None:
    """`tokens` is the default count, and `auto` says what the device of that name does."""
    parser.add_argument(
        "--text",
        metavar="FILE",
        type=Path,
        help="UTF-8 text to run on, or a .jsonl file of chats; without it, the model samples its "
        "own, from a fixed seed",
    )
    parser.add_argument(
        "--tokens",
        metavar="N",
        type=_count,
        default=tokens,
        help="at most so many (default: %(default)s)",
    )
    parser.add_argument(
        "--device",
        metavar="D",
        type=_device,
        default="cuda" if torch.cuda.is_available() else "cpu",
        help=f"such as cpu or cuda:1, or auto {auto} (default: %(default)s)",
    )
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="the type to run in (default: float32 on the CPU, and else the model's own)",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 2")
    return int(text)


def _device(text: str) -> str:
    try:
        if text != "auto":
            torch.zeros(1, device=text).item()
    # torch has no one error for a device that it does not know, was not built for, or cannot find.
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise argparse.ArgumentTypeError(f"cannot use {text}: {reason}") from error
    return text


@contextmanager
def errors_as_exit(to_save_memory: str) -> Iterator[None]:
    """Ends the program with one message, for what a user can mend."""
    try:
        yield
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except torch.OutOfMemoryError:
        sys.exit(f"error: the device is out of memory: try {to_save_memory}")


def config_of(source: str) -> Any:
    """Fails unless the source is a causal language model."""
    config = transformers.AutoConfig.from_pretrained(source)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or not _generates(config):
        raise ValueError(
            f"{source} is not a causal language model: "
            "call the Python function, with inputs of your own"
        )
    return config


def load(source: str, device: str, dtype: str | None, **options: Any) -> Any:
    """A plain causal language model, with every weight from its checkpoint.

    `options` are for `from_pretrained`.
    """
    config_of(source)
    options.setdefault("device_map", None if device == "cpu" else device)
    is_on_cpu = device == "cpu" or device == "auto" and not torch.accelerator.is_available()
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        source,
        # Most CPUs multiply 16-bit floats far more slowly.
        dtype=dtype or ("float32" if is_on_cpu else "auto"),
        quantization_config=MxcastConfig(dequantize=True),
        output_loading_info=True,
        **options,
    )
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(
            f"{source} lacks {len(missing)} tensors of its model, such as {missing[0]}"
        )
    return model


def _generates(config: Any) -> bool:
    """transformers would load an encoder such as BERT, or BART's decoder alone, as a causal one."""
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    is_decoder = getattr(config, "is_decoder", False)
    return not getattr(config, "is_encoder_decoder", False) and (is_decoder or not is_encoder)
