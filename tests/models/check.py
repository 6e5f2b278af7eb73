"""Converts real models, and checks the results. It fetches them from the Hugging Face Hub.

With --quick it needs only Python. Without, it also loads each result in transformers, and needs
requirements.txt.
"""

import argparse
import json
import struct
import sys
import tempfile
from pathlib import Path

from command import FOLDER_SCHEMES, Mxcast, refusal
from isolation import describe

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LINEAR_WEIGHTS = 210
OTHERS = [
    "EleutherAI/pythia-70m",
    "distilbert/distilbert-base-uncased",
    "google/flan-t5-small",
    "google/vit-base-patch16-224",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
]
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
        self.mxcast, self.scratch, self.failures = Mxcast(binary), scratch, 0

    def expect(self, holds, claim):
        print("ok    " if holds else "FAILED", claim, flush=True)
        self.failures += not holds

    def quantize(self, model, scheme, *options, into="quantized"):
        folder = self.scratch / Path(model).name / into
        folder.parent.mkdir(exist_ok=True)
        return folder, self.mxcast.quantize(model, folder, "--scheme", scheme, *options)

    def fetch(self, model):
        """The model's folder in the cache. Only a conversion fetches all of it."""
        self.quantize(model, "fp8_row")
        return Path(self.mxcast.run("inspect", model)["tensors"][0]["file"]).parent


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
        sqnr = checks.mxcast.run("compare", smol, folder)["pooled"]["sqnr_db"]
        checks.expect(
            lowest <= sqnr <= highest and abs(sqnr - report["pooled"]["sqnr_db"]) < 1e-3,
            f"{scheme} with {rule} has {sqnr:.2f} dB, as it reports: {lowest} to {highest}",
        )
        config = json.loads((folder / "config.json").read_text())
        kept = modules & set(config["quantization_config"]["ignore"])
        stored = shapes(folder)
        scaled = {module for module in modules if f"{module}.weight_scale" in stored}
        # Only down_proj has rows of whole tiles, which engines need.
        count = LINEAR_WEIGHTS // 7 if scheme == "fp8_128x128" else LINEAR_WEIGHTS
        checks.expect(
            len(scaled) == count and scaled == modules - kept,
            f"{scheme} has scales for each linear layer, and lists every other module",
        )

    folder, _ = checks.quantize(smol, "nvfp4")
    alone, _ = checks.quantize(smol, "nvfp4", "--threads", "1", into="alone")
    checks.expect(contents(folder) == contents(alone), "one thread writes the same files")
    decoded = checks.mxcast.dequantize(folder)
    configs = [json.loads((model / "config.json").read_text()) for model in (smol, decoded)]
    checks.expect(
        shapes(decoded) == original and configs[0] == configs[1],
        "dequantize restores the tensors' names, types and shapes, and the config",
    )


def check_loading(checks, smol):
    import loading
    import samples

    print(f"       unquantized, the perplexity is {loading.perplexity(smol):.2f}")
    for scheme in FOLDER_SCHEMES:
        found = loading.perplexity(checks.quantize(smol, scheme)[0])
        highest = HIGHEST_PERPLEXITY.get(scheme, 15.6)
        checks.expect(found <= highest, f"{scheme} has perplexity {found:.2f}: {highest} at most")

    for model in OTHERS:
        for scheme in FOLDER_SCHEMES:
            folder, report = checks.quantize(model, scheme)
            reference = loading.load(checks.mxcast.dequantize(folder))
            problem = refusal(report, "transformers")
            try:
                loading.check_agreement(folder, reference, samples.run(reference))
            except Exception as error:
                problem = describe(error)
            claim = f"{model} runs in {scheme}, with {report['converted']} weights as in mxcast"
            checks.expect(not problem, f"{claim}: {problem}" if problem else claim)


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
