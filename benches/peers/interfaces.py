"""Times each operation through each interface on one thread, and lists the slowest first.

A figure is a speed over a baseline's. For an array that is an f32 copy of as many elements, for a
file it is `cp` of the input, and for one value it is a scalar of ml_dtypes.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import mxcast
import numpy as np
import torch
from timing import Work, alternate, keep_freed_memory, wall_clock

SIZES = {"small": 1 << 12, "middling": 1 << 19, "large": 1 << 24}
SCHEMES = ["mxfp4", "nvfp4_compressed_tensors", "fp8_row"]
CASTS = [("f32", "e4m3fn"), ("f64", "e4m3fn"), ("f32", "bf16"), ("e4m3fn", "f32")]


class Row(NamedTuple):
    speed: float
    interface: str
    operation: str
    input: str


def shapes(elements: int, draw: random.Random) -> dict[str, tuple[int, int]]:
    cols = 128 * draw.randint(1, max(math.isqrt(elements) // 64, 1))
    widths = {"dense": cols, "transposed": cols, "ragged": cols + draw.randint(1, 31)}
    found = {kind: (elements // width // 8 * 8, width) for kind, width in widths.items()}
    # MX pads each narrow row to a block, so those count as 32 elements.
    return found | {"narrow": (elements // 32, draw.randint(3, 15))}


def speeds(baseline: Work, works: dict[str, Work], calls: int) -> dict[str, float]:
    def clock(work: Work) -> float:
        return sum(wall_clock(work) for _ in range(calls))

    times = alternate({"baseline": baseline} | works, clock, rounds=3)
    return {name: times["baseline"] / times[name] for name in works}


def in_rust(binary: str, shape: tuple[int, int]) -> Iterator[tuple[str, float]]:
    flags = [f"--scheme={scheme}" for scheme in SCHEMES] + ["--format=e4m3fn", "--dtype=bf16"]
    flags += [f"--rows={shape[0]}", f"--cols={shape[1]}", "--runs=3", "--threads=1", "--device=cpu"]
    report = json.loads(subprocess.check_output([binary, "bench", *flags, "--json"]))
    for row in report["devices"][0]["operations"]:
        yield f"{row['operation']} {row['format']}", row["of_copy_element_rate"]


def on_arrays(x: Any) -> dict[str, Work]:
    """With `out=`, since the copy allocates nothing."""
    works: dict[str, Work] = {"amax": partial(mxcast.amax, x, threads=1)}

    def add(name: str, function: Any, *arguments: Any, **options: Any) -> Any:
        work = partial(function, *arguments, threads=1, **options)
        works[name] = partial(work, out=(out := work()))
        return out

    add(
        "decode e4m3fn",
        mxcast.cast,
        add("encode e4m3fn", mxcast.cast, x, "e4m3fn"),
        "bf16",
        source="e4m3fn",
    )
    for scheme in SCHEMES:
        q = add(f"quantize {scheme}", mxcast.quantize, x, scheme)
        decoded = add(f"dequantize {scheme}", mxcast.dequantize, q)
        add(f"quantize-sr {scheme}", mxcast.quantize, x, scheme, seed=1)
        add(f"fake {scheme}", mxcast.fake_quantize, x, scheme)
        add(f"matmul {scheme}", mxcast.matmul, decoded[:1], q)
        if scheme != "fp8_row":
            add(f"search {scheme}", mxcast.quantize, x, scheme, scale_rule="search")
            add(f"both {scheme}", mxcast.quantize_both, x, scheme)
    return works


def on_files(binary: str, values: Any, folder: Path) -> Iterator[tuple[str, float]]:
    def timed(source: str, *words: object) -> float:
        def run(*words: object) -> None:
            subprocess.run(list(map(str, words)), cwd=folder, stdout=subprocess.DEVNULL, check=True)

        ours = partial(run, binary, *words, "--force", "--threads=1")
        return speeds(partial(run, "cp", "--reflink=never", source, "copy"), {"ours": ours}, 1)[
            "ours"
        ]

    for name, kind in [
        ("f32", np.float32),
        ("f64", np.float64),
        ("e4m3fn", ml_dtypes.float8_e4m3fn),
    ]:
        values.astype(kind).tofile(folder / name)
    for source, to in CASTS:
        yield (
            f"cast {source} to {to}",
            timed(source, "cast", source, "out", "--from", source, "--to", to),
        )
    mxcast.save({"weight": values.astype(ml_dtypes.bfloat16)}, folder / "plain")
    for scheme in SCHEMES:
        yield (
            f"quantize {scheme}",
            timed("plain", "quantize", "plain", "packed", "--scheme", scheme),
        )
        yield f"dequantize {scheme}", timed("plain", "dequantize", "packed", "out")


def of_shape(binary: str, kind: str, shape: tuple[int, int]) -> Iterator[tuple[str, str, float]]:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    copy, calls = partial(np.copyto, values.copy(), values), max((1 << 20) // values.size, 1)
    arrays = {
        "NumPy": values.astype(ml_dtypes.bfloat16),
        "PyTorch": torch.tensor(values).bfloat16(),
    }
    if kind == "transposed":
        arrays = {
            "NumPy": np.asfortranarray(arrays["NumPy"]),
            "PyTorch": arrays["PyTorch"].T.contiguous().T,
        }
    else:
        yield from (("Rust", *each) for each in in_rust(binary, shape))
        with tempfile.TemporaryDirectory() as folder:
            yield from (("command", *each) for each in on_files(binary, values, Path(folder)))
    for library, x in arrays.items():
        yield from ((library, *each) for each in speeds(copy, on_arrays(x), calls).items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="mxcast", help="the mxcast to time")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    parser.add_argument("--size", choices=SIZES, action="append", help="may be repeated")
    arguments = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    scalars: dict[str, Work] = {
        "encode_float": partial(mxcast.encode_float, 1.3, "e4m3fn"),
        "decode_float": partial(mxcast.decode_float, 58, "e4m3fn"),
    }
    found = speeds(partial(ml_dtypes.float8_e4m3fn, 1.3), scalars, 10000)
    rows = [Row(speed, "Python", name, "one value") for name, speed in found.items()]
    for size in arguments.size or SIZES:
        draw = random.Random(f"{arguments.seed} {size}")
        for kind, shape in shapes(SIZES[size], draw).items():
            print(input := f"{size}, {kind}, {shape[0]}x{shape[1]}", file=sys.stderr)
            for interface, name, speed in of_shape(arguments.binary, kind, shape):
                rows.append(Row(speed, interface, name, input))
    for row in sorted(rows):
        print(f"{row.speed:7.3f}  {row.interface:8} {row.operation:46} {row.input}")


if __name__ == "__main__":
    main()
