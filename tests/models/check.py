"""Converts real models, and checks the results. It fetches them from the Hugging Face Hub.

With --quick it needs only Python. Without, it also loads each result in transformers, and needs
requirements.txt.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LINEAR_WEIGHTS = 210
OTHERS = ["EleutherAI/pythia-70m", "google/flan-t5-small", "sentence-transformers/all-MiniLM-L6-v2"]
FOLDER_SCHEMES = [
    "mxfp4",
    "mxfp6_e2m3",
    "mxfp8_e4m3",
    "nvfp4",
    "fp8_tensor",
    "fp8_row",
    "fp8_128x128",
]
# transformers misreads experts in the rest: see docs/models.md.
EXPERT_SCHEMES = ["mxfp4", "mxfp6_e2m3", "fp8_tensor", "fp8_row"]
# Bounds on the pooled SQNR in dB. The first two hold torchao's figures.
SQNR = {
    ("mxfp4", "floor"): (18.585, 18.595),
    ("nvfp4", "amax"): (20.455, 20.485),
    ("mxfp4", "search"): (18.88, 19),
    ("mxfp6_e2m3", "search"): (30.9, 31),
    ("mxfp8_e4m3", "search"): (31.5, 32),
    ("nvfp4", "search"): (21.7, 22),
    ("fp8_tensor", "amax"): (31.5, 32),
    ("fp8_row", "amax"): (31.5, 32),
    ("fp8_128x128", "amax"): (31.5, 32),
}
HIGHEST_PERPLEXITY = {"mxfp4": 22, "nvfp4": 16.9, "mxfp8_e4m3": 15.4, "fp8_row": 15.4}


class Checks:
    def __init__(self, binary, scratch):
        self.binary, self.scratch, self.failures = binary, scratch, 0

    def expect(self, holds, claim):
        print("ok    " if holds else "FAILED", claim, flush=True)
        self.failures += not holds

    def run(self, *arguments):
        command = [self.binary, *arguments, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def quantize(self, model, scheme, *options, into="quantized"):
        folder = self.scratch / Path(model).name / into
        folder.parent.mkdir(exist_ok=True)
        return folder, self.run("quantize", model, folder, "--force", "--scheme", scheme, *options)

    def dequantize(self, quantized):
        folder = quantized.with_name(f"{quantized.name}-decoded")
        self.run("dequantize", quantized, folder, "--force")
        return folder

    def fetch(self, model):
        return Path(next(iter(self.run("inspect", model)["files"]))).parent


def shapes(folder):
    """Each stored tensor's type and shape, read without mxcast."""
    with open(folder / "model.safetensors", "rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
    header.pop("__metadata__", None)
    return {name: (entry["dtype"], entry["shape"]) for name, entry in header.items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def check_files(checks, smol):
    original = shapes(smol)
    modules = {name.removesuffix(".weight") for name in original}
    for (scheme, rule), (lowest, highest) in SQNR.items():
        folder, report = checks.quantize(smol, scheme, "--scale-rule", rule)
        sqnr = checks.run("compare", smol, folder)["pooled"]["sqnr_db"]
        checks.expect(
            lowest <= sqnr <= highest and abs(sqnr - report["pooled"]["sqnr_db"]) < 1e-3,
            f"{scheme} with {rule} has {sqnr:.2f} dB, as it reports: {lowest} to {highest}",
        )
        config = json.loads((folder / "config.json").read_text())
        kept = modules & set(config["quantization_config"]["ignore"])
        stored = shapes(folder)
        scaled = {module for module in modules if f"{module}.weight_scale" in stored}
        checks.expect(
            len(scaled) == LINEAR_WEIGHTS and scaled == modules - kept,
            f"{scheme} has scales for each linear layer, and lists every other module",
        )

    folder, _ = checks.quantize(smol, "nvfp4")
    alone, _ = checks.quantize(smol, "nvfp4", "--threads", "1", into="alone")
    checks.expect(contents(folder) == contents(alone), "one thread writes the same files")
    decoded = checks.dequantize(folder)
    configs = [json.loads((model / "config.json").read_text()) for model in (smol, decoded)]
    checks.expect(
        shapes(decoded) == original and configs[0] == configs[1],
        "dequantize restores the tensors' names, types and shapes, and the config",
    )


def check_loading(checks, smol):
    import loading

    print(f"       unquantized, the perplexity is {loading.perplexity(smol):.2f}")
    for scheme in FOLDER_SCHEMES:
        found = loading.perplexity(checks.quantize(smol, scheme)[0])
        highest = HIGHEST_PERPLEXITY.get(scheme, 15.6)
        checks.expect(found <= highest, f"{scheme} has perplexity {found:.2f}: {highest} at most")

    others = [checks.fetch(name) for name in OTHERS]
    mixtures = loading.save_random_models(checks.scratch / "random")
    for model, scheme in [*product(others, FOLDER_SCHEMES), *product(mixtures, EXPERT_SCHEMES)]:
        folder, report = checks.quantize(model, scheme)
        ours, theirs = (loading.weights(path) for path in (checks.dequantize(folder), folder))
        name, gap = loading.architecture(model), loading.largest_gap(ours, theirs)
        checks.expect(
            gap <= loading.ROUNDING,
            f"{name} loads in {scheme}; its {report['converted']} weights decode as in mxcast",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out what needs PyTorch")
    parser.add_argument("--binary", default="mxcast", help="the mxcast to check")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(arguments.binary, Path(scratch))
        smol = checks.fetch(SMOL)
        check_files(checks, smol)
        if not arguments.quick:
            check_loading(checks, smol)
    sys.exit(f"{checks.failures} failed" if checks.failures else 0)


if __name__ == "__main__":
    main()
