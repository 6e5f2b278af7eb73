"""Times mxcast's matrix product: on one CPU thread beside ggml, or on a GPU beside cuBLAS in bf16.

Each time includes the rounding of x. It exits with 1 if a result is far from the product of x and
the decoded weights. scripts/build-ggml.sh builds ggml.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from bridge import BridgeError, Engine
from devices import Cuda
from ggml import FORMATS
from ggml_product import GgmlCpu, Product
from results import OURS
from timing import Work, alternate, wall_clock
from torch import Tensor

COLS = 8192
ROWS = {"cpu": [1, 16, 128], "cuda": [1, 16, 64, 2048]}
# Several times the last cache, even as FP4. A GPU takes its matrices in turn, in one graph.
OUTPUTS, MATRICES = {"cpu": 65536, "cuda": 8192}, {"cpu": 1, "cuda": 8}
BITS = {"mxfp4": 4, "nvfp4": 4, "mxfp6_e2m3": 6, "mxint8": 8}
CHECKED_OUTPUTS, LARGEST_ERROR = 256, 0.012


def random_weights(scheme: str, outputs: int, device: str) -> list[Tensor]:
    """Codes, scales of about 2^-4, and any global scale, which is 1 since ggml has none."""
    block, lowest = (16, 0x18) if scheme == "nvfp4" else (32, 122)
    of_bytes = partial(torch.randint, dtype=torch.uint8, device=device)
    codes = of_bytes(256, (outputs, COLS * BITS[scheme] // 8))
    scales = of_bytes(lowest, lowest + 3, (outputs, COLS // block))
    return [codes, scales, *[torch.ones(1, device=device)] * (scheme == "nvfp4")]


def decoded(
    engine: Engine, scheme: str, weights: list[Tensor], dtype: torch.dtype, rows: int
) -> Tensor:
    values = torch.empty(rows, COLS, dtype=dtype, device=weights[0].device)
    engine.prepare("dequantize", scheme, values, [part[:rows] for part in weights])()
    return values


def in_turn(calls: list[Work]) -> None:
    for call in calls:
        call()


def measure(scheme: str, args: argparse.Namespace, engine: Engine, other: Cuda | GgmlCpu) -> bool:
    """Prints a line for each number of rows, and returns whether all results were right."""
    device, is_right = "cuda" if isinstance(other, Cuda) else "cpu", True
    dtype = torch.bfloat16 if isinstance(other, Cuda) else torch.float32
    outputs = args.outputs or OUTPUTS[device]
    matrices = [random_weights(scheme, outputs, device) for _ in range(MATRICES[device])]
    checked = decoded(engine, scheme, matrices[-1], torch.float32, min(outputs, CHECKED_OUTPUTS))
    products: dict[str, Product] = {}
    if isinstance(other, Cuda):
        plain = [decoded(engine, scheme, weights, dtype, outputs) for weights in matrices]
    elif scheme in FORMATS:
        blocks = FORMATS[scheme].from_ours(*matrices[0][:2]).view(outputs, -1)
        products["ggml"] = Product(other, scheme, blocks, COLS, repacks=False)
        if scheme == "mxfp4" and other.repacking:
            products["ggml repacked"] = Product(other, scheme, blocks, COLS, repacks=True)

    for rows in args.rows or ROWS[device]:
        x = torch.randn(rows, COLS, device=device).to(dtype)
        y = torch.empty(rows, outputs, dtype=dtype, device=device)
        ours: list[Work] = [engine.prepare_matmul(scheme, x, weights, y) for weights in matrices]
        contenders: dict[str, Work] = {OURS: partial(in_turn, ours), **products}
        for product in products.values():
            product.bind(x)
        clock: Callable[[Work], float] = wall_clock
        if isinstance(other, Cuda):
            theirs = torch.empty_like(y)
            calls: list[Work] = [partial(torch.mm, x, w.T, out=theirs) for w in plain]
            contenders["cuBLAS"] = partial(in_turn, calls)
            in_turn(list(contenders.values()))
            contenders = {name: other.capture(work) for name, work in contenders.items()}
            clock = other.time_replay
        elif rows == 1:
            words: list[Work] = [part.view(torch.int64).sum for part in matrices[0][:2]]
            contenders["a read"] = partial(in_turn, words)

        in_turn(list(contenders.values()))
        exact = x.double() @ checked.double().T
        for name, found in {OURS: y, **{name: p.result() for name, p in products.items()}}.items():
            error = float((found[:, : len(checked)] - exact).norm() / exact.norm())
            if not error < LARGEST_ERROR:
                print(f"{name} is wrong for {scheme} at {rows} rows: its error is {error:.3f}")
                is_right = False
        seconds = alternate(contenders, clock, args.rounds)
        own = seconds.pop(OURS)
        each, rate = own / len(matrices) * 1e6, rows * outputs * COLS * len(matrices) / own / 1e9
        ratios = (f"{time / own:.2f} of {name}" for name, time in seconds.items())
        print(f"{scheme:11}{rows:5}{each:12.1f}{rate:11.1f}  ", "; ".join(ratios), flush=True)
    for product in products.values():
        product.free()
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, side = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    side.add_argument("--ggml", type=Path, metavar="FOLDER", help="the one with libggml-cpu.so")
    side.add_argument("--cuda", action="store_true", help="time the first GPU")
    add("--simd", default="", help="mxcast's level on the CPU (default: the best)")
    add("--scheme", action="append", choices=BITS, help="may be repeated (default: all)")
    add("--rows", action="append", type=int, help="of x; may be repeated")
    add("--outputs", type=int, help=f"the rows of W, a multiple of 16 (default: {OUTPUTS})")
    add("--rounds", type=int, default=7, help="timings to take the median of")
    add("--library", type=Path, help="default: beside this script, or in target/release")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        other = Cuda(args.library) if args.cuda else GgmlCpu(args.ggml)
        engine = (
            other.engine if isinstance(other, Cuda) else Engine(f"cpu:{args.simd}", args.library)
        )
    except (BridgeError, OSError) as error:
        sys.exit(str(error))
    print(
        f"{engine.description},",
        other.name if isinstance(other, Cuda) else f"ggml {other.version}",
    )
    print(f"{'scheme':11}{'rows':>5}{'µs':>12}{'G mul/s':>11}   mxcast's speed", flush=True)
    return not all([measure(scheme, args, engine, other) for scheme in args.scheme or BITS])


if __name__ == "__main__":
    sys.exit(main())
