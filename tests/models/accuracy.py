"""Calibrates a real model, and measures what each way of converting it loses.

It needs the mxcast package too.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import loading
import samples
import torch
import transformers
from check import SMOL, Checks
from command import refusal
from mxcast.evaluate import _compare, _predictions
from mxcast.torch import load_model
from mxcast.torch._transformers.activations import declared_roundings
from texts import TEXTS, record

# Each label's options, with FILE for the calibration file, and for SmolLM2 the most KL divergence
# as a share of the first's.
CASES = {
    "amax": ("nvfp4 --scale-rule amax", 1),
    "search": ("nvfp4", 0.85),
    "calibrated": ("nvfp4 --calibration FILE", 0.28),
    "--bits 5": ("nvfp4 --calibration FILE --bits 5", 0.22),
    "--bits 6": ("nvfp4 --calibration FILE --bits 6", 0.16),
    "static activations": ("nvfp4 --calibration FILE --activations static", 1.3),
    "MXFP4": ("mxfp4", 2.4),
    "MXFP4, calibrated": ("mxfp4 --calibration FILE", 0.7),
    "FP8": ("fp8_row --activations none", 0.1),
    "FP8, calibrated": ("fp8_row --activations none --calibration FILE", 0.04),
}
RUN = 256


def calibrated(model, out):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "mxcast.calibrate", model, out, "--device=cpu"], check=True
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"       calibrating took {time.perf_counter() - start:.0f} s and {peak:.1f} GiB")
    return out


def measure(predictions, folder):
    """The bytes of a folder's weights, its mean divergence, and words for that of each text."""
    model = load_model(folder, dtype=torch.float32)
    roundings = declared_roundings(model)
    model.dequantize()
    found = {
        kind: _compare(each, model, roundings).kl_divergence for kind, each in predictions.items()
    }
    size = sum(file.stat().st_size for file in Path(folder).glob("*.safetensors"))
    words = ", ".join(f"{kind} {each:.4f}" for kind, each in found.items())
    return size, sum(found.values()) / len(found), words


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--calibration", help="a file to use, in place of making one")
    parser.add_argument("--gptq", help="a folder that gptq.py wrote, to measure too")
    parser.add_argument("--json", type=Path, help="where to record the points for the plot")
    parser.add_argument("--binary", default="mxcast", help="the mxcast to check")
    arguments = parser.parse_args()
    name, points = arguments.model, {}
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    predictions = {
        kind: list(
            _predictions(original, tokenizer(text, return_tensors="pt").input_ids.split(RUN, 1))
        )
        for kind, text in TEXTS.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(arguments.binary, Path(scratch))
        file = arguments.calibration or calibrated(name, f"{scratch}/calibration.safetensors")
        for label, (options, most) in CASES.items():
            folder, report = checks.quantize(name, *options.replace("FILE", file).split())
            *points[label], words = measure(predictions, folder)
            share = points[label][1] / points["amax"][1]
            checks.expect(
                share <= most or name != SMOL,
                f"{label}: KL {points[label][1]:.4f} ({words}), a share of {share:.3f}",
            )
            if (estimate := report.get("activation_error")) is not None:
                times = points[label][1] / points["calibrated"][1]
                print(f"       that is {times:.2f} times, and the estimate was {1 + estimate:.2f}")
            if "nvfp4 --calibration" in options and not refusal(report, "transformers"):
                ours = load_model(folder, packed=False)
                loading.check_agreement(folder, ours, samples.run(ours))
    if arguments.gptq:
        *points["GPTQ"], words = measure(predictions, arguments.gptq)
        print(f"       GPTQ: KL {points['GPTQ'][1]:.4f} ({words})")
    record(arguments.json, "transformers", points)
    sys.exit(f"{checks.failures} failed" if checks.failures else 0)


if __name__ == "__main__":
    main()
