"""Times what a GPU serves, through the Python package, beside PyTorch in bf16 from CUDA graphs.

A layer of Llama-3-8B takes prompts, and a layer of Qwen3-30B-A3B's experts takes tokens. It exits
with 1 if a result is far from PyTorch's.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import mxcast
import mxcast.torch
import torch
from matmul import LAYER
from timing import alternate, wall_clock
from torch import Tensor

EXPERTS, CHOSEN, WIDTH, EXPERT_WIDTH = 128, 8, 2048, 768
LARGEST_ERROR = 0.02

Contenders = dict[str, Callable[[], Tensor]]


def report(title: str, contenders: Contenders) -> bool:
    """The first contender is the one to beat. Returns whether the others agree with it."""
    # Their rows may come in other orders.
    results = [work().flatten(0, -2).float().sum(0) for work in contenders.values()]
    errors = [(result - results[0]).norm() / results[0].norm() for result in results]

    def replay(graph: torch.cuda.CUDAGraph) -> None:
        for _ in range(10):
            graph.replay()
        torch.cuda.synchronize()

    graphs = {name: torch.cuda.CUDAGraph() for name in contenders}
    for name, work in contenders.items():
        with torch.cuda.graph(graphs[name]):
            work()
    times = alternate({name: partial(replay, each) for name, each in graphs.items()}, wall_clock, 5)
    theirs = times.pop(next(iter(contenders)))
    ratios = (f"{name} {theirs / time:.2f}" for name, time in times.items())
    print(f"{title}: PyTorch takes {theirs * 1e5:.0f} µs;", "; ".join(ratios), flush=True)
    return all(error < LARGEST_ERROR for error in errors)


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def prompts(scheme: str, all_tokens: list[int]) -> bool:
    """Which of the two ways is faster shows from how many rows a layer should decode."""
    layers = [torch.nn.Linear(k, n, False, "cuda", torch.bfloat16) for n, k in LAYER]
    mxcast.torch.quantize_(torch.nn.ModuleList(layers), scheme, scale_rule="amax")
    packed: list[Tensor] = [layer.weight for layer in layers]
    plain = [weight.dequantize() for weight in packed]

    def run(xs: list[Tensor], weights: list[Tensor], is_defined: bool = False) -> Tensor:
        mxcast.torch.use_defined_bits(is_defined)
        return list(map(torch.nn.functional.linear, xs, weights))[-1]

    def decoding(xs: list[Tensor]) -> Tensor:
        return run(xs, [weight.dequantize() for weight in packed])

    def contenders(xs: list[Tensor]) -> Contenders:
        return {
            "PyTorch": partial(run, xs, plain),
            "packed layers": partial(run, xs, packed),
            "matmul": partial(run, xs, packed, True),
            "decoding": partial(decoding, xs),
        }

    inputs = {tokens: [random(tokens, cols) for _, cols in LAYER] for tokens in all_tokens}
    return all(
        [report(f"{scheme}, a layer, {n} tokens", contenders(xs)) for n, xs in inputs.items()]
    )


def mixture(scheme: str, all_tokens: list[int]) -> bool:
    """PyTorch gets its rows already sorted, and does not sum them, which favours it."""
    shapes = [(EXPERTS, 2 * EXPERT_WIDTH, WIDTH), (EXPERTS, WIDTH, EXPERT_WIDTH)]
    packed = [mxcast.quantize(random(*shape), scheme, stacked=True) for shape in shapes]
    plain = [q.dequantize().mT for q in packed]

    def contenders(tokens: int) -> Contenders:
        experts = torch.rand(tokens, EXPERTS, device="cuda").topk(CHOSEN).indices
        x, hidden = random(tokens, WIDTH), random(tokens, CHOSEN, EXPERT_WIDTH)
        order, shares = experts.flatten().argsort(stable=True), random(tokens, CHOSEN)
        ends = experts.flatten().bincount(minlength=EXPERTS).cumsum(0).int()
        rows = [x[order // CHOSEN], hidden.flatten(0, 1)[order]]

        def unsorted() -> Tensor:
            mxcast.matmul(hidden, packed[1], experts=experts, expert_weights=shares)
            return mxcast.matmul(x, packed[0], experts=experts)

        def grouped(multiply: Callable[[int], Tensor]) -> Tensor:
            multiply(1)
            return multiply(0)

        return {
            "PyTorch": partial(grouped, lambda at: torch._grouped_mm(rows[at], plain[at], ends)),
            "with indices": unsorted,
            "with ends": partial(
                grouped, lambda at: mxcast.matmul(rows[at], packed[at], group_ends=ends)
            ),
        }

    return all([report(f"{scheme}, experts, {n} tokens", contenders(n)) for n in all_tokens])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheme", action="append", help="may be repeated (default: nvfp4)")
    schemes = parser.parse_args().scheme or ["nvfp4"]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}: speed over PyTorch's in bf16")
    of_experts = [mixture(scheme, [1, 8, 32, 128, 512, 4096]) for scheme in schemes]
    of_prompts = [prompts(scheme, [64, 96, 128, 192, 256, 512, 4096]) for scheme in schemes]
    return not all(of_experts + of_prompts)


if __name__ == "__main__":
    sys.exit(main())
