"""The tokens that a language model is run on: a text's, or those that it samples itself."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from jinja2 import TemplateError
from torch import Tensor
from tqdm import tqdm

# A text, or each conversation's messages.
Text = str | list[list[Any]]

# A model's own text drifts as it grows, and many short runs are drawn faster than a few long ones.
SAMPLED_RUN = 128
SAMPLED_TOGETHER = 256
_QUESTION_TOKENS = 16
_TEXT_RUN = 512
_BATCH_TOKENS = 512
# In a run's script, this marks a token that the model chooses.
_FREE = -1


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


def batches(
    model: Any, source: str, text: Text | None, tokens: int, seed: int, share: slice = slice(None)
) -> list[Tensor]:
    """Matrices of token ids with no padding, on the CPU: at most `tokens` in all.

    With a `share`, the result is that slice of the list, and no other batch is sampled.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{source} has no tokenizer")
    # Models that were trained with a first token, as Gemma was, go astray without it.
    start = [id for id in tokenizer("a").input_ids[:1] if id == tokenizer.bos_token_id]
    config = model.config.get_text_config()
    longest = min(tokens, getattr(config, "max_position_embeddings", None) or tokens)
    if text is None:
        generator = torch.Generator().manual_seed(seed)
        scripts = _scripts(tokenizer, start, config.vocab_size, (tokens, longest), generator)
        points = torch.rand(scripts.shape, generator=generator)
        height = max(_BATCH_TOKENS // scripts.shape[1], 1)
        if not (groups := torch.arange(len(scripts)).split(height)[share]):
            return []
        own = torch.cat(groups)
        return list(_sampled(model, scripts[own], points[own]).split(list(map(len, groups))))

    if not isinstance(text, str):
        if not tokenizer.chat_template:
            raise ValueError(f"{source} has no chat template: give it plain text")
        text = "".join(_in_template(tokenizer, *each) for each in enumerate(text, 1))
    ids = _without(start, tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
    if len(start) + len(ids) < 2:
        raise ValueError("the text has fewer than 2 tokens")
    runs = [torch.tensor(run) for run in _cut(ids, start, longest, tokens)]
    lengths = sorted({len(run) for run in runs}, reverse=True)
    stacks = [torch.stack([run for run in runs if len(run) == length]) for length in lengths]
    return [batch for each in stacks for batch in each.split(_BATCH_TOKENS // each.shape[1])][share]


def _in_template(tokenizer: Any, number: int, chat: list[Any]) -> str:
    try:
        return str(tokenizer.apply_chat_template(chat, tokenize=False))
    except (TemplateError, TypeError) as error:
        raise ValueError(f"the model's chat template refuses chat {number}: {error}") from error


def _without(start: list[int], ids: list[int]) -> list[int]:
    """A template may begin with the first token, which each run is given anyway."""
    return ids[len(start) :] if ids[: len(start)] == start else ids


def _cut(ids: list[int], start: list[int], longest: int, tokens: int) -> list[list[int]]:
    """Runs from all over a text, since its beginning is seldom like the rest."""
    length = min(_TEXT_RUN, longest)
    step = length - len(start)
    runs = [start + ids[first : first + step] for first in range(0, len(ids), step)]
    if sum(map(len, runs)) <= tokens:
        return [run for run in runs if len(run) > 1]
    count = tokens // length
    return [runs[number * len(runs) // count] for number in range(count)]


def _scripts(
    tokenizer: Any,
    start: list[int],
    vocabulary: int,
    limits: tuple[int, int],
    generator: torch.Generator,
) -> Tensor:
    """A row for each run, within limits on all the tokens and on one run's.

    Each run opens with a random token, which sends it its own way. If there is a chat template,
    every other run is a chat, since a chat model is given documents too:

        start  user's opening  random  free ...  user's end, assistant's opening  free ...
    """
    tokens, longest = limits
    before, after = _around_a_question(tokenizer)
    before = start + _without(start, before)
    asked = len(before) + _QUESTION_TOKENS
    answered = asked + len(after)
    length = min(max(SAMPLED_RUN, 2 * answered), longest)
    ordinary = set(range(min(len(tokenizer), vocabulary))) - set(tokenizer.all_special_ids)
    picks = torch.randint(len(ordinary), (tokens // length,), generator=generator)
    picks = torch.tensor(sorted(ordinary))[picks]

    scripts = torch.full((len(picks), length), _FREE)
    scripts[:, : len(start)], scripts[:, len(start)] = torch.tensor(start), picks
    if after and answered < length:
        chats = scripts[::2]
        chats[:, : len(before)], chats[:, len(before)] = torch.tensor(before), picks[::2]
        chats[:, asked:answered] = torch.tensor(after)
    return scripts


def _around_a_question(tokenizer: Any) -> list[list[int]]:
    """The tokens that the chat template puts before a user's first words, and after them."""
    mark = "\ue000"  # A character for private use, which no template has.
    system = {"role": "system", "content": "You are a helpful assistant."}
    users = [{"role": "user", "content": each} for each in (mark, [{"type": "text", "text": mark}])]
    # Some templates demand a system message, or content in parts.
    chats = [[user] for user in users] + [[system, user] for user in users]
    for chat in chats if tokenizer.chat_template else ():
        with suppress(TemplateError, TypeError):
            text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
            if mark in text:
                sides = text.partition(mark)[::2]
                return [tokenizer(each, add_special_tokens=False).input_ids for each in sides]
    return [[], []]


def _sampled(model: Any, scripts: Tensor, points: Tensor) -> Tensor:
    """Has the model fill in the scripts' free tokens, at a temperature of 1."""
    progress = tqdm(total=scripts[:, 1:].numel(), desc="Sampling", unit="token", disable=None)

    def filled_in(scripts: Tensor, points: Tensor) -> Tensor:
        def choose(so_far: Tensor, logits: Tensor) -> Tensor:
            progress.update(len(logits))
            place = so_far.shape[1]
            given = scripts[:, place].to(logits.device)
            chosen = torch.where(given == _FREE, draw(logits, points[:, place]), given)
            return torch.full_like(logits, -torch.inf).scatter_(1, chosen[:, None], 0.0)

        first = scripts[:, :1].to(device_of(model))
        runs: Tensor = model.generate(
            first,
            attention_mask=torch.ones_like(first),
            max_new_tokens=scripts.shape[1] - 1,
            logits_processor=transformers.LogitsProcessorList([choose]),
        )
        return runs.cpu()

    # The model's own settings would stop at the end of a text, and penalize repeats.
    own, model.generation_config = model.generation_config, transformers.GenerationConfig()
    try:
        parts = (each.split(SAMPLED_TOGETHER) for each in (scripts, points))
        return torch.cat(list(map(filled_in, *parts)))
    finally:
        model.generation_config = own
        progress.close()


def device_of(model: Any) -> torch.device:
    """The device that takes a model's input. One whose embedding is offloaded takes any."""
    device: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def draw(logits: Tensor, points: Tensor) -> Tensor:
    """The token at which each row's distribution adds up to its point, which is from 0 to 1."""
    totals = logits.float().softmax(-1).cumsum(-1)
    if not totals[:, -1].isfinite().all():
        raise ValueError("the model predicts NaN: if it runs in float16, try another --dtype")
    points = points.to(totals.device)[:, None] * totals[:, -1:]
    return torch.searchsorted(totals, points, right=True)[:, 0].clamp(max=logits.shape[-1] - 1)
