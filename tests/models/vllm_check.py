"""Gives converted models to vLLM's loader, and checks that mxcast foretells what happens.

It needs no GPU: see vllm_pretence.py. install_vllm.sh makes its environment.
"""

import argparse
import math
import multiprocessing
import re
import sys
import tempfile
from pathlib import Path

from command import FOLDER_SCHEMES, Mxcast, refusal
from isolation import Crash, isolated
from vllm_models import MODELS, STACKED, save, save_calibration
from vllm_pretence import pretend

CARDS = [80, 90, 100]
FIRST_WITH_FP8, FIRST_WITH_FP4 = 89, 100
# vLLM has no sparse attention for older cards, so it refuses even the plain model there.
FIRST_CARD = {"glm-5": 90}
FP8_SCHEMES = [scheme for scheme in FOLDER_SCHEMES if scheme.startswith("fp8")]
# Marlin and Humming are the fallbacks for cards that cannot multiply FP8.
W8A8 = r"W8A8Fp8\w*/(?!Marlin|Humming)\w+"
# E4M3 changes a product by about 3%. Matrices in the wrong place change it by 140%.
SKETCH_TOLERANCE = 0.1

CALIBRATED = ["llama", "qwen3-moe", "qwen3.5-moe"]

# A model, mxcast's options, and whether vLLM has to take the result.
CASES = [
    *[
        (model, f"--scheme {scheme}", scheme != "mxfp6_e2m3")
        for model in MODELS
        for scheme in FOLDER_SCHEMES
    ],
    ("llama", "--scheme nvfp4 --scheme-for *self_attn*=fp8_row", True),
    ("llama", "--scheme mxfp4 --scheme-for *.0.*=fp8_128x128 --scheme-for *down_proj*=keep", True),
    ("llama", "--scheme nvfp4 --scheme-for lm_head.weight=fp8_row", True),
    ("llama", "--scheme nvfp4 --scheme-for lm_head.weight=nvfp4", True),
    ("llama", "--scheme mxfp4 --activations dynamic", True),
    *[
        (model, f"--scheme nvfp4 --calibration FILE{options}", True)
        for model in CALIBRATED
        for options in ["", " --activations static", " --bits 6", " --bits 6 --activations static"]
    ],
    ("mixtral", "--scheme fp8_row --scheme-for *.experts.*=nvfp4", True),
    ("mixtral", "--scheme nvfp4 --scheme-for *.1.*.experts.*=keep", True),
    ("deepseek-v3", "--scheme fp8_128x128 --scheme-for *.experts.*=nvfp4", True),
    ("deepseek-v3", "--scheme nvfp4 --scheme-for *shared_experts*=fp8_row", True),
    ("qwen3.5-moe", "--scheme fp8_row --scheme-for *.experts.*=nvfp4", True),
    ("llama-4", "--scheme fp8_row --scheme-for *.experts.*=mxfp4", True),
    ("granite-moe", "--scheme fp8_row --scheme-for *put_linear*=nvfp4", True),
    ("qwen3.5-moe", "--scheme nvfp4 --exclude *.experts.*", True),
    ("qwen3.5-moe", "--scheme nvfp4 --exclude *shared_expert.*", True),
    ("qwen3.5-moe", "--scheme nvfp4 --scheme-for *shared_expert.*=fp8_row", True),
    ("llama-4", "--scheme nvfp4 --exclude *.experts.*", True),
    ("granite-moe", "--scheme nvfp4 --exclude *put_linear*", True),
    *[
        (model, f"--scheme {scheme} --activations none", False)
        for model in ("llama", "qwen3-moe")
        for scheme in [*FP8_SCHEMES, "mxfp8_e4m3"]
    ],
    ("llama", "--scheme nvfp4 --exclude *v_proj*", False),
    ("llama", "--scheme nvfp4 --scheme-for *up_proj*=fp8_row", False),
    ("llama", "--scheme fp8_row --scheme-for *embed_tokens*=fp8_row", False),
    ("llama", "--scheme nvfp4 --scheme-for *embed_tokens*=nvfp4", False),
    ("llama-tied", "--scheme fp8_row --scheme-for *embed_tokens*=fp8_row", False),
    ("qwen3-moe", "--scheme nvfp4 --exclude *.experts.1.*", False),
    ("qwen3-moe", "--scheme fp8_row --scheme-for *.experts.*.down_proj.*=nvfp4", False),
]


