"""Records what a language model's layers see, for `mxcast quantize --calibration`."""

import argparse
import hashlib
import json
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from .. import _native
from ..torch import _language, _tokens
from . import _ranks, _streaming
from ._file import join
from ._passes import Passes, check_room, in_words, save_whole
from ._ranks import Ranks
from ._recorder import prepared
from ._stages import Survey, survey

_SEED = 0
_TRIAL_TOKENS = 4


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mxcast.calibrate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a folder, or a Hugging Face id")
    parser.add_argument("out", metavar="OUT", type=Path, help="the safetensors file to write")
    _language.add_options(parser, 32768, "for a GPU if there is one")
    parser.add_argument(
        "--no-sensitivity",
        action="store_true",
        help="skip the backward pass: faster, but the model will have more error",
    )
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    args = parser.parse_args(arguments)
    with _language.errors_as_exit("--dtype bfloat16"), _ranks.joined() as ranks:
        _check_output(args.out, args.force)
        text, config = _tokens.read(args.text), _language.config_of(args.model)
        work = args.out.with_name(f"{args.out.name}.mxcast-work")
        folder = work / ranks.from_first(_identity(args, text, config, ranks)) / str(ranks.own)
        if ranks.is_first and folder.exists():
            print(f"Going on from {work}", file=sys.stderr)
        elif ranks.is_first and work.exists():
            if not args.force:
                raise ValueError(
                    f"{work} has the work of another command: "
                    "repeat that one to go on, or pass --force to start again"
                )
            shutil.rmtree(work)
        ranks.wait()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            _run(args, text, config, folder, ranks)
        except KeyboardInterrupt:
            sys.exit(f"Stopped. The same command goes on from {work}")
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(f"{error}. The same command goes on from {work}") from error
        except ValueError:
            # Another run would meet the same fault.
            shutil.rmtree(work, ignore_errors=True)
            raise
        finally:
            # Weights that had to be converted are written again by each run.
            shutil.rmtree(folder / "scratch", ignore_errors=True)
            if folder.is_dir() and not any(folder.iterdir()):
                shutil.rmtree(work if ranks.count == 1 else folder)
        ranks.wait()
        shutil.rmtree(work, ignore_errors=True)


def _check_output(out: Path, may_replace: bool) -> None:
    if out.is_dir():
        raise ValueError(f"{out} is a folder: name a file, such as calibration.safetensors")
    if out.exists() and not may_replace:
        raise ValueError(f"{out} exists: --force replaces it")
    if not out.parent.is_dir():
        raise ValueError(f"cannot write {out}: there is no folder {out.parent}")


def _identity(args: argparse.Namespace, text: object, config: Any, ranks: Ranks) -> str:
    """A digest of all that the result depends on, so that no run takes up another's work."""
    folder = Path(args.model)
    patterns = ("*.json", "*.jinja", "*model*.safetensors", "*.bin")
    files = sorted(file for each in patterns for file in folder.glob(each))
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    model: object = stamps or [args.model, getattr(config, "_commit_hash", None)]
    options = [args.tokens, args.device, args.dtype, args.no_sensitivity, ranks.count]
    versions = [_native.VERSION, transformers.__version__]
    return hashlib.sha256(json.dumps([model, text, options, versions]).encode()).hexdigest()[:16]


def _run(
    args: argparse.Namespace, text: _tokens.Text | None, config: Any, folder: Path, ranks: Ranks
) -> None:
    device, scratch = _own_device(args.device, ranks), folder / "scratch"
    scratch.mkdir(exist_ok=True)
    with torch.device("meta"):
        places = _streaming.device_map(
            transformers.AutoModelForCausalLM.from_config(config), device
        )
    # accelerate warns that the blocks are offloaded, which is the purpose here.
    logging.getLogger("accelerate.big_modeling").setLevel(logging.ERROR)
    model = _language.load(
        args.model, device, args.dtype, device_map=places, offload_folder=scratch
    )

    def as_batch(ids: torch.Tensor) -> dict[str, Any]:
        return {"input_ids": ids.to(device), "use_cache": False}

    def loss(place: int, output: Any) -> torch.Tensor:
        # With labels that the model draws itself, squared gradients estimate the Fisher
        # information, which is the curvature of the KL divergence from this model.
        logits = output.logits.flatten(0, -2).float()
        generator = torch.Generator().manual_seed(_SEED + 1 + ranks.own + place * ranks.count)
        labels = _tokens.draw(logits.detach(), torch.rand(len(logits), generator=generator))
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    with prepared(model), _streaming.whole_blocks(model):
        trial = as_batch(torch.arange(_TRIAL_TOKENS)[None] + 1)
        found = survey(model, trial, not args.no_sensitivity)
        if text is None:
            _announce(args, found, args.tokens, folder, ranks)
        if not (kept := folder / "batches.pt").exists():
            share = slice(ranks.own, None, ranks.count)
            with _streaming.cache_in_files(model, scratch / "cache"):
                own = _tokens.batches(model, args.model, text, args.tokens, _SEED, share)
        else:
            own = torch.load(kept, weights_only=True)
        if text is not None:
            _announce(args, found, sum(ids.numel() for ids in own) * ranks.count, folder, ranks)
        save_whole(own, kept)
        batches = list(map(as_batch, own))
        wanted = None if args.no_sensitivity else loss
        files = Passes(
            found.stages, batches, wanted, folder, ranks, shows_progress=ranks.is_first
        ).run()
    if ranks.is_first:
        summary = join(files, args.out)
        print(f"Wrote {args.out}: {summary.matrices} matrices, from {summary.tokens} tokens")
        if summary.unused:
            print(
                f"{summary.unused} saw no token, and will get the plain search. "
                "If they are experts, more --tokens may reach them."
            )


def _own_device(device: str, ranks: Ranks) -> str:
    """Under `torchrun`, each rank has the GPU of its number on its machine."""
    if device == "auto":
        device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if device == "cuda":
        number = int(os.environ.get("LOCAL_RANK", "0")) if ranks.count > 1 else 0
        return f"cuda:{number % torch.cuda.device_count()}"
    return device


def _announce(
    args: argparse.Namespace, found: Survey, tokens: int, folder: Path, ranks: Ranks
) -> None:
    """Says what the run will take, and fails if the disk has no room for it."""
    if not ranks.is_first:
        return
    # Sampling's keys and values take at most twice what the blocks' outputs do, and go first.
    outputs = found.stored_bytes * tokens // _TRIAL_TOKENS
    sampled = min(tokens, _tokens.SAMPLED_RUN * _tokens.SAMPLED_TOGETHER * ranks.count)
    cache = 0 if args.text else 2 * found.stored_bytes * sampled // _TRIAL_TOKENS
    needed = max(2 * found.file_bytes, found.file_bytes + outputs, cache)
    print(
        f"{args.out} will take at most {in_words(found.file_bytes)}, "
        f"and the work up to {in_words(needed)} beside it",
        file=sys.stderr,
    )
    if len(found.stages) == 1:
        print("warning: this model's blocks cannot run singly, so all are held", file=sys.stderr)
    done = sum(file.stat().st_size for file in folder.glob("*.*")) * ranks.count
    check_room(args.out.parent, needed - done)


if __name__ == "__main__":
    main()
