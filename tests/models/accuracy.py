"""Calibrates a real model, and measures what each way of converting it loses.

The text is passages.txt, which calibration does not see. It needs the mxcast package too.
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
from mxcast.evaluate import evaluate
from mxcast.torch import load_model

# mxcast's options, with FILE for the calibration file, and for SmolLM2 the most KL divergence as a
# share of the first's.
CASES = {
    "--scheme nvfp4 --scale-rule amax": 1,
    "--scheme nvfp4": 0.8,
    "--scheme nvfp4 --calibration FILE": 0.5,
    "--scheme nvfp4 --calibration FILE --bits 5": 0.35,
    "--scheme nvfp4 --calibration FILE --activations static": 0.5,
    "--scheme mxfp4": 2.2,
    "--scheme mxfp4 --calibration FILE": 1.9,
}


def calibrated(model, out):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "mxcast.calibrate", model, out, "--device=cpu"], check=True
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"       calibrating took {time.perf_counter() - start:.0f} s and {peak:.1f} GiB")
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--calibration", help="a file to use, in place of making one")
    parser.add_argument("--binary", default="mxcast", help="the mxcast to check")
    arguments = parser.parse_args()
    name = arguments.model
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    batches = loading.passages(name)
    with tempfile.TemporaryDirectory() as scratch:
        checks, first = Checks(arguments.binary, Path(scratch)), None
        file = arguments.calibration or calibrated(name, f"{scratch}/calibration.safetensors")
        for options, most in CASES.items():
            folder, report = checks.quantize(name, *options.replace("FILE", file).split()[1:])
            model = load_model(folder, dtype=torch.float32, packed=False)
            found = evaluate(original, model, batches)
            first = first or found.kl_divergence
            share = found.kl_divergence / first
            checks.expect(
                share <= most or name != SMOL,
                f"{options}: KL {found.kl_divergence:.4f}, a share of {share:.3f}; top token "
                f"{found.top_token_agreement:.1%}; perplexity {found.original_perplexity:.2f} "
                f"to {found.converted_perplexity:.2f}",
            )
            if "nvfp4 --calibration" in options and not refusal(report, "transformers"):
                ours = load_model(folder, packed=False)
                loading.check_agreement(folder, ours, samples.run(ours))
    sys.exit(f"{checks.failures} failed" if checks.failures else 0)


if __name__ == "__main__":
    main()
