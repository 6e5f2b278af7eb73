"""Times the Python package, with out=, beside the Rust call and `torch.add`."""

import argparse
from collections.abc import Iterator
from functools import partial

import mxcast
import torch
from bridge import Engine
from timing import Work, alternate, wall_clock

# 2^24 elements, and so few that only the cost of a call is left.
SHAPES = [(4096, 4096), (1, 32)]
CALLS_A_BATCH = 10


def pairs(engine: Engine, x: torch.Tensor) -> Iterator[tuple[str, Work, Work]]:
    for scheme in ["mxfp4", "nvfp4"]:
        q = mxcast.quantize(x, scheme)
        parts = [part for part in (q.codes, q.scales, q.global_scale) if part is not None]
        ours: Work = partial(mxcast.quantize, x, scheme, out=q, threads=1)
        yield f"quantize to {scheme}", ours, engine.prepare("quantize", scheme, x, parts)
        out = torch.empty_like(x)
        ours = partial(mxcast.dequantize, q, out=out, threads=1)
        yield f"dequantize {scheme}", ours, engine.prepare("dequantize", scheme, out, parts)
    codes = mxcast.cast(x, "e4m3fn")
    ours = partial(mxcast.cast, x, "e4m3fn", out=codes, threads=1)
    yield "cast to e4m3fn", ours, engine.prepare("encode", "e4m3fn", x, [codes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda:0")
    device = parser.parse_args().device
    engine = Engine(device)

    def batch(work: Work) -> None:
        for _ in range(CALLS_A_BATCH):
            work()
        if device != "cpu":
            torch.cuda.synchronize()

    print(engine.description)
    for shape in SHAPES:
        x = torch.randn(shape, device=device).bfloat16()
        for name, python, rust in pairs(engine, x):
            add: Work = partial(torch.add, x, x, out=torch.empty_like(x))
            works = {"Python": python, "Rust": rust, "add": add}
            contenders = {side: partial(batch, work) for side, work in works.items()}
            times = alternate(contenders, wall_clock, rounds=21)
            ours, theirs, added = (times[side] / CALLS_A_BATCH * 1e6 for side in contenders)
            ratios = f"{ours / theirs:6.2f} times Rust's, {ours / added:5.2f} times torch.add's"
            print(f"{shape!s:13} {name:18} {ours:9.1f} µs, {ratios}")


if __name__ == "__main__":
    main()
