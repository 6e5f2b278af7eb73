"""Times the matrix product beside PyTorch in bf16: on a GPU, or on one CPU thread beside ggml too.

Each time includes the rounding of x. It exits with 1 if a result is far from the product of x and
the decoded weights. scripts/build-ggml.sh builds ggml.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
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

ROWS = {"cpu": [1, 16, 128], "cuda": [1, 8, 16, 32, 128, 2048]}
# The rows and columns of each W in a run. These are several times the last cache, even as FP4.
SHAPES = {"cpu": [(65536, 8192)], "cuda": [(8192, 8192)]}
# A layer of Llama-3-8B, with q, k and v joined, and gate and up.
LAYER = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
# A GPU's graph repeats a run, with other matrices, until it has about so many weights.
WEIGHTS_IN_A_GRAPH = 1 << 30
BITS = {"mxfp4": 4, "nvfp4": 4, "mxfp6_e2m3": 6, "mxint8": 8, "mxfp8_e4m3": 8, "fp8_row": 8}
CHECKED_OUTPUTS, LARGEST_ERROR = 256, 0.012


@dataclass
class Weights:
    scheme: str
    outputs: int
    cols: int
    parts: list[Tensor]

    @classmethod
    def random(cls, scheme: str, outputs: int, cols: int, device: str) -> "Weights":
        """Codes, scales of about 2^-4, and any global scale, which is 1 since ggml has none."""
        block, lowest = (16, 0x18) if scheme == "nvfp4" else (32, 122)
        of_bytes = partial(torch.randint, dtype=torch.uint8, device=device)
        codes = of_bytes(256, (outputs, cols * BITS[scheme] // 8))
        scales = of_bytes(lowest, lowest + 3, (outputs, cols // block))
        if scheme in ("mxfp8_e4m3", "fp8_row"):
            codes &= 0xFE  # which leaves no NaN
        if scheme == "fp8_row":
            scales = torch.full((outputs, 1), 2**-4, device=device)
        global_scale = [torch.ones(1, device=device)] * (scheme == "nvfp4")
        return cls(scheme, outputs, cols, [codes, scales, *global_scale])

    def decoded(self, engine: Engine, dtype: torch.dtype, rows: int) -> Tensor:
        values = torch.empty(rows, self.cols, dtype=dtype, device=self.parts[0].device)
        engine.prepare("dequantize", self.scheme, values, [part[:rows] for part in self.parts])()
        return values


def in_turn(calls: list[Work]) -> None:
    for call in calls:
        call()


def measure(scheme: str, args: argparse.Namespace, engine: Engine, other: Cuda | GgmlCpu) -> bool:
    """Prints a line for each number of rows, and returns whether all results were right."""
    device, is_right = "cuda" if isinstance(other, Cuda) else "cpu", True
    dtype = torch.bfloat16 if isinstance(other, Cuda) else torch.float32
    shapes = args.shapes or SHAPES[device]
    weights_in_a_run = sum(outputs * cols for outputs, cols in shapes)
    runs = max(WEIGHTS_IN_A_GRAPH // weights_in_a_run, 1) if isinstance(other, Cuda) else 1
    matrices = [Weights.random(scheme, outputs, cols, device) for outputs, cols in shapes * runs]
    last = matrices[-1]
    checked = last.decoded(engine, torch.float32, min(last.outputs, CHECKED_OUTPUTS))
    products: dict[str, list[Product]] = {}
    plain = [each.decoded(engine, torch.bfloat16, each.outputs) for each in matrices]
    if isinstance(other, GgmlCpu) and scheme in FORMATS:

        def in_ggml(each: Weights, repacks: bool) -> Product:
            blocks = FORMATS[scheme].from_ours(*each.parts[:2]).view(each.outputs, -1)
            return Product(other, scheme, blocks, each.cols, repacks=repacks)

        products["ggml"] = [in_ggml(each, False) for each in matrices]
        if scheme == "mxfp4" and other.repacking:
            products["ggml repacked"] = [in_ggml(each, True) for each in matrices]

    for rows in args.rows or ROWS[device]:
        xs = [torch.randn(rows, each.cols, device=device).to(dtype) for each in matrices]
        ys = [torch.empty(rows, each.outputs, dtype=dtype, device=device) for each in matrices]
        ours: list[Work] = [
            engine.prepare_matmul(scheme, x, each.parts, y)
            for x, each, y in zip(xs, matrices, ys, strict=True)
        ]
        contenders: dict[str, Work] = {OURS: partial(in_turn, ours)}
        for name, of_peer in products.items():
            for product, x in zip(of_peer, xs, strict=True):
                product.bind(x)
            contenders[name] = partial(in_turn, list(of_peer))
        clock: Callable[[Work], float] = wall_clock
        calls: list[Work] = [
            partial(torch.mm, x.bfloat16(), w.T, out=torch.empty_like(y, dtype=torch.bfloat16))
            for x, w, y in zip(xs, plain, ys, strict=True)
        ]
        if not args.no_bf16:
            contenders["cuBLAS" if isinstance(other, Cuda) else "PyTorch"] = partial(in_turn, calls)
        if isinstance(other, Cuda):
            in_turn(list(contenders.values()))
            contenders = {name: other.capture(work) for name, work in contenders.items()}
            clock = other.time_replay
        elif rows == 1:
            parts = [part for each in matrices for part in each.parts[:2]]
            contenders["a read"] = partial(
                in_turn, [part.flatten().view(torch.int64).sum for part in parts]
            )

        ys[-1].fill_(torch.nan)
        in_turn(list(contenders.values()))
        exact = xs[-1].double() @ checked.double().T
        results = {OURS: ys[-1], **{name: each[-1].result() for name, each in products.items()}}
        for name, found in results.items():
            error = float((found[:, : len(checked)] - exact).norm() / exact.norm())
            if not error < LARGEST_ERROR:
                print(f"{name} is wrong for {scheme} at {rows} rows: its error is {error:.3f}")
                is_right = False
        seconds = alternate(contenders, clock, args.rounds)
        own = seconds.pop(OURS)
        each_run, rate = own / runs * 1e6, rows * weights_in_a_run * runs / own / 1e9
        ratios = (f"{time / own:.2f} of {name}" for name, time in seconds.items())
        print(f"{scheme:11}{rows:5}{each_run:12.1f}{rate:11.1f}  ", "; ".join(ratios), flush=True)
    for product in itertools.chain(*products.values()):
        product.free()
    return is_right


def shapes_in(text: str) -> list[tuple[int, int]]:
    if text == "layer":
        return LAYER
    outputs, cols = map(int, text.split("x"))
    return [(outputs, cols)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, side = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    side.add_argument("--ggml", type=Path, metavar="FOLDER", help="the one with libggml-cpu.so")
    side.add_argument("--cuda", action="store_true", help="time the first GPU")
    add("--simd", default="", help="mxcast's level on the CPU (default: the best)")
    add("--scheme", action="append", choices=BITS, help="may be repeated (default: all)")
    add("--rows", action="append", type=int, help="of x; may be repeated")
    add(
        "--shape",
        dest="shapes",
        type=shapes_in,
        help="of W, as NxK in multiples of 64; or layer, for the four of a layer of Llama-3-8B",
    )
    add("--no-bf16", action="store_true", help="leave out PyTorch, which may take long on a CPU")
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
