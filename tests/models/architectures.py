"""Converts every architecture of transformers, small and random, and loads the results.

`check` requires that a plain `from_pretrained` runs and agrees with `mxcast dequantize`, or else
fails with an error that mxcast has foretold. `generate` writes the table that mxcast needs for
this; it runs cargo.
"""

import argparse
import gc
import os
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import loading
import samples
import sources
import table
import tiny
import torch
import transformers
from command import FOLDER_SCHEMES, Mxcast
from trials import FAILS, MIXED, NOTHING, RUNS, UNIFORM, UNTRIED, WRONG, Case, try_cases

LEAST_SHARE = 0.85
NEEDLESS, WARNED, UNFORETOLD = "runs, warned", "fails, warned", "FAILS UNWARNED"
VERDICTS = [RUNS, NEEDLESS, WARNED, UNFORETOLD, WRONG, NOTHING, UNTRIED]
# One of each kind that a rule or a column of the table is for.
SAMPLE = """bert gemma3 gpt_oss granitemoe laguna llama llama4_text mamba mixtral nomic_bert
phimoe qwen3_5_moe_text t5 vit whisper""".split()

OTHER_SCHEMES = [
    Case("bf16", f"--scheme {scheme}")
    for scheme in FOLDER_SCHEMES
    if Case("bf16", f"--scheme {scheme}") not in UNIFORM
]
STACKS = [Case("stacks", f"--scheme {scheme}") for scheme in ("mxfp4", "fp8_row")]


def cases(source, *options):
    return [Case(source, each) for each in options]


def choices_for_experts(source, experts):
    return cases(
        source,
        f"--scheme fp8_row --scheme-for {experts}=mxfp4",
        f"--scheme nvfp4 --scheme-for {experts}=fp8_row",
        f"--scheme nvfp4 --exclude {experts}",
        f"--scheme fp8_row --exclude {experts}",
        f"--scheme mxfp8_e4m3 --exclude {experts}",
        f"--scheme mxfp4 --include {experts}",
        f"--scheme mxfp4 --exclude *.0.{experts}.*",
        f"--scheme fp8_row --exclude *.0.{experts}.*",
    )


# What only some architectures are put through.
VARIANTS = {
    "llama": [
        *cases(
            "bf16",
            "--scheme nvfp4 --scheme-for *self_attn*=fp8_row",
            "--scheme nvfp4 --scheme-for *embed_tokens*=nvfp4 --scheme-for lm_head.weight=nvfp4",
            "--scheme nvfp4 --scheme-for *embed_tokens*=fp8_row",
            "--scheme nvfp4 --scheme-for *embed_tokens*=fp8_row --activations none",
            "--scheme nvfp4 --scheme-for lm_head.weight=fp8_row",
            "--scheme nvfp4 --exclude *v_proj*",
            "--scheme mxfp4 --activations dynamic",
            "--scheme fp8_128x128 --activations none",
        ),
        *cases(
            "f32",
            "--scheme nvfp4 --scheme-for *self_attn*=fp8_row",
            "--scheme fp8_tensor --scheme-for *self_attn*=fp8_row",
            "--scheme mxfp8_e4m3",
        ),
    ],
    # Its head is its embedding.
    "gemma2": cases(
        "bf16",
        "--scheme fp8_row --scheme-for *embed_tokens*=fp8_row",
        "--scheme nvfp4 --scheme-for *embed_tokens*=nvfp4",
        "--scheme nvfp4 --scheme-for *embed_tokens*=fp8_row",
    ),
    "mixtral": choices_for_experts("bf16", "*.experts*"),
    "deepseek_v3": cases("bf16", "--scheme mxfp4 --scheme-for *shared_experts*=fp8_row"),
    "qwen3_5_moe_text": choices_for_experts("stacks", "*.experts*"),
    "llama4_text": choices_for_experts("bf16", "*.experts*"),
    "granitemoe": choices_for_experts("bf16", "*put_linear*"),
    "gpt_oss": choices_for_experts("bf16", "*.experts*"),
}