def check_card(sm, work, conversions):
    """Runs in a process of its own, since vLLM remembers the card."""
    pretend(sm)
    import vllm_loading

    checked, failures, plain = 0, 0, {}
    for (model, options, must_load), folder, report in conversions:
        if sm < FIRST_CARD.get(model, 0):
            print(f"n/a    sm{sm} {model} {options}: vLLM needs sm{FIRST_CARD[model]}")
            continue
        if model not in plain:
            vllm_loading.import_for(work / model)
            plain[model] = isolated(vllm_loading.load, work / model)
        try:
            outcome = isolated(vllm_loading.load, folder)
        except Crash as crash:
            outcome = {"faults": [str(crash)]}
        foretold = refusal(report, "vLLM")
        if outcome["faults"]:
            wrong = [] if foretold and not must_load else ["unexpected"]
            detail = f"refused: {outcome['faults'][0]}"
        else:
            wrong = [f"mxcast warned that {foretold}"] if foretold else []
            wrong += check_loaded(sm, model, options, outcome, plain[model])
            detail = " ".join(outcome["kernels"])
        status = f"FAILED ({'; '.join(wrong)})" if wrong else "ok    "
        print(status, f"sm{sm} {model} {options}: {detail}", flush=True)
        checked, failures = checked + 1, failures + bool(wrong)
    print(f"sm{sm}: {failures} of {checked} failed")
    sys.exit(bool(failures))


def check_loaded(sm, model, options, outcome, plain):
    """What is wrong with a model that loaded."""
    kernels, scheme = outcome["kernels"], options.removeprefix("--scheme ")
    if not kernels:
        yield "nothing is quantized"
    if scheme in FP8_SCHEMES and sm >= FIRST_WITH_FP8:
        # For experts with one scale each, vLLM has only its fallbacks.
        wanted = [kernel for kernel in kernels if scheme != "fp8_tensor" or "MoE" not in kernel]
        if not all(re.fullmatch(W8A8, kernel) for kernel in wanted):
            yield "not every layer is W8A8"
    if "static" in options and sm >= FIRST_WITH_FP4 and not outcome["has_fp4_activations"]:
        yield "no layer is W4A4"
    # Engines take gpt-oss's experts in MXFP4 alone.
    if scheme in (["mxfp4"] if model == "gpt-oss" else FOLDER_SCHEMES) and plain["experts"]:
        if not any("MoE" in kernel for kernel in kernels):
            yield "the experts are not quantized"
    if scheme == "fp8_row" and model in STACKED:
        theirs, ours = plain["experts"], outcome["experts"]
        if not math.dist(theirs, ours) < SKETCH_TOLERANCE * math.hypot(*theirs):
            yield "the experts are not where vLLM puts those of the plain model"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--sm", type=int, action="append", help="a compute capability, such as 90")
    parser.add_argument("--binary", default="mxcast", help="the mxcast to check")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}")
    models, mxcast = arguments.models or list(MODELS), Mxcast(arguments.binary)

    with tempfile.TemporaryDirectory() as scratch:
        work, conversions, statuses = Path(scratch), [], []
        for model in models:
            isolated(save, model, work / model)
            if model in CALIBRATED:
                isolated(save_calibration, work / model, work / "calibration")
            for case in (case for case in CASES if case[0] == model):
                folder = work / str(len(conversions))
                options = case[1].replace("FILE", str(work / "calibration")).split()
                report = mxcast.quantize(work / model, folder, *options)
                conversions.append((case, folder, report))
        for sm in arguments.sm or CARDS:
            card = multiprocessing.get_context("fork").Process(
                target=check_card, args=(sm, work, conversions)
            )
            card.start()
            card.join()
            statuses.append(card.exitcode)
    sys.exit("some checks failed" if any(statuses) else 0)


if __name__ == "__main__":
    main()
