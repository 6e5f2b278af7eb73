"""Times mxcast on a GPU beside a device copy, PyTorch's cast, and each scheme under torch.compile.

Needs PyTorch with Triton, and the library that src/ builds. Exits with 1 if any case has a problem.
"""

import argparse
import gc
import os
import re
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from bridge import DTYPES, BridgeError
from cases import Bound, Case, differing_bytes, pytorch_cast, select
from devices import Cuda, Device, Host
from gpu_table import table
from precompile import Compiled, cache_misses, compile_all
from results import COPY, OURS, Report, Result, summary
from schemes import SCHEMES, Cast
from timing import Work, alternate
from torch import Tensor

EAGER, COMPILED = "PyTorch", "torch.compile"
SIZES = {"cuda": "1x4096,128x4096,4096x4096,16384x16384", "cpu": "1x4096,256x512"}

# Triton's division is approximate. It moves an f32 result by a few units in the last place, and
# sends a quotient that should be a tie either way. Schemes that do not divide must be exact.
F32_ULPS, DIFFERING_SHARE = 4, 0.01

# Calls between two events: fewer when they are long.
MOST_CALLS, FEWEST_CALLS = 64, 16
# The calls take turns over inputs that add up to this, which is many times the L2 even as FP4.
ROTATED_ELEMENTS = 1 << 28
CHECKED_INPUTS = 16