def cases_of(work, name):
    found = [*UNIFORM, MIXED]
    if (work / name / "stacks").exists():
        found += STACKS
    return found + (OTHER_SCHEMES if name in SAMPLE else []) + VARIANTS.get(name, [])


def check(mxcast, work, surveys, unbuilt, is_whole):
    """Returns the faults."""
    tallies = {title: Counter() for title in [*map(str, UNIFORM), "all six", "mixed", "others"]}
    faults = [f"{name} cannot be built" for name in unbuilt if not is_whole]
    for name in surveys:
        trials = try_cases(mxcast, work / name, cases_of(work, name))
        is_known = all(trial.is_known for trial in trials)
        if all(trial.outcome == UNTRIED for trial in trials):
            if is_known or not is_whole:
                faults.append(f"{name} does not run even unquantized: {trials[0].detail}")
        elif not is_known:
            faults.append(f"{name} is not in the table")
        for trial in trials:
            verdict = verdict_of(trial)
            if verdict not in (RUNS, NOTHING):
                print(f"{name}, {trial.case}: {verdict}: {trial.detail or trial.warning}")
            if verdict in (UNFORETOLD, WRONG):
                faults.append(f"{name} {verdict.lower()} in {trial.case}")
            titles = ["mixed"] if trial.case == MIXED else ["others"]
            for title in [str(trial.case), "all six"] if trial.case in UNIFORM else titles:
                tallies[title][verdict] += 1

    print(f"\n{len(surveys)} architectures were built, and {len(unbuilt)} could not be.")
    print(f"{'':22}", *VERDICTS, "share", sep=" | ")
    for title, tally in tallies.items():
        counts = (f"{tally[verdict]:{len(verdict)}}" for verdict in VERDICTS)
        print(f"{title:22}", *counts, f"{share(tally):.1%}", sep=" | ")
    # The sample is mostly hard cases, so it is held to what the table foretells instead.
    if is_whole and share(tallies["all six"]) < LEAST_SHARE:
        faults.append(f"under {LEAST_SHARE:.0%} run")
    if not is_whole and (count := tallies["all six"][NEEDLESS]):
        faults.append(f"{count} conversions run despite a warning")
    return faults


def verdict_of(trial):
    if trial.outcome == FAILS:
        return WARNED if trial.warning else UNFORETOLD
    return NEEDLESS if trial.outcome == RUNS and trial.warning else trial.outcome


def share(tally):
    """Of the conversions that were written, and whose plain model runs."""
    running = tally[RUNS] + tally[NEEDLESS]
    return running / max(running + tally[WARNED] + tally[UNFORETOLD] + tally[WRONG], 1)


def warm_up(scratch):
    """transformers imports much on first use. Done here, forked processes inherit it."""
    sources.save(scratch, "llama")
    samples.run(loading.load(scratch / "bf16"))
    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["check", "generate"])
    parser.add_argument("types", nargs="*", help="check only these model types")
    parser.add_argument("--quick", action="store_true", help="check only a fixed sample")
    parser.add_argument("--binary", default="mxcast", help="the mxcast to check")
    parser.add_argument("--work", type=Path, help="keep models and outcomes here, for a later run")
    arguments = parser.parse_args()
    chosen = arguments.types + (sorted({*SAMPLE, *VARIANTS}) if arguments.quick else [])
    if chosen and arguments.mode == "generate":
        parser.error("generate takes every architecture")

    warnings.simplefilter("ignore")
    # PyTorch's pool of threads does not survive a fork, and the loader's threads race to remake it.
    torch.set_num_threads(1)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)) / transformers.__version__
        names = chosen or tiny.model_types()
        warm_up(Path(scratch))
        surveys = {name: sources.prepare(work, name) for name in names}
        unbuilt = {name: surveys.pop(name)["error"] for name in names if "error" in surveys[name]}
        for name, error in unbuilt.items():
            print(f"{name} cannot be built: {error}")
        if arguments.mode == "generate":
            table.generate(work, surveys)
        elif faults := check(Mxcast(arguments.binary), work, surveys, unbuilt, not chosen):
            sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
