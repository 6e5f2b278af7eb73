"""Measures how far a converted language model's predictions are from the original's."""

import argparse
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from tqdm import tqdm

from . import _language
from .torch import load_model

__all__ = ["Comparison", "evaluate"]

# Not calibration's, so that a model is not judged on the text that it was fitted to.
_SEED = 1


@dataclass(frozen=True)
class Comparison:
    """Means over every token that was predicted, which is all but each run's first."""

    tokens: int
    kl_divergence: float
    """From the original's distribution to the converted model's, in nats."""
    top_token_agreement: float
    """The share of predictions in which both find the same token likeliest."""
    original_perplexity: float
    converted_perplexity: float


def evaluate(original: Any, converted: Any, batches: Iterable[torch.Tensor]) -> Comparison:
    """Runs two of transformers' causal language models on matrices of token ids, with no padding.

    They must be in evaluation mode, and may be on different devices.
    """
    tokens, sums = 0, torch.zeros(4, dtype=torch.float64)
    with torch.no_grad():
        for ids in batches:
            if ids.dim() != 2:
                raise ValueError(f"a batch must be a matrix of token ids, not {tuple(ids.shape)}")
            first = _log_probabilities(original, ids)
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
                -first.gather(1, labels),
                -second.gather(1, labels),
            ]
            tokens += len(labels)
            sums += torch.stack([figures.cpu().double().sum() for figures in each])
    if tokens == 0:
        raise ValueError("nothing was predicted: a run needs at least 2 tokens")
    means = sums / tokens
    return Comparison(tokens, *means[:2].tolist(), *means[2:].exp().tolist())


def _log_probabilities(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """A row for each token that has a next one."""
    device = "cpu" if model.device.type == "meta" else model.device
    logits: torch.Tensor = model(input_ids=ids.to(device), use_cache=False).logits
    return logits[:, :-1].flatten(0, 1).float().log_softmax(1)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mxcast.evaluate", description=__doc__)
    parser.add_argument("original", metavar="ORIGINAL", help="a folder, or a Hugging Face id")
    parser.add_argument("converted", metavar="CONVERTED", help="the same, quantized or plain")
    _language.add_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args(arguments)
    with _language.errors_as_exit():
        text = _language.read(args.text)
        original = _language.load(args.original, args.device, args.dtype)
        converted = _load_converted(args.converted, args.device, original.dtype)
        batches = _language.batches(original, args.original, text, args.tokens, _SEED)
        progress = tqdm(batches, "Comparing", unit="batch", disable=None)
        found = evaluate(original, converted, progress)
    if args.json:
        # JSON has no NaN or Inf.
        figures = asdict(found).items()
        print(json.dumps({key: each if math.isfinite(each) else None for key, each in figures}))
        return
    print(f"Predicted tokens  {found.tokens}, of {args.text or 'text that the original sampled'}")
    print(f"KL divergence     {found.kl_divergence:.4f}")
    print(f"Same top token    {found.top_token_agreement:.1%}")
    print(f"Perplexity        {found.original_perplexity:.3f} -> {found.converted_perplexity:.3f}")


def _load_converted(source: str, device: str, dtype: torch.dtype) -> Any:
    """mxcast reads the weights, since transformers misreads some, such as NVFP4 experts."""
    model = load_model(source, dtype=dtype, packed=False)
    return model if device == "auto" else model.to(device)


if __name__ == "__main__":
    main()
