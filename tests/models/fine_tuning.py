"""Measures what quantization-aware training gains on a real model, and what a merge loses.

The text is passages.txt, which neither sees. It needs the mxcast package and PEFT.
"""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import loading
import peft
import torch
import transformers
from check import SMOL
from mxcast.evaluate import evaluate
from mxcast.torch import MxcastConfig, _tokens, load_model, prepare_qat_, quantize_

TOKENS_A_STEP = 128


def train(model, runs, loss, rate):
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, rate, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, len(runs), pct_start=0.1)
    with torch.enable_grad():
        for ids in runs:
            loss(ids).backward()
            optimizer.step(), schedule.step(), optimizer.zero_grad()


def sampled_runs(original, name, steps):
    batches = _tokens.batches(original, name, None, steps * TOKENS_A_STEP, seed=0)
    runs = [run for batch in batches for row in batch for run in row[None].split(TOKENS_A_STEP, 1)]
    return [runs[index] for index in torch.randperm(len(runs)) if runs[index].shape[1] > 1]


def aware_training(name, original, steps):
    runs, passages, model = (
        sampled_runs(original, name, steps),
        loading.passages(name),
        copy.deepcopy(original),
    )

    def divergence(ids):
        with torch.no_grad():
            expected = original(ids).logits[0].log_softmax(1)
        found = model(ids).logits[0].log_softmax(1)
        return torch.nn.functional.kl_div(found, expected, reduction="batchmean", log_target=True)

    prepare_qat_(model, "nvfp4")
    print(
        f"before training: KL {evaluate(original, model, passages).kl_divergence:.4f}", flush=True
    )
    train(model, runs, divergence, 1e-4)
    used = {}
    for layer_name, layer in model.model.named_modules(prefix="model"):
        if isinstance(layer, torch.nn.Linear):
            used[f"{layer_name}.weight"] = layer(torch.eye(layer.in_features)).T
    quantize_(model, "nvfp4")
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        exported = load_model(Path(folder), packed=False)
    differing = sum(int((exported.get_parameter(key) != used[key]).sum()) for key in used)
    found = evaluate(original, exported, passages).kl_divergence
    print(f"after {len(runs)} steps: KL {found:.4f}; {differing} exported weights differ")
    return differing == 0


def merging(name, steps):
    """The adapter learns to go on in capitals."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    passages = [
        tokenizer(tokenizer.decode(ids[0]).upper(), return_tensors="pt").input_ids[
            :, :TOKENS_A_STEP
        ]
        for ids in loading.passages(name)
    ]
    options = {"quantization_config": MxcastConfig("nvfp4"), "dtype": torch.float32}
    base = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    tuned = peft.get_peft_model(
        copy.deepcopy(base), peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    )
    train(tuned, (passages * steps)[:steps], lambda ids: tuned(ids, labels=ids).loss, 5e-4)
    nearest = copy.deepcopy(tuned)
    nearest.get_base_model().dequantize()
    quantize_(nearest := nearest.merge_and_unload(), "nvfp4")
    models = {"the base": base, "decoded, merged and packed": nearest}
    models["merged"] = copy.deepcopy(tuned).merge_and_unload()
    found = {title: evaluate(tuned, model, passages) for title, model in models.items()}
    for title, each in found.items():
        perplexities = (
            f"{each.converted_perplexity:.2f}, for the adapter's {each.original_perplexity:.2f}"
        )
        print(f"{title}: KL {each.kl_divergence:.4f} from the adapter; perplexity {perplexities}")
    return found["merged"].kl_divergence < found["the base"].kl_divergence / 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["qat", "merge"])
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--steps", type=int, help="by default 200 for qat, and 20 for merge")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.part == "merge":
        sys.exit(not merging(arguments.model, arguments.steps or 20))
    original = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32
    )
    sys.exit(not aware_training(arguments.model, original, arguments.steps or 200))


if __name__ == "__main__":
    main()
