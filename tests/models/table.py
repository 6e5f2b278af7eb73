"""Generates mxcast's table of architectures.

mxcast is built with an empty table, so that its choice of layers rests on its rules alone. That
choice is compared with the real modules. It is built again with the corrections, and each of its
conversions is loaded. The table has a row for each model type that could be run, with these cells:

1. The model type.
2. How transformers holds its experts: `merged` into stacks from the names that mxcast writes, as
   `modules`, or `stacked` under other names.
3. `decoding`, if the loader cuts or joins a quantized matrix, which it cannot also decode as it
   loads. Then the cases that fail although mxcast's rules expect them to run: `packed` (4 or 6
   bits), `unpacked` (8 bits) and `mixed`.
4. Endings of the modules that pass for linear layers and are none. `#` is any number, and a
   leading `^` asks for the whole name.
5. Endings to add to `ignore`, for kept linear layers whose names only the loaded model has.
6. Endings of the linear layers that the loader misplaces if they are quantized.
"""

import glob
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import transformers
from command import Mxcast, NothingToQuantize
from compressed_tensors.utils.match import match_name
from trials import FAILS, MIXED, UNIFORM, UNTRIED, WRONG, try_cases

ROOT = Path(__file__).resolve().parents[2]
TABLE = ROOT / "checkpoint/src/policy/architectures.tsv"
HEADING = f"""\
# From `tests/models/architectures.py generate`, with transformers {transformers.__version__}.
# tests/models/table.py describes the columns: type, experts, failures, plain, ignored, astray.
"""


def generate(work, surveys):
    before = TABLE.read_text()
    try:
        mxcast, rows = build_with(work, {}), {}
        for name, survey in surveys.items():
            rows[name] = [[survey["experts"]], *corrections(mxcast, work / name / "bf16", survey)]
        mxcast = build_with(work, rows)
        for name in surveys:
            trials = try_cases(mxcast, work / name, [*UNIFORM, MIXED])
            if all(trial.outcome == UNTRIED for trial in trials):
                del rows[name]
                continue
            rows[name][1] += failures(trials)
            print(name, *rows[name][1], flush=True)
    except BaseException:
        TABLE.write_text(before)
        raise
    build_with(work, rows)


def build_with(work, rows):
    lines = ["\t".join([name, *map(" ".join, cells)]).rstrip() for name, cells in rows.items()]
    TABLE.write_text(HEADING + "".join(f"{line}\n" for line in lines))
    command = ["cargo", "build", "-p", "mxcast-cli", "--message-format=json"]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    (binary,) = filter(None, (json.loads(line).get("executable") for line in output.splitlines()))
    return Mxcast(shutil.copy(binary, work))  # Another build may replace cargo's.


def failures(trials):
    def kind(case):
        return "mixed" if case.is_mixed else "unpacked" if "fp8" in case.options else "packed"

    surprises = (each for each in trials if each.outcome in (FAILS, WRONG) and not each.warning)
    return sorted({kind(trial.case) for trial in surprises})


def corrections(mxcast, source, survey):
    """The last four cells of a row, as far as they follow from the modules."""
    modules = survey["modules"]
    chosen, _ = convert(mxcast, source, [])
    wrong = {
        name
        for name in chosen & modules.keys()
        if not modules[name]["is_linear"] and not modules[name]["is_merged"]
    }
    plain = distinct_endings(wrong, chosen - wrong)

    chosen, ignore = convert(mxcast, source, wrong)
    if not chosen:
        return [], plain, [], []
    fates = [modules[name] for name in chosen & modules.keys()]
    is_reshaped = any(fate["is_converted"] and not fate["is_merged"] for fate in fates)
    quantized = {part for fate in fates for part in fate["loaded"]}
    missed = {
        name
        for name in survey["linear"]
        if name not in quantized and not any(match_name(name, entry) for entry in ignore)
    }
    # `ignore` cannot ask for a whole name that is a pattern's ending, so those are left out.
    ignored = [end for end in distinct_endings(missed, chosen | quantized) if end[0] != "^"]
    astray = set(survey["astray"])
    return ["decoding"] * is_reshaped, plain, ignored, distinct_endings(astray, chosen - astray)


def convert(mxcast, source, kept):
    """The modules that are quantized, and the config's `ignore`. This scheme takes any shape."""
    options = [f"--exclude={glob.escape(name)}.weight" for name in kept]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            report = mxcast.quantize(source, Path(scratch, "out"), "--scheme=fp8_row", *options)
        except NothingToQuantize:
            return set(), []
        config = json.loads(Path(scratch, "out", "config.json").read_text())
    chosen = {name.removesuffix(".weight") for name in report["quantized"]}
    return chosen, config["quantization_config"]["ignore"]


def distinct_endings(names, others):
    """For each name, the shortest and most general ending that none of `others` has."""

    def endings(name):
        for form in (re.sub(r"\b\d+\b", "#", name), name):
            words = form.split(".")
            for start in reversed(range(len(words))):
                if re.search("[A-Za-z]", ending := ".".join(words[start:])):
                    yield ending
        yield f"^{name}"

    taken = {ending for other in others for ending in endings(other)}
    return sorted({next(end for end in endings(name) if end not in taken) for name in names})
