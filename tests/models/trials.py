"""Converts a model, loads the result in transformers, and says what happened."""

import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import compressed_tensors
import loading
import samples
import torch
import transformers
from command import NothingToQuantize, refusal
from isolation import Crash, describe, isolated, remembered

RUNS, FAILS, NOTHING, UNTRIED = "runs", "fails", "nothing to quantize", "untried"
# It loads and runs with no error, and is another model than the one that was written.
WRONG = "RUNS WRONGLY"


@dataclass(frozen=True)
class Case:
    source: str  # A folder that sources.py saves.
    options: str
    # Whether the first block is in fp8_row instead.
    is_mixed: bool = False

    def __str__(self):
        return f"{self.source} {self.options}{' with fp8_row' * self.is_mixed}"


@dataclass
class Trial:
    case: Case
    outcome: str
    detail: str = ""
    # Why mxcast said that transformers will not run it.
    warning: str | None = None
    is_known: bool = True


UNIFORM = [
    Case(dtype, f"--scheme {scheme}")
    for scheme in ("nvfp4", "mxfp4", "fp8_row")
    for dtype in ("bf16", "f32")
]
MIXED = Case("bf16", "--scheme mxfp4", is_mixed=True)


def try_cases(mxcast, parent, cases):
    """Outcomes are remembered by the converted files' digest, so only what changed is loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        trials, pending = [], []
        for index, case in enumerate(cases):
            folder = Path(scratch, str(index))
            try:
                report = convert(mxcast, parent / case.source, folder, case)
            except NothingToQuantize:
                trials.append(Trial(case, NOTHING))
                continue
            trial = Trial(case, FAILS, warning=refusal(report, "transformers"))
            trial.is_known = "has not been tried" not in report["messages"]
            trials.append(trial)
            pending.append((trial, folder, parent / f"{digest(folder)}.json"))

        def load_all():
            for _, folder, record in pending:
                remembered(record, load_and_compare, mxcast, folder)

        crash = None
        if not all(record.exists() for *_, record in pending):
            try:
                isolated(load_all)
            except Crash as error:
                crash = error
        for trial, _, record in pending:
            if not record.exists():
                raise RuntimeError(f"{parent.name}, {trial.case}: {crash}")
            trial.outcome, trial.detail = remembered(record, None)
        return trials


def convert(mxcast, source, folder, case):
    options = case.options.split()
    if case.is_mixed:
        names = mxcast.quantize(source, folder, *options, "--dry-run")["quantized"]
        dense = [name for name in names if not re.search(r"\.experts\.|put_linear\.", name)]
        first = [name for name in dense if re.match(r"\D*\.0\.", name)]
        for name in first if 0 < len(first) < len(dense) else dense[:1]:
            options += ["--scheme-for", f"{name}=fp8_row"]
    return mxcast.quantize(source, folder, *options)


def digest(folder):
    """Of the files and of their loader. It does not cover these scripts."""
    packages = (torch, transformers, compressed_tensors)
    state = hashlib.sha256(" ".join(package.__version__ for package in packages).encode())
    for path in sorted(folder.iterdir()):
        state.update(path.read_bytes())
    return state.hexdigest()[:24]


def load_and_compare(mxcast, folder):
    decoded = mxcast.dequantize(folder)
    try:
        reference = loading.load(decoded)
        expected = samples.run(reference)
    except Exception as error:
        return UNTRIED, describe(error)
    try:
        loading.check_agreement(folder, reference, expected)
    except loading.Disagreement as error:
        if loading.misplaces_weights(decoded):
            return UNTRIED, "the loader misplaces weights of the plain model too"
        if not loading.is_repeatable(decoded):
            return UNTRIED, "the plain model's output differs from run to run"
        return WRONG, describe(error)
    except Exception as error:
        return FAILS, describe(error)
    return RUNS, ""
