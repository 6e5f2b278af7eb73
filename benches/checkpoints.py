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
PROJECTIONS = ["gate_proj", "up_proj", "down_proj"]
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


def many_tensors(scratch: Path, count: int, shards: int) -> Path:
    """Makes a model of 16x64 matrices, named as those of a large mixture of experts are."""
    model, size = scratch / f"{count}-tensors", 16 * 64 * 2
    model.mkdir()
    names = [
        f"model.layers.{at // 1152}.mlp.experts.{at // 3 % 384}.{PROJECTIONS[at % 3]}.weight"
        for at in range(count)
    ]
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        members = names[shard * count // shards : (shard + 1) * count // shards]
        header: dict[str, object] = {
            name: {"dtype": "BF16", "shape": [16, 64], "data_offsets": [at * size, (at + 1) * size]}
            for at, name in enumerate(members)
        }
        write_tensors(model / file, header, bytes(range(32, 64)) * 64, len(members) * size)
        weight_map |= dict.fromkeys(members, file)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (model / "config.json").write_text('{"model_type": "deepseek_v3"}')
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="mxcast", help="the mxcast to time")
    parser.add_argument("--runs", type=int, default=7, help="of each command; the median counts")
    parser.add_argument("--scratch", default=".", help="a folder on the disk to use")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        out = Path(scratch) / "out"
        # The first fetches the model, and the second says where it is.
        seconds([arguments.binary, "quantize", MODEL, out, "--scheme", "nvfp4"])
        listing = subprocess.check_output([arguments.binary, "inspect", MODEL, "--json"])
        model = Path(next(iter(json.loads(listing)["files"]))).parent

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

        def measure(job: str, command: Command) -> None:
            clear(out)
            peak = peak_memory(command)
            clear(out)
            print(f"{job:40} {seconds(command):.2f} s, in {peak / 2**20:.1f} MiB")

        for name, source in ({"the model": model} | enlarge(model, Path(scratch))).items():
            measure(f"{name} to nvfp4", quantize(source, "nvfp4", "search"))
        for tensors in (10_000, 100_000):
            source = many_tensors(Path(scratch), tensors, shards=tensors // 1000)
            measure(f"inspect {tensors} tensors", [arguments.binary, "inspect", source])
            measure(f"{tensors} tensors to nvfp4", quantize(source, "nvfp4", "search"))
        source = many_tensors(Path(scratch), 1500, shards=1500)
        again: Command = [*quantize(source, "nvfp4", "search"), "--force"]
        clear(out)
        print(f"1500 shards to nvfp4: {seconds(again):.2f} s, and over that {seconds(again):.2f} s")


if __name__ == "__main__":
    main()
