"""Measures how far converted language models' predictions are from the original's."""

import argparse
import gc
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from tqdm import tqdm

from .torch import _language, _tokens, load_model
from .torch._activations import Rounding, rounding_inputs
from .torch._transformers.activations import declared_roundings

__all__ = ["Comparison", "evaluate"]

# Not calibration's, so that a model is not judged on the text that it was fitted to.
_SEED = 1
# Neighbouring tokens err together, so the bootstrap draws stretches of them.
_STRETCH, _RESAMPLES = 64, 2000

# Token ids, and the original's log probabilities for each that has a next one.
_Prediction = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Comparison:
    """Figures over every token that was predicted, which is all but each run's first."""

    tokens: int
    kl_divergence: float
    """The mean, from the original's distribution to the converted model's, in nats."""
    top_token_agreement: float
    """The share of predictions in which both find the same token likeliest."""
    original_perplexity: float
    converted_perplexity: float
    kl_low: float
    """With `kl_high`, a 95% interval for the mean on such text. NaN if there is too little."""
    kl_high: float
    kl_99th_percentile: float
    rounded_inputs: int
    """The weights whose activations were quantized too, as the checkpoint declares."""


def evaluate(original: Any, converted: Any, batches: Iterable[torch.Tensor]) -> Comparison:
    """Runs two of transformers' causal language models on matrices of token ids, with no padding.

    They must be in evaluation mode, and may be on different devices. If the second is packed, its
    activations are rounded as its checkpoint declares.
    """
    return _compare(_predictions(original, batches), converted, declared_roundings(converted))


def _predictions(model: Any, batches: Iterable[torch.Tensor]) -> Iterator[_Prediction]:
    for ids in batches:
        if ids.dim() != 2:
            raise ValueError(f"a batch must be a matrix of token ids, not {tuple(ids.shape)}")
        yield ids, _log_probabilities(model, ids)


