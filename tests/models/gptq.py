"""Has llmcompressor's GPTQ write a model in NVFP4, from the tokens that mxcast calibrates on.

It needs an environment with llmcompressor and mxcast.
"""

import argparse

import datasets
import torch
import transformers
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier
from mxcast.torch import _tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out")
    arguments = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    runs = torch.cat(_tokens.batches(model, arguments.model, None, 32768, seed=0))
    columns = {"input_ids": runs.tolist(), "attention_mask": torch.ones_like(runs).tolist()}
    oneshot(
        model=model,
        dataset=datasets.Dataset.from_dict(columns),
        recipe=GPTQModifier(targets="Linear", scheme="NVFP4A16", ignore=["lm_head"]),
        num_calibration_samples=len(runs),
        max_seq_length=runs.shape[1],
        batch_size=4,
    )
    # What is kept goes back to the type that it had, so that sizes compare.
    for name, parameter in model.named_parameters():
        if "embed" in name or "norm" in name:
            parameter.data = parameter.data.bfloat16()
    model.save_pretrained(arguments.out, save_compressed=True)


if __name__ == "__main__":
    main()
