"""Records what a language model's layers see, for `mxcast quantize --calibration`."""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from .. import _language
from ..torch import MxcastConfig
from . import calibrate

_SEED = 0


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mxcast.calibrate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a folder, or a Hugging Face id")
    parser.add_argument("out", metavar="OUT", type=Path, help="the safetensors file to write")
    _language.add_options(parser)
    parser.add_argument(
        "--no-sensitivity",
        action="store_true",
        help="skip the backward pass, which is slow, and serves only --bits and the report",
    )
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    args = parser.parse_args(arguments)
    with _language.errors_as_exit():
        _run(args)


def _run(args: argparse.Namespace) -> None:
    if args.out.is_dir():
        raise ValueError(f"{args.out} is a folder: name a file, such as calibration.safetensors")
    if args.out.exists() and not args.force:
        raise ValueError(f"{args.out} exists: --force replaces it")
    if not args.out.parent.is_dir():
        raise ValueError(f"cannot write {args.out}: there is no folder {args.out.parent}")
    text = _language.read(args.text)
    model = _language.load(args.model, args.device, args.dtype, MxcastConfig(dequantize=True))
    wants_gradients = not args.no_sensitivity
    if wants_gradients and any(parameter.is_meta for parameter in model.parameters()):
        # A backward pass would hold every weight at once.
        print("warning: the model is offloaded, so sensitivity is not recorded", file=sys.stderr)
        wants_gradients = False
    batches = _language.batches(model, args.model, text, args.tokens, _SEED)
    generator = torch.Generator().manual_seed(_SEED)

    def loss(output: Any) -> torch.Tensor:
        # With labels that the model draws itself, squared gradients estimate the Fisher
        # information, which is the curvature of the KL divergence from this model.
        logits = output.logits.flatten(0, -2).float()
        labels = _language.draw(logits.detach(), generator)
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    inputs = [{"input_ids": ids, "use_cache": False} for ids in batches]
    progress = tqdm(inputs, "Calibrating", unit="batch", disable=None)
    summary = calibrate(model, progress, args.out, loss=loss if wants_gradients else None)
    print(f"Wrote {args.out}: {summary.matrices} matrices, from {summary.tokens} tokens")
    if summary.unused:
        print(
            f"{summary.unused} saw no token, and will get the plain search. "
            "More --tokens may reach those that are experts."
        )


if __name__ == "__main__":
    main()
