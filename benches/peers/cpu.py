"""Times mxcast on one CPU thread beside ggml, PyTorch, torchao, ml_dtypes and two Rust crates.

scripts/bench-peers.sh installs them and runs this. It exits with 1 if a peer's output differs in
a way that is not known. A missed target is only reported.
"""

import argparse
import ctypes
import platform
import re
import sys
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
import torch._inductor.config
from bridge import BridgeError, Engine
from cases import Case, differing_bytes, select
from cpu_peers import CRATES, GGML, PYTORCH, peers_for
from ggml import Ggml
from results import COPY, OURS, Report, Result, peers, summary
from schemes import SCHEMES
from timing import Work, alternate, keep_freed_memory, wall_clock

COLS = 4096
# ggml's NVFP4 has no global scale, which is to say one of 1.
TIMED = [
    *(SCHEMES[name] for name in ("e4m3fn", "mxfp8_e4m3", "mxfp4")),
    replace(SCHEMES["nvfp4"], given_scale=1.0),
]
# How many times as fast as a peer mxcast is to be.
TARGETS = {
    ("quantize", GGML): 10,
    ("dequantize", GGML): 1,
    ("encode", PYTORCH): 3,
    **{("encode", crate): 8 for crate in CRATES},
}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return match[1] if match else platform.machine()


def measure(
    case: Case,
    values: torch.Tensor,
    engine: Engine,
    crates: dict[str, Engine],
    ggml: Ggml,
    rounds: int,
) -> Result:
    result, bound = case.blank_result(), case.bind(engine, [values])
    bound.poison()
    bound.calls[0]()
    result.checked_bytes = sum(output.nbytes for output in bound.outputs)
    copied = values.clone()
    contenders: dict[str, Work] = {
        COPY: partial(ctypes.memmove, copied.data_ptr(), values.data_ptr(), values.nbytes),
        OURS: bound.calls[0],
    }
    for name, peer in peers_for(case, bound, ggml, crates).items():
        try:
            theirs = peer.outputs(peer.run())
            result.differing_bytes[name] = differing_bytes(bound.outputs, theirs)
            if count := peer.unexplained(bound.outputs, theirs):
                result.problems.append(f"{name} has {count} differences that are not known ones")
            else:
                contenders[name] = peer.run
        except Exception as error:
            result.problems.append(f"{name}: {summary(error)}")
    result.seconds = alternate(contenders, wall_clock, rounds)
    return result


def rows_of(result: Result) -> list[str]:
    lines = []
    for name in OURS, COPY, *peers(result.seconds):
        rate = result.rows * result.cols / result.seconds[name] / 1e6
        line = f"{result.name if name == OURS else '':23}{name:17}{rate:9.0f}"
        if name != OURS:
            ratio = result.seconds[name] / result.seconds[OURS]
            line += f"{ratio:10.2f}"
            if target := TARGETS.get((result.operation, name)):
                line += f"{target:8} {'met' if ratio >= target else 'MISSED'}"
        lines.append(line)
    return lines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ggml", type=Path, required=True, metavar="PATH", help="libggml-base.so")
    add("--simd", default="avx2", help="mxcast's level; the peers choose their own (default: avx2)")
    add("--rows", type=int, default=8192, help=f"of {COLS} f32 values (default: 8192)")
    add("--only", type=re.compile, default="", metavar="REGEX", help="such as '^quantize mxfp4'")
    add("--rounds", type=int, default=5, help="timings to take the median of")
    add("--json", type=Path, metavar="PATH", help="rewritten after each case")
    add("--library", type=Path, help="default: beside this script, or in target/release")
    args = parser.parse_args()
    if args.rounds < 1 or args.rows < 1:
        parser.error("--rounds and --rows must be positive")
    return args


def main() -> int:
    args = parse_arguments()
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1
    keep_freed_memory()
    cases = select(TIMED, [(args.rows, COLS)], "f32", args.only)
    if not cases:
        sys.exit("--only matches nothing")
    try:
        engine, ggml = Engine(f"cpu:{args.simd}", args.library), Ggml(args.ggml)
        crates = {name: Engine(name, args.library) for name in CRATES}
    except (BridgeError, OSError) as error:
        sys.exit(str(error))
    packages = {name: version(name) for name in ("torch", "torchao", "ml_dtypes")}
    versions = {OURS: engine.description, GGML: ggml.version, **packages}
    report = Report("cpu", processor(), "f32", versions)

    print(f"{report.machine}; {report.software}; one thread, {args.rows}x{COLS} f32")
    print(f"{'':40}{'M elem/s':>9}{'mxcast, x':>10}{'target':>8}", flush=True)
    values = torch.randn(args.rows, COLS, generator=torch.Generator().manual_seed(0))
    for case in cases:
        report.results.append(measure(case, values, engine, crates, ggml, args.rounds))
        report.save(args.json)
        print(*rows_of(report.results[-1]), sep="\n", flush=True)
    print(*report.problems, f"{len(report.problems)} problems", sep="\n")
    return bool(report.problems)


if __name__ == "__main__":
    sys.exit(main())
