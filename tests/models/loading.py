"""Loads model folders in transformers, on the CPU, and compares what it makes of them."""

import json
import math
from pathlib import Path

import samples
import torch
import transformers

# The loader decodes in bf16, so it rounds a scale and then a product; mxcast rounds once.
ROUNDING = 3 * 2**-8
# Of the outputs' norm. Rounding alone seldom moves them further.
OUTPUT_TOLERANCE = 0.03

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_grad_enabled(False)


class Disagreement(Exception):
    """A model loads and runs, but is not the one that mxcast wrote."""


def architecture(folder):
    return json.loads((folder / "config.json").read_text())["architectures"][0]


def load(folder):
    """As the docs say: with no options."""
    torch.manual_seed(0)  # For the weights that a checkpoint never had.
    return getattr(transformers, architecture(folder)).from_pretrained(folder)


def misplaces_weights(folder):
    """Whether the loader drops some of the file's weights and leaves others random."""
    kind = getattr(transformers, architecture(folder))
    _, report = kind.from_pretrained(folder, output_loading_info=True)
    return bool(report["missing_keys"] and report["unexpected_keys"])


def is_repeatable(folder):
    """Whether a model gives the same output each time. Some read memory that nothing wrote."""
    try:
        first, *others = (samples.run(load(folder)) for _ in range(8))
    except ValueError:
        return False
    return all(torch.equal(first, other) for other in others)


def passages(folder):
    """The ids of each, by that model's tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = Path(__file__).with_name("passages.txt").read_text().split("\n\n")
    return [tokenizer(" ".join(text.split()), return_tensors="pt").input_ids for text in texts]


def perplexity(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    loss, count = 0.0, 0
    for ids in passages(folder):
        logits = model(ids).logits[0, :-1].float()
        loss += torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="sum").item()
        count += len(logits)
    return math.exp(loss / count)


def distance(output, expected):
    if output.shape != expected.shape:
        return math.inf
    return ((output - expected).double().norm() / expected.double().norm().clamp(min=1e-30)).item()


def check_agreement(folder, reference, expected):
    """Raises unless the quantized `folder` runs as `reference`, whose output is `expected`.

    The reference's weights may be changed, by no more than rounding.
    """
    model = load(folder)
    output = samples.run(model)  # This decodes any weight that loading did not.
    theirs, ours = model.state_dict(), reference.state_dict()
    # Llama 4's stacks become linear layers, so only the output speaks for those.
    shared = {name: theirs[name] for name in ours if name in theirs and ours[name].numel()}
    for name, weight in shared.items():
        if weight.shape != ours[name].shape:
            raise Disagreement(f"{name} has the shape {list(weight.shape)}")
        found, wanted = weight.float(), ours[name].float()
        is_same = torch.equal(found, wanted)  # This allows for infinities.
        if not is_same and not (found - wanted).abs().max() <= ROUNDING * wanted.abs().max():
            raise Disagreement(f"{name} has other values")
    if distance(output, expected) <= OUTPUT_TOLERANCE:
        return
    # A model that picks experts, boxes or codes can turn rounding into any difference, and the
    # loader may simulate quantized activations. With both causes removed, none may remain.
    reference.load_state_dict(shared, strict=False, assign=True)
    for module in model.modules():
        module.quantization_enabled = False
    if not (gap := distance(samples.run(model), samples.run(reference))) <= OUTPUT_TOLERANCE:
        raise Disagreement(f"the output differs by {gap:.0%}")
