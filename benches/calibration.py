"""Measures the time and memory of calibrating and converting, on models with random weights.

It needs Linux, `mxcast[torch]`, and 8 GB of memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A process's peak starts at its parent's size, so this one imports nothing large.
SAVE = f"""
import sys, torch, transformers
folder, (layers, hidden, inner, heads) = sys.argv[1], map(int, sys.argv[2:])
tokenizer = transformers.AutoTokenizer.from_pretrained("{TOKENIZER}")
config = transformers.LlamaConfig(
    vocab_size=len(tokenizer), tie_word_embeddings=True, num_hidden_layers=layers,
    hidden_size=hidden, intermediate_size=inner, num_attention_heads=heads, num_key_value_heads=8,
)
transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
tokenizer.save_pretrained(folder)
"""
TEXT = Path(__file__).parents[1] / "docs/formats.md"


def measure(*command: object) -> str:
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return f"{time.perf_counter() - start:.1f} s and {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def calibrate(folder: Path, sizes: list[int], *options: object) -> tuple[Path, str]:
    measure(sys.executable, "-c", SAVE, folder, *sizes)
    file = folder.with_suffix(".calibration")
    return file, measure(sys.executable, "-m", "mxcast.calibrate", folder, file, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="mxcast", help="the mxcast to time")
    parser.add_argument("--scratch", default=".", help="a folder on the disk to use")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        for layers in (3, 30):
            folder = Path(scratch) / f"deep-{layers}"
            _, cost = calibrate(folder, [layers, 512, 1536, 8], "--tokens=2048", "--device=cpu")
            print(f"Calibrating {layers} layers of 512 channels: {cost}", flush=True)

        folder = Path(scratch) / "wide"
        options = ["--tokens=2048", "--device=cpu", "--text", TEXT]
        file, cost = calibrate(folder, [1, 4096, 14336, 32], *options)
        print(
            f"Calibrating a layer of Llama-3-8B's shapes: {cost}, for {file.stat().st_size} bytes"
        )
        for scheme in ("nvfp4", "mxfp4", "fp8_row"):
            options = ["--scheme", scheme, "--calibration", file, "--force"]
            cost = measure(arguments.binary, "quantize", folder, Path(scratch) / "out", *options)
            print(f"Converting it to {scheme}: {cost}", flush=True)


if __name__ == "__main__":
    main()
