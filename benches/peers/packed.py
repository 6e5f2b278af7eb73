"""Times packed weights in PyTorch: one layer, and with a folder a whole model, at one token."""

import argparse
import copy
from functools import partial
from pathlib import Path
from typing import Any

import mxcast.torch
import torch
from timing import Work, alternate, wall_clock

SIDE = 4096
# So many take turns that none stays in a cache, as in a model.
LAYERS = 16
NEW_TOKENS = 32


def time_layers(device: str) -> None:
    plain = [torch.nn.Linear(SIDE, SIDE, bias=False, device=device) for _ in range(LAYERS)]
    stacks = {"float32": torch.nn.ModuleList(plain)}
    stacks["bfloat16"] = copy.deepcopy(stacks["float32"]).bfloat16()
    for scheme in ["nvfp4", "mxfp4", "fp8_row"]:
        mxcast.torch.quantize_(stacks.setdefault(scheme, copy.deepcopy(stacks["bfloat16"])), scheme)

    def each_layer(layers: Any, x: torch.Tensor) -> None:
        [layer(x) for layer in layers][-1].cpu()

    x = torch.randn(1, SIDE, device=device)
    contenders: dict[str, Work] = {
        name: partial(each_layer, layers, x.to(layers[0].weight.dtype))
        for name, layers in stacks.items()
    }
    times = alternate(contenders, wall_clock, rounds=15)
    faster = min(times["float32"], times["bfloat16"])
    for name, time in times.items():
        print(f"{name:9}{time / LAYERS * 1e6:8.0f} µs a layer, {faster / time:.2f} times nn.Linear")


def time_model(folder: Path, device: str) -> None:
    import transformers
    from mxcast.evaluate import evaluate

    theirs = transformers.AutoModelForCausalLM.from_pretrained
    models = {
        "load_model": mxcast.torch.load_model(folder, device=device),
        "load_model, float32": mxcast.torch.load_model(folder, device=device, dtype=torch.float32),
        "transformers": theirs(folder).to(device),
        "transformers, float32": theirs(folder, dtype=torch.float32).to(device),
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer("Once", return_tensors="pt").to(device)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    contenders: dict[str, Work] = {
        name: partial(model.generate, **prompt, **lengths) for name, model in models.items()
    }
    for name, time in alternate(contenders, wall_clock, rounds=3).items():
        size = sum(each.nbytes for each in (*models[name].parameters(), *models[name].buffers()))
        print(f"{name:22}{NEW_TOKENS / time:6.1f} tokens a second, {size / 1e6:4.0f} MB of tensors")

    decoded = mxcast.torch.load_model(folder, device=device, dtype=torch.float32, packed=False)
    text = decoded.generate(**prompt, do_sample=True, min_new_tokens=128, max_new_tokens=128)
    for name in ["load_model", "load_model, float32"]:
        found = evaluate(decoded, models[name], [text]).kl_divergence
        print(f"{name:22}has a KL divergence of {found:.4f} from the decoded weights in float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a quantized language model")
    parser.add_argument("--device", default="cpu", help="cpu or cuda:0")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    time_layers(args.device)
    if args.folder:
        time_model(args.folder, args.device)


if __name__ == "__main__":
    main()