def _log_probabilities(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """A row for each token that has a next one."""
    device = "cpu" if model.device.type == "meta" else model.device
    with torch.no_grad():
        logits: torch.Tensor = model(input_ids=ids.to(device), use_cache=False).logits
    return logits[:, :-1].flatten(0, 1).float().log_softmax(1)


def _compare(
    predictions: Iterable[_Prediction], converted: Any, roundings: Mapping[str, Rounding]
) -> Comparison:
    figures = [torch.zeros(4, 0, dtype=torch.float64)]
    for ids, first in predictions:
        with rounding_inputs(converted, roundings):
            second = _log_probabilities(converted, ids).to(first.device)
        if first.shape != second.shape:
            sizes = f"{first.shape[1]} and {second.shape[1]}"
            raise ValueError(f"the models' vocabularies differ: they have {sizes} tokens")
        labels = ids[:, 1:].reshape(-1, 1).to(first.device)
        # A token that the original rules out adds nothing, though its term is 0 times Inf.
        terms = (first.exp() * (first - second)).masked_fill_(first == -torch.inf, 0.0)
        each = [
            terms.sum(1),
            first.argmax(1) == second.argmax(1),
            -first.gather(1, labels)[:, 0],
            -second.gather(1, labels)[:, 0],
        ]
        figures.append(torch.stack([of_tokens.cpu().double() for of_tokens in each]))
    table = torch.cat(figures, 1)
    divergences, means = table[0], table.mean(1)
    if len(divergences) == 0:
        raise ValueError("nothing was predicted: a run needs at least 2 tokens")
    divergence, agreement = means[:2].tolist()
    original_perplexity, converted_perplexity = means[2:].exp().tolist()
    low, high = _interval(divergences)
    tail = divergences.quantile(0.99).item()
    return Comparison(
        len(divergences),
        divergence,
        agreement,
        original_perplexity,
        converted_perplexity,
        low,
        high,
        tail,
        len(roundings),
    )


def _interval(divergences: torch.Tensor) -> list[float]:
    stretches = divergences.split(_STRETCH)
    if len(stretches) < 4:
        return [math.nan, math.nan]
    sums = torch.stack([each.sum() for each in stretches])
    lengths = torch.tensor([len(each) for each in stretches])
    generator = torch.Generator().manual_seed(0)
    draws = torch.randint(len(sums), (_RESAMPLES, len(sums)), generator=generator)
    means = sums[draws].sum(1) / lengths[draws].sum(1)
    ends: list[float] = means.quantile(means.new_tensor([0.025, 0.975])).tolist()
    return ends


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mxcast.evaluate", description=__doc__)
    parser.add_argument("original", metavar="ORIGINAL", help="a folder, or a Hugging Face id")
    parser.add_argument(
        "converted", metavar="CONVERTED", nargs="+", help="the same, quantized or plain"
    )
    _language.add_options(parser, 4096, "to spread the model")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each")
    args = parser.parse_args(arguments)
    exiting = _language.errors_as_exit("--device auto, or --dtype bfloat16")
    with exiting, TemporaryDirectory(prefix="mxcast-") as scratch:
        for source in args.converted:
            _language.config_of(source)  # A mistyped name should not cost the original's run.
        files, dtype = _record_original(args, Path(scratch))
        for source in args.converted:
            gc.collect()  # A model holds cycles, and the last one must be gone before the next.
            _show(args, source, _measure(source, args.device, dtype, files))


def _record_original(args: argparse.Namespace, folder: Path) -> tuple[list[Path], torch.dtype]:
    """Its predictions go to files, so that only one model is in memory at a time."""
    text = _tokens.read(args.text)
    model = _language.load(args.original, args.device, args.dtype)
    batches = _tokens.batches(model, args.original, text, args.tokens, _SEED)
    files = [folder / f"{number}.pt" for number in range(len(batches))]
    progress = tqdm(batches, "Predicting", unit="batch", disable=None)
    for file, (ids, found) in zip(files, _predictions(model, progress), strict=True):
        with file.open("wb") as out:
            torch.save((ids.cpu(), found.cpu()), out)
    return files, model.dtype


def _measure(source: str, device: str, dtype: torch.dtype, files: list[Path]) -> Comparison:
    """mxcast reads the weights, since transformers misreads some, such as NVFP4 experts."""
    model = load_model(source, dtype=dtype, device=None if device == "auto" else device)
    roundings = declared_roundings(model)
    if getattr(model, "is_quantized", False):
        # Packed layers round their inputs to int8, which no engine does.
        model.dequantize()
    progress = tqdm(files, "Comparing", unit="batch", disable=None)
    return _compare((torch.load(file, weights_only=True) for file in progress), model, roundings)


def _show(args: argparse.Namespace, source: str, found: Comparison) -> None:
    if args.json:
        # JSON has no NaN or Inf.
        figures = {
            key: each if math.isfinite(each) else None for key, each in asdict(found).items()
        }
        print(json.dumps({"model": source} | figures), flush=True)
        return
    interval = f" (95% interval: {found.kl_low:.4f} to {found.kl_high:.4f})"
    interval = "" if math.isnan(found.kl_low) else interval
    activations = (
        f"quantized for {found.rounded_inputs} weights" if found.rounded_inputs else "plain"
    )
    lines = [
        f"Predicted tokens  {found.tokens}, of {args.text or 'text that the original sampled'}",
        f"KL divergence     {found.kl_divergence:.4f}{interval}",
        f"Same top token    {found.top_token_agreement:.1%}",
        f"Perplexity        {found.original_perplexity:.3f} -> {found.converted_perplexity:.3f}",
        f"99th percentile   {found.kl_99th_percentile:.4f}, of the tokens' KL divergences",
        f"Activations       {activations}",
    ]
    print(*([source, *lines, ""] if len(args.converted) > 1 else lines), sep="\n", flush=True)


if __name__ == "__main__":
    main()
