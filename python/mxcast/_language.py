"""What `calibrate` and `evaluate` share: loading a language model, and the tokens to run it on."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

# A text, or each conversation's messages.
Text = str | list[list[Any]]

# A model's own text drifts as it grows, and many short runs are drawn faster than a few long ones.
_SAMPLED_RUN = 128
_SAMPLED_TOGETHER = 64
_TEXT_RUN = 512
_BATCH_TOKENS = 512


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        metavar="FILE",
        type=Path,
        help="UTF-8 text to run on, or a .jsonl file of chats; without it, the model samples its "
        "own, from a fixed seed",
    )
    parser.add_argument(
        "--tokens", metavar="N", type=_count, default=4096, help="at most so many (default: 4096)"
    )
    parser.add_argument(
        "--device",
        metavar="D",
        type=_device,
        default="cuda" if torch.cuda.is_available() else "cpu",
        help="such as cpu or cuda:1, or auto to spread the model (default: %(default)s)",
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
def errors_as_exit() -> Iterator[None]:
    """Ends the program with one message, for what a user can mend."""
    try:
        yield
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except torch.OutOfMemoryError:
        sys.exit("error: the device is out of memory: try --device auto, or --dtype bfloat16")


def read(path: Path | None) -> Text | None:
    if path is None:
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from error
    if path.suffix.lower() != ".jsonl":
        return text
    lines = enumerate(text.split("\n"), 1)
    return [_messages(line, f"line {number} of {path}") for number, line in lines if line.strip()]


def _messages(line: str, place: str) -> list[Any]:
    try:
        chat = json.loads(line)
    except ValueError as error:
        raise ValueError(f"{place} is not JSON: {error}") from error
    messages = chat.get("messages") if isinstance(chat, dict) else chat
    if not (isinstance(messages, list) and messages) or not all(
        isinstance(each, dict) and "role" in each for each in messages
    ):
        raise ValueError(f'{place} is no chat: it needs "messages", each with a "role"')
    return messages


def load(source: str, device: str, dtype: str | None, decoding: object) -> Any:
    """A plain causal language model, with every weight from its checkpoint.

    `decoding` is the `quantization_config` for one that is quantized.
    """
    config, options = transformers.AutoConfig.from_pretrained(source), {}
    if getattr(config, "quantization_config", None):
        options["quantization_config"] = decoding
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or not _generates(config):
        raise ValueError(
            f"{source} is not a causal language model: "
            "call the Python function, with inputs of your own"
        )
    is_on_cpu = device == "cpu" or device == "auto" and not torch.accelerator.is_available()
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        source,
        # Most CPUs multiply 16-bit floats far more slowly.
        dtype=dtype or ("float32" if is_on_cpu else "auto"),
        device_map=None if device == "cpu" else device,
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


def batches(
    model: Any, source: str, text: Text | None, tokens: int, seed: int
) -> list[torch.Tensor]:
    """Matrices of token ids with no padding, on the model's device: at most `tokens` in all."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    # Models that were trained with a first token, as Gemma was, go astray without it.
    start = [id for id in tokenizer("a").input_ids[:1] if id == tokenizer.bos_token_id]
    config = model.config.get_text_config()
    longest = min(tokens, getattr(config, "max_position_embeddings", None) or tokens)
    device = "cpu" if model.device.type == "meta" else model.device
    if text is None:
        length = min(_SAMPLED_RUN, longest)
        ordinary = set(range(min(len(tokenizer), config.vocab_size)))
        ordinary -= set(tokenizer.all_special_ids)
        generator = torch.Generator().manual_seed(seed)
        picks = torch.randint(len(ordinary), (tokens // length,), generator=generator)
        prompts = torch.tensor(
            [[*start, id] for id in torch.tensor(sorted(ordinary))[picks].tolist()]
        )
        runs = _continued(model, prompts.to(device), length, generator)
    else:
        if not isinstance(text, str):
            if not tokenizer.chat_template:
                raise ValueError(f"{source} has no chat template: give it plain text")
            text = "".join(tokenizer.apply_chat_template(chat, tokenize=False) for chat in text)
        ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        # A template may begin with the first token, which each run is given anyway.
        ids = ids[len(start) :] if ids[: len(start)] == start else ids
        if len(start) + len(ids) < 2:
            raise ValueError("the text has fewer than 2 tokens")
        runs = [torch.tensor(run, device=device) for run in _cut(ids, start, longest, tokens)]
    lengths = sorted({len(run) for run in runs}, reverse=True)
    stacks = [torch.stack([run for run in runs if len(run) == length]) for length in lengths]
    return [batch for each in stacks for batch in each.split(_BATCH_TOKENS // each.shape[1])]


def _cut(ids: list[int], start: list[int], longest: int, tokens: int) -> list[list[int]]:
    """Runs from all over a text, since its beginning is seldom like the rest."""
    length = min(_TEXT_RUN, longest)
    step = length - len(start)
    runs = [start + ids[first : first + step] for first in range(0, len(ids), step)]
    if sum(map(len, runs)) <= tokens:
        return [run for run in runs if len(run) > 1]
    count = tokens // length
    return [runs[number * len(runs) // count] for number in range(count)]


def _continued(
    model: Any, prompts: torch.Tensor, length: int, generator: torch.Generator
) -> list[torch.Tensor]:
    """Each prompt, and what the model goes on to say at a temperature of 1."""
    new = length - prompts.shape[1]
    if new == 0:
        return list(prompts)
    progress = tqdm(total=len(prompts) * new, desc="Sampling", unit="token", disable=None)

    def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        progress.update(len(logits))
        chosen = draw(logits, generator)[:, None]
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0.0)

    # The model's own settings would stop at the end of a text, and penalize repeats.
    own, model.generation_config = model.generation_config, transformers.GenerationConfig()
    runs: list[torch.Tensor] = []
    try:
        for some in prompts.split(_SAMPLED_TOGETHER):
            runs += model.generate(
                some,
                attention_mask=torch.ones_like(some),
                max_new_tokens=new,
                logits_processor=transformers.LogitsProcessorList([choose]),
            ).unbind()
    finally:
        model.generation_config = own
        progress.close()
    return runs


def draw(logits: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """A token from each row's distribution. The generator is the CPU's, wherever the logits are."""
    totals = logits.float().softmax(-1).cumsum(-1)
    if not totals[:, -1].isfinite().all():
        raise ValueError("the model predicts NaN: if it runs in float16, try another --dtype")
    points = torch.rand(len(logits), 1, generator=generator).to(totals.device) * totals[:, -1:]
    return torch.searchsorted(totals, points, right=True)[:, 0].clamp(max=logits.shape[-1] - 1)
