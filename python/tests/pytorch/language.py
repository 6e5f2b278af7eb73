"""Small language models with random weights, and a tokenizer."""

import tokenizers
import torch
import transformers

VOCABULARY = 48
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
IDS = torch.randint(VOCABULARY, (3, 11), generator=torch.Generator().manual_seed(0))


def save(folder, model_type="llama", seed=0, **options):
    """A model's folder, with a tokenizer whose words are the numbers from 3 on."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **SMALL | options)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = ["<unk>", "<s>", "</s>", *map(str, range(3, VOCABULARY))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)
    return str(folder)


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def square_loss(output):
    return output.logits.square().sum() / 2


def close(got, expected):
    torch.testing.assert_close(got, expected.detach(), rtol=1e-4, atol=1e-7)


def capped(rows, cap):
    """Each row's weight, by which no squared length is over `cap` times the median."""
    lengths = rows.square().sum(1)
    return (cap * lengths[lengths > 0].median() / lengths).clamp(max=1).nan_to_num(1.0)
