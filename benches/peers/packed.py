"""Times packed weights in PyTorch: one layer at one token, and with a folder a whole model."""

import argparse
import copy
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import mxcast.torch
import torch
from timing import Work, alternate, wall_clock

SIDE = 4096
# So many take turns that none stays in a cache, as in a model.
LAYERS = 16
NEW_TOKENS, PROMPT = 32, 128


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

    with tempfile.TemporaryDirectory() as scratch:
        mxcast.convert(folder, decoded := Path(scratch, "plain"), None, dtype="bf16")
        theirs = transformers.AutoModelForCausalLM.from_pretrained
        loaders: dict[str, Any] = {
            "plain": partial(theirs, decoded, device_map=device),
            "packed": partial(mxcast.torch.load_model, folder, device=device, dtype="bf16"),
        }
        report("loading", alternate(loaders, wall_clock, rounds=5))
        models = {name: load() for name, load in loaders.items()}

        start = transformers.AutoTokenizer.from_pretrained(folder)("Once", return_tensors="pt")
        options = dict(start.to(device), min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)
        text = models["packed"].generate(
            **start, do_sample=True, min_length=PROMPT, max_length=PROMPT
        )

        def read_prompt(model: Any) -> None:
            model(text, logits_to_keep=1).logits.cpu()

        decoding: dict[str, Work] = {
            name: partial(x.generate, **options) for name, x in models.items()
        }
        report(f"{NEW_TOKENS} new tokens", alternate(decoding, wall_clock, rounds=3))
        prompts: dict[str, Work] = {name: partial(read_prompt, x) for name, x in models.items()}
        report(f"a prompt of {PROMPT}", alternate(prompts, wall_clock, rounds=3))

        found = evaluate(models["plain"].float(), models["packed"], [text]).kl_divergence
        size = models["packed"].get_memory_footprint() / 1e6
        print(f"{size:.0f} MB of tensors, and a KL divergence of {found:.4f} from those decoded")


def report(what: str, times: dict[str, float]) -> None:
    plain, packed = times["plain"], times["packed"]
    print(
        f"{what:18}{packed:7.3f} s packed, {plain:7.3f} s plain: {plain / packed:.2f} times as fast"
    )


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
