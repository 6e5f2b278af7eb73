"""Loads transformers' language architectures packed, small and random. It needs the mxcast package.

Each must hold the weights that `mxcast dequantize` gives, run as they do and be saved as the
command writes them, or else raise.
"""

import argparse
import os
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import loading
import mxcast
import samples
import sources
import tiny
import torch
import transformers
from architectures import SAMPLE, warm_up
from isolation import Crash, isolated
from mxcast.torch import MxcastConfig, PackedWeight, _models, _products, load_model
from safetensors.torch import load_file
from transformers.models.auto import modeling_auto

LEAST_SHARE = 0.97
PACKED, PARTLY, RAISES, WRONG = "packed", "partly decoded", "raises", "WRONG"
UNTRIED, NOTHING = "does not run plain", "nothing to pack"
LANGUAGE = {
    *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    *modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    *modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}


def decoded_state(model):
    state = model.state_dict().items()
    return {name: x.dequantize() if isinstance(x, PackedWeight) else x for name, x in state}


def runs_as(model, expected):
    if loading.distance(samples.run(model), expected) <= loading.OUTPUT_TOLERANCE:
        return True
    # A model that picks experts can turn the rounding of x into any difference. Without it, none
    # may remain.
    facts = _products.FACTS
    _products.FACTS = {name: each._replace(has_matmul=False) for name, each in facts.items()}
    try:
        return loading.distance(samples.run(model), expected) <= 1e-3
    finally:
        _products.FACTS = facts


def outcome(plain, scratch):
    """A verdict and its reason."""
    converted, decoded, saved = (Path(scratch, name) for name in ("converted", "decoded", "saved"))
    try:
        mxcast.convert(plain, converted, "nvfp4", engines="mxcast", progress=lambda *_: None)
    except RuntimeError as error:
        return NOTHING, str(error)
    mxcast.convert(converted, decoded, None, progress=lambda *_: None)
    try:
        expected = samples.run(reference := loading.load(decoded))
    except Exception as error:
        return UNTRIED, str(error)

    config, model_class = MxcastConfig("nvfp4", engines="mxcast"), _models.class_of(plain, {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.manual_seed(0)
        streamed = model_class.from_pretrained(plain, quantization_config=config)
    torch.manual_seed(0)
    loaded = model_class.from_pretrained(converted, quantization_config=config)
    for model in (streamed, loaded):
        for name, weight in decoded_state(model).items():
            if not torch.equal(weight, reference.state_dict()[name]):
                return WRONG, f"{name} has other values"
    if not runs_as(loaded, expected) and loading.is_repeatable(decoded):
        return WRONG, "its output differs"

    loaded.save_pretrained(saved)
    is_whole = not any("held decoded" in str(each.message) for each in caught)
    ours, theirs = (load_file(each / "model.safetensors") for each in (saved, converted))
    if is_whole and ours.keys() != theirs.keys():
        return WRONG, f"saving changes {min(ours.keys() ^ theirs.keys())}"
    for name, weight in decoded_state(load_model(saved)).items():
        if not torch.equal(weight, reference.state_dict()[name]):
            return WRONG, f"{name} is saved with other values"
    return PACKED if is_whole else PARTLY, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="check only these model types")
    parser.add_argument("--quick", action="store_true", help="check only a fixed sample")
    parser.add_argument("--work", type=Path, help="where architectures.py keeps its models")
    arguments = parser.parse_args()
    chosen = arguments.types + [name for name in SAMPLE if arguments.quick and name in LANGUAGE]

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    tally = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)) / transformers.__version__
        warm_up(Path(scratch))
        for name in chosen or sorted(LANGUAGE.intersection(tiny.model_types())):
            if "error" in sources.prepare(work, name):
                tally[UNTRIED] += 1
                continue
            with tempfile.TemporaryDirectory() as folders:
                try:
                    verdict, reason = isolated(outcome, work / name / "f32", folders)
                except Crash as crash:
                    verdict, reason = WRONG if "process ended" in str(crash) else RAISES, crash
            tally[verdict] += 1
            if verdict != PACKED:
                print(f"{name}: {verdict}: {str(reason)[:200]}", flush=True)
    tried = sum(tally[verdict] for verdict in (PACKED, PARTLY, RAISES, WRONG))
    print(f"{dict(tally)}: {tally[PACKED] / max(tried, 1):.1%} load packed")
    if tally[WRONG] or (
        tally[RAISES] or not tried if chosen else tally[PACKED] < LEAST_SHARE * tried
    ):
        sys.exit("too few are right")


if __name__ == "__main__":
    main()
