"""Trains a small transformer in bf16 and under each recipe, eager and compiled, and plots the loss.

It predicts the bytes of Python's own help topics. It exits with 1 if a run ends far from bf16's.
"""

import argparse
import sys
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean
from typing import Any

import torch
from figures import BLUE, INK, ORANGE, figure
from mxcast.torch import TrainingLinear
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, LAYERS, LENGTH, BATCH, BYTES = 64, 2, 2, 32, 16, 256
# Steps whose losses make one point.
WINDOW = 20
LARGEST_GAP = 0.05
COLOURS = {"bf16": INK, "mxfp8": BLUE, "nvfp4": ORANGE}


def new_parts(recipe: str) -> Any:
    """As in the recipes, the embeddings and the head stay wide."""

    def linear(inputs: int, outputs: int) -> Any:
        plain = nn.Linear(inputs * WIDTH, outputs * WIDTH)
        return plain if recipe == "bf16" else TrainingLinear.from_linear(plain, recipe)

    shapes = [(1, 3), (1, 1), (1, 4), (4, 1)]
    blocks = [nn.ModuleList(linear(*shape) for shape in shapes) for _ in range(LAYERS)]
    ends = nn.Embedding(BYTES, WIDTH), nn.Embedding(LENGTH, WIDTH), nn.Linear(WIDTH, BYTES)
    return nn.ModuleList([*ends, *blocks])


def block(layers: Any, x: Tensor) -> Tensor:
    qkv, merge, up, down = layers
    heads = qkv(functional.rms_norm(x, [WIDTH])).unflatten(-1, (3 * HEADS, -1)).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(*heads.chunk(3, 1), is_causal=True)
    x = x + merge(mixed.transpose(1, 2).flatten(2))
    return x + down(functional.gelu(up(functional.rms_norm(x, [WIDTH]))))


def train(recipe: str, is_compiled: bool, steps: int, device: str) -> list[float]:
    torch.manual_seed(0)
    parts, picker = new_parts(recipe).to(device), torch.Generator().manual_seed(0)
    embed, places, head, *blocks = parts
    run_block = torch.compile(block, fullgraph=True) if is_compiled else block
    optimizer = torch.optim.AdamW(parts.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    runs = torch.tensor(list("".join(topics.values()).encode())).unfold(0, LENGTH + 1, 1)
    losses = []
    for _ in range(steps):
        batch = runs[torch.randint(len(runs), (BATCH,), generator=picker)].to(device)
        with torch.autocast(batch.device.type, torch.bfloat16):
            x = embed(batch[:, :-1]) + places.weight
            for layers in blocks:
                x = run_block(layers, x)
            loss = functional.cross_entropy(head(functional.rms_norm(x, [WIDTH])).mT, batch[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
    return [fmean(losses[first : first + WINDOW]) for first in range(0, steps, WINDOW)]


def plot(curves: dict[str, list[float]], path: Path) -> None:
    with figure(path, 7, 3) as whole:
        axes = whole.subplots()
        for name, losses in curves.items():
            steps = [WINDOW * (index + 1) for index in range(len(losses))]
            style = {
                "color": COLOURS[name.split(",")[0]],
                "ls": "--" if "compiled" in name else "-",
            }
            axes.plot(steps, losses, label=f"{name}: {losses[-1]:.3f}", **style)
        title = f"Loss in nats a byte, as a mean of {WINDOW} steps"
        axes.set(title=title, xlabel="step", ylim=(1.5, 3.5))
        axes.legend()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda:0")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    args = parser.parse_args()
    curves = {}
    for name in ["bf16", "mxfp8", "mxfp8, compiled", "nvfp4", "nvfp4, compiled"]:
        curves[name] = train(name.split(",")[0], "compiled" in name, args.steps, args.device)
        print(f"{name:16} ends at {curves[name][-1]:.3f}", flush=True)
    if args.plot:
        plot(curves, args.plot)
    return not all(abs(each[-1] / curves["bf16"][-1] - 1) < LARGEST_GAP for each in curves.values())


if __name__ == "__main__":
    sys.exit(main())
