"""Runs mxcast's GGUF files in llama.cpp, and measures them beside llama-quantize's.

It needs llama.cpp's programs on the path, and the converter from its source.
"""

import argparse
import logging
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from accuracy import calibrated
from check import SMOL, Checks
from isolation import isolated
from texts import TEXTS, record

# Text other than that which the files are judged on.
IMATRIX_TEXTS = sorted(Path(__file__).parents[2].glob("docs/*.md"))
SMALL = {
    "vocab_size": 49152,  # SmolLM2's, whose tokenizer they get.
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.08,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# With every expert chosen, rounding cannot change a token's route.
EXPERTS = {"num_experts_per_tok": 4, "moe_intermediate_size": 192}
MODELS = {
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "head_dim": 64},
    "olmo2": {},
    "granite": {},
    "starcoder2": {},
}


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def to_gguf(converter, smol, folder, out):
    def convert():
        # For some model types, transformers would change the borrowed tokenizer.
        tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
        transformers.AutoTokenizer.from_pretrained = lambda *_, **__: tokenizer
        logging.disable(logging.INFO)
        sys.path.insert(0, str(converter.parent))
        sys.argv = [str(converter), str(folder), "--outtype", "f16", "--outfile", str(out)]
        runpy.run_path(str(converter), run_name="__main__")

    isolated(convert)
    return out


def divergence_from(base, *limit):
    """A function that gives a file's KL divergence from `base`."""
    options = ["-c", 256, *limit, "--no-warmup", "--kl-divergence-base", base.with_name("logits")]
    (text := base.with_name("text")).write_text("\n\n".join(TEXTS.values()))
    run("llama-perplexity", "-m", base, "-f", text, *options)

    def divergence(file):
        printed = run("llama-perplexity", "-m", file, *options, "--kl-divergence")
        return float(re.search(r"Mean\s+KLD:\s+(\S+)", printed)[1])

    return divergence


def check_real_model(checks, arguments, smol):
    plain = to_gguf(arguments.converter, smol, smol, checks.scratch / "smol.gguf")
    out, imatrix, text = (checks.scratch / name for name in ("out.gguf", "imatrix.gguf", "manual"))
    text.write_text("".join(page.read_text() for page in IMATRIX_TEXTS))
    run("llama-imatrix", "-m", plain, "-f", text, "-o", imatrix, "--chunks", 16, "--no-ppl")
    file = arguments.calibration or calibrated(smol, checks.scratch / "calibration")
    divergence, points = divergence_from(plain), {}

    def measure(label):
        points[label] = size, found = out.stat().st_size, divergence(out)
        return f"{label}: KL {found:.4f} in {size / 1e6:.1f} MB"

    for kind in ["IQ4_XS", "Q4_K_M"]:
        run("llama-quantize", "--imatrix", imatrix, plain, out, kind)
        print(f"       {measure(kind)}")
    for scheme in ["nvfp4", "mxfp4"]:
        types = ["--tensor-type", f"attn_={scheme}", "--tensor-type", f"ffn_={scheme}"]
        run("llama-quantize", *types, plain, out, "Q8_0")
        print(f"       {measure(f'llama-quantize, {scheme}')}")
    for label, options, peer, most in [
        ("search", ["nvfp4"], "llama-quantize, nvfp4", 0.95),
        ("imatrix", ["nvfp4", "--calibration", imatrix], "llama-quantize, nvfp4", 0.65),
        ("calibrated", ["nvfp4", "--calibration", file], "IQ4_XS", 0.8),
        ("--bits 4.6", ["nvfp4", "--calibration", file, "--bits", "4.6"], "IQ4_XS", 0.75),
        ("--bits 5.5", ["nvfp4", "--calibration", file, "--bits", "5.5"], "Q4_K_M", 1),
        ("MXFP4", ["mxfp4"], "llama-quantize, mxfp4", 1),
        ("MXFP4, calibrated", ["mxfp4", "--calibration", file], "llama-quantize, mxfp4", 0.4),
    ]:
        checks.mxcast.quantize(plain, out, "--scheme", *options)
        words, share = measure(label), points[label][1] / points[peer][1]
        checks.expect(share <= most, f"{words}, {share:.3f} of the divergence of {peer}")
    record(arguments.json, "llama.cpp", points)


def save_small(model_type, smol, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL | MODELS[model_type])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(smol).save_pretrained(folder)


def check_small_model(checks, converter, smol, model_type):
    """Run packed, a file is far nearer to its decoded weights than those are to the plain ones."""
    save_small(model_type, smol, folder := checks.scratch / model_type)
    plain, out = to_gguf(converter, smol, folder, folder / "plain.gguf"), folder / "out.gguf"
    for scheme in ["nvfp4", "mxfp4"]:
        report = checks.mxcast.quantize(plain, out, "--scheme", scheme)
        divergence = divergence_from(checks.mxcast.dequantize(out), "--chunks", 1)
        near, far = divergence(out), divergence(plain)
        checks.expect(
            near < far / 10,
            f"{model_type} in {scheme}, {report['converted']} weights: KL {near:.5f}, of {far:.5f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("models", nargs="*", help=f"some of real, {', '.join(MODELS)}")
    parser.add_argument("--calibration", help="SmolLM2's, in place of making one")
    parser.add_argument("--json", type=Path, help="where to record the points for the plot")
    parser.add_argument("--binary", default="mxcast", help="the mxcast to check")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(arguments.binary, Path(scratch))
        smol = checks.fetch(SMOL)
        for model in arguments.models or [*MODELS, "real"]:
            if model == "real":
                check_real_model(checks, arguments, smol)
            else:
                check_small_model(checks, arguments.converter, smol, model)
    sys.exit(f"{checks.failures} failed" if checks.failures else 0)


if __name__ == "__main__":
    main()