def make_inputs(case: Case, device: Device) -> list[Tensor]:
    count = max(1, min(MOST_CALLS, ROTATED_ELEMENTS // (case.rows * case.cols)))
    generator = torch.Generator(device.type).manual_seed(0)
    return [case.empty_values(device.type).normal_(generator=generator) for _ in range(count)]


def check(case: Case, bound: Bound, compiled: Compiled | None, result: Result) -> None:
    """Compares mxcast's output with the eager and the compiled form's. It warms them up too."""
    eager = exact = far = 0
    for call, arguments in list(zip(bound.calls, bound.arguments, strict=True))[:CHECKED_INPUTS]:
        bound.poison()
        call()
        result.checked_bytes += sum(output.nbytes for output in bound.outputs)
        eager += differing_bytes(bound.outputs, case.plain()(*arguments))
        if compiled:
            theirs = compiled(*arguments)
            exact += differing_bytes(bound.outputs, theirs)
            far += differing_bytes(bound.outputs, theirs, F32_ULPS)
    result.differing_bytes = {EAGER: eager} | ({COMPILED: exact} if compiled else {})
    is_close = far <= DIFFERING_SHARE * result.checked_bytes if case.scheme.divides else not exact
    for name, count, agrees in (EAGER, eager, not eager), (COMPILED, exact, is_close):
        if not agrees:
            result.problems.append(f"{name} differs in {count} of {result.checked_bytes} bytes")


def replays_correctly(bound: Bound, last_call: Work, replay: Work) -> bool:
    last_call()
    expected = tuple(output.clone() for output in bound.outputs)
    bound.poison()
    replay()
    return not differing_bytes(bound.outputs, expected)


def run_all(calls: Sequence[Work]) -> None:
    for call in calls:
        call()


def measure(
    case: Case,
    inputs: list[Tensor],
    compiled: Compiled | None,
    device: Device,
    rounds: int,
    result: Result,
) -> None:
    """Fills in `result` as it goes, so that a late failure keeps what came before."""
    bound, copied = case.bind(device.engine, inputs), case.empty_values(device.type)
    check(case, bound, compiled, result)

    contenders: dict[str, Sequence[Work]] = {COPY: [partial(copied.copy_, x) for x in inputs]}
    if compiled:
        contenders[COMPILED] = [partial(compiled, *arguments) for arguments in bound.arguments]
    if isinstance(case.scheme, Cast):
        contenders[EAGER] = [pytorch_cast(x, *bound.outputs) for (x,) in bound.arguments]
    contenders[OURS] = bound.calls

    count = FEWEST_CALLS if len(inputs) < FEWEST_CALLS else MOST_CALLS
    turns = {name: [c[i % len(c)] for i in range(count)] for name, c in contenders.items()}
    batches = {name: partial(run_all, calls) for name, calls in turns.items()}
    run_all(list(batches.values()))
    times = alternate(batches, device.time_calls, rounds)
    result.seconds = {name: seconds / count for name, seconds in times.items()}

    graphs = {name: device.capture(batch) for name, batch in batches.items()}
    run_all(list(graphs.values()))
    if not replays_correctly(bound, turns[OURS][-1], graphs[OURS]):
        result.problems.append("a replayed graph gives other bytes")
    times = alternate(graphs, device.time_replay, rounds)
    result.graph_seconds = {name: seconds / count for name, seconds in times.items()}


def parse_sizes(text: str) -> list[tuple[int, int]]:
    """Largest first, since those matter most if the run is cut short."""
    sizes = set()
    for size in text.split(","):
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", size)
        if not match or int(match[2]) % 128 or int(match[1]) % min(int(match[1]), 128):
            raise argparse.ArgumentTypeError(
                f"{size}: expected ROWSxCOLS in multiples of 128, or with fewer than 128 rows"
            )
        sizes.add((int(match[1]), int(match[2])))
    return sorted(sizes, key=lambda size: (size[0] * size[1], size), reverse=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=SIZES, default="cuda", help="cpu is a dry run, with no GPU")
    add("--dtype", choices=DTYPES, default="bf16")
    add("--sizes", type=parse_sizes, help=f"default: {SIZES['cuda']}")
    add("--only", type=re.compile, default="", metavar="REGEX", help="such as '^quantize mxfp4'")
    add("--rounds", type=int, default=7, help="timings to take the median of")
    add("--json", type=Path, metavar="PATH", help="rewritten after each case")
    add("--resume", action="store_true", help="leave out the cases that --json already has")
    add("--library", type=Path, help="default: beside this script, or in target/release")
    add("--workers", type=int, default=max(len(os.sched_getaffinity(0)) - 1, 1), help="compilers")
    add("--compile-limit", type=float, default=900, metavar="SECONDS", help="0 skips compiling")
    add("--tune", action="store_true", help="let Inductor search launch shapes, which is slow")
    args = parser.parse_args()
    if args.resume and not (args.json and args.json.exists()):
        parser.error("--resume needs the --json of an earlier run")
    if args.rounds < 1 or args.workers < 1:
        parser.error("--rounds and --workers must be positive")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu is a dry run")
    return args


def start_again(args: argparse.Namespace) -> None:
    """A fault in a kernel ruins the CUDA context, so the other cases need a new process."""
    if args.json:
        print("The GPU has faulted. Going on in a new process.", flush=True)
        os.execv(sys.executable, [sys.executable, *sys.argv, "--resume"])
    print("The GPU has faulted. With --json, the run would have gone on.")


def run(cases: list[Case], device: Device, report: Report, args: argparse.Namespace) -> None:
    start = time.monotonic()
    compiled = {}
    if args.compile_limit > 0:
        compiled = compile_all(
            cases, device.type, tune=args.tune, workers=args.workers, limit=args.compile_limit
        )
    print(
        f"Compiled in {time.monotonic() - start:.0f} s; {cache_misses()} cache misses", flush=True
    )

    # A collection would spoil a timing, or free a graph during another's capture.
    gc.freeze()
    gc.disable()
    inputs: list[Tensor] = []
    for case in cases:
        result, function = case.blank_result(), compiled.get(case)
        report.results.append(result)
        result.problems = ["the process ended during this case"]
        report.save(args.json)
        result.problems = []
        if isinstance(function, str):
            result.problems.append(f"{COMPILED}: {function}")
            function = None
        try:
            device.tidy()
            if not inputs or inputs[0].shape != (case.rows, case.cols):
                inputs = make_inputs(case, device)
            measure(case, inputs, function, device, args.rounds, result)
        except Exception as error:
            result.problems.append(summary(error))
        report.save(args.json)
        gc.collect()
        try:
            device.synchronize()
        except RuntimeError:
            start_again(args)
            break
    print(f"Done in {time.monotonic() - start:.0f} s; {cache_misses()} cache misses")


def main() -> int:
    args = parse_arguments()
    torch.set_num_threads(1)
    sizes = args.sizes or parse_sizes(SIZES[args.device])
    cases = select(SCHEMES.values(), sizes, args.dtype, args.only)
    if not cases:
        sys.exit("--only matches nothing")
    try:
        device = Cuda(args.library) if args.device == "cuda" else Host(args.library)
    except BridgeError as error:
        sys.exit(str(error))
    versions = {OURS: device.engine.description, "torch": str(torch.__version__)}
    report = Report(
        "gpu" if args.device == "cuda" else "dry run", device.name, args.dtype, versions
    )
    if args.resume:
        earlier = Report.load(args.json)
        if (earlier.machine, earlier.dtype) != (report.machine, report.dtype):
            sys.exit(f"{args.json} is of {earlier.dtype} on {earlier.machine}")
        report.results = earlier.results
    done = {f"{result.name} {result.size}" for result in report.results}
    run([case for case in cases if str(case) not in done], device, report, args)

    for problem in report.problems[:20]:
        print(problem)
    print(table(report))
    print(f"{len(report.problems)} problems")
    return bool(report.problems)


if __name__ == "__main__":
    sys.exit(main())
