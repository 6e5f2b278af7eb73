"""Times `mxcast quantize` beside `cp`, and measures its private memory. It needs Linux and 10 GB.

The model is SmolLM2-135M-Instruct, from the Hugging Face Hub. Inputs are in the page cache.
"""

import argparse
import json
import re
import shutil
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Command = Sequence[str | Path]


def private_bytes(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    sizes = re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", status)
    return sum(map(int, sizes)) * 1024


def peak_memory(command: Command) -> int:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, private_bytes(process.pid))
            time.sleep(0.002)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def seconds(command: Command) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def clear(output: Path) -> None:
    """Also waits for the disk, so that no run pays for the one before."""
    shutil.rmtree(output, ignore_errors=True)
    output.unlink(missing_ok=True)
    subprocess.run(["sync"], check=True)


def write_tensors(path: Path, header: dict[str, object], data: bytes, size: int) -> None:
    """Repeats `data` to fill `size` bytes."""
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, size, len(data)):
            file.write(data[: size - start])


def enlarge(model: Path, scratch: Path) -> dict[str, Path]:
    """Makes larger inputs of the model's own weights."""
    whole = (model / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header, data = json.loads(whole[8:end]), whole[end:]
    header.pop("__metadata__", None)

    tenfold, single = scratch / "tenfold", scratch / "single.safetensors"
    tenfold.mkdir()
    shutil.copy(model / "config.json", tenfold)
    copies: dict[str, object] = {
        f"copy{copy}.{name}": entry
        | {"data_offsets": [offset + copy * len(data) for offset in entry["data_offsets"]]}
        for copy in range(10)
        for name, entry in header.items()
    }
    write_tensors(tenfold / "model.safetensors", copies, data, 10 * len(data))
    tensor = {"dtype": "BF16", "shape": [1 << 16, 1 << 15], "data_offsets": [0, 1 << 32]}
    write_tensors(single, {"weight": tensor}, data, 1 << 32)
    return {"ten times the model": tenfold, "one 4 GiB tensor": single}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="mxcast", help="the mxcast to time")
    parser.add_argument("--runs", type=int, default=7, help="of each command; the median counts")
    parser.add_argument("--scratch", default=".", help="a folder on the disk to use")
    arguments = parser.parse_args()
    listing = subprocess.check_output([arguments.binary, "inspect", MODEL, "--json"])
    model = Path(next(iter(json.loads(listing)["files"]))).parent

    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        out = Path(scratch) / "out"

        def quantize(source: Path, scheme: str, rule: str) -> Command:
            options = ["--scheme", scheme, "--scale-rule", rule]
            return [arguments.binary, "quantize", source, out, *options]

        copy: Command = ["cp", "--recursive", "--dereference", "--reflink=never", model, out]
        commands = {
            "cp": copy,
            "cp, then sync": ["sh", "-c", '"$@" && sync', "sh", *copy],
            "mxfp4, floor": quantize(model, "mxfp4", "floor"),
            "nvfp4, search": quantize(model, "nvfp4", "search"),
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(arguments.runs):
            for name, command in commands.items():
                clear(out)
                times[name].append(seconds(command))
        for name, all_runs in times.items():
            median = statistics.median(all_runs)
            ratio = median / statistics.median(times["cp"])
            spread = f"{min(all_runs):.3f} to {max(all_runs):.3f}"
            print(f"{name:20} {median:.3f} s ({spread}), {ratio:.2f} times cp")

        for name, source in ({"the model": model} | enlarge(model, Path(scratch))).items():
            command = quantize(source, "nvfp4", "search")
            clear(out)
            peak = peak_memory(command)
            clear(out)
            print(f"{name:20} {seconds(command):.2f} s to nvfp4, in {peak / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
