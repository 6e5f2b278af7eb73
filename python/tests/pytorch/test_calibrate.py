"""`mxcast.calibrate` and `mxcast.evaluate`, on small models with random weights."""

import json
import math

import mxcast
import numpy as np
import pytest
import torch
import transformers
from language import EXPERTS, IDS, VOCABULARY, capped, close, load, save, square_loss
from mxcast import evaluate
from mxcast.calibrate import Summary, calibrate
from mxcast.calibrate.__main__ import main
from safetensors import safe_open
from safetensors.torch import load_file, save_file


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(tmp_path_factory.mktemp("llama"), tie_word_embeddings=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "calibration.safetensors"


def vectors(path):
    """A file's tensors, but for those of error feedback and of activations' error."""
    found = load_file(path).items()
    return {key: each for key, each in found if "factor" not in key and "noise" not in key}


def squares(gradients):
    rows = gradients.flatten(0, -2)
    return capped(rows, 30) @ rows.square()


def test_a_worked_example(out):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.ReLU(inplace=True))
    model[0].weight.data = torch.tensor([[1.0, 0.0], [0.0, -2.0], [-3.0, 0.0]])
    model[0].bias.data.zero_()
    batches = [torch.tensor([[1.0, -4.0]]), torch.tensor([[[3.0, 0.0], [2.0, 2.0]]])]
    # The gradient of this loss is the output: (1, 8, 0), (3, 0, 0) and (2, 0, 0).
    summary = calibrate(model, batches, out, loss=lambda y: y.square().sum() / 2)
    assert summary == Summary(matrices=1, unused=0, tokens=3)
    torch.testing.assert_close(
        vectors(out),
        {
            "0.weight.importance": torch.tensor([14.0, 20.0]) / 3,
            "0.weight.input_amax": torch.tensor(4.0),
            "0.weight.sensitivity": torch.tensor([14.0, 64.0, 0.0]) / 3,
            "0.weight.tokens": torch.tensor(3),
            "0.weight.fingerprint": torch.tensor([1.0]),
        },
    )
    with safe_open(out, "pt") as file:
        assert file.metadata()["mxcast.calibration"] == "2"
    calibrate(model, [(batch,) for batch in batches], out)
    assert len(vectors(out)) == 4 and "0.weight.sensitivity" not in load_file(out)


@pytest.mark.parametrize("model_type", ["llama", "qwen2_moe", "gpt_oss", "llama4_text"])
def test_masked_tokens_do_not_count(tmp_path, model_type):
    experts = {"qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 16}, "llama": {}}
    model = load(save(tmp_path, model_type, **experts.get(model_type, EXPERTS)))
    for name, parameter in model.named_parameters():
        parameter.data += name.endswith("proj_bias")
    lengths = [11, 2, 7]
    mask = torch.arange(11) < torch.tensor(lengths)[:, None]

    def loss(output):
        return output.logits[mask].square().sum() / 2

    padded = [{"input_ids": IDS, "attention_mask": mask.long()}]
    summary = calibrate(model, padded, tmp_path / "padded", loss=loss)
    apart = [ids[None, :length] for ids, length in zip(IDS, lengths, strict=True)]
    assert summary == calibrate(model, apart, tmp_path / "apart", loss=square_loss)
    assert summary.tokens == sum(lengths)
    # Caps on gradients, and so the sensitivities, depend on which tokens share a batch.
    found, expected = (
        {key: each for key, each in vectors(tmp_path / name).items() if "sensitivity" not in key}
        for name in ("padded", "apart")
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    padded[0]["input_ids"] = IDS * mask
    calibrate(model, padded, tmp_path / "other", loss=loss)
    found, expected = (load_file(tmp_path / name) for name in ("padded", "other"))
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-4)


def test_each_layer_of_a_language_model_has_what_hooks_see(llama, out):
    model, seen = load(llama), {}
    calibrate(model, [{"input_ids": IDS}], out, loss=square_loss)
    for name, module in model.model.named_modules(prefix="model"):
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda _, x, y, name=name: seen.update({name: (x[0], y)}))
    loss, found = square_loss(model(IDS)), vectors(out)
    assert len(found) == 5 * len(seen) == 35, "the tied head is not in the checkpoint"
    for name, (x, y) in seen.items():
        (gradient,) = torch.autograd.grad(loss, y, retain_graph=True)
        close(found[f"{name}.weight.importance"], x.square().mean((0, 1)))
        close(found[f"{name}.weight.input_amax"], x.abs().max())
        close(found[f"{name}.weight.sensitivity"], squares(gradient) / IDS.numel())


def test_experts_have_their_own_tokens_under_the_checkpoints_names(tmp_path, out):
    folder = save(tmp_path / "model", "mixtral", num_local_experts=8, num_experts_per_tok=2)
    model, seen, ids = load(folder), [], IDS[:1, :3]
    summary = calibrate(model, [ids], out, loss=square_loss)

    def keep(_, inputs, output):
        seen.extend([*inputs, output])

    model.model.layers[0].mlp.experts.register_forward_hook(keep)
    loss = square_loss(model(ids))
    x, routes, shares, y = seen
    (of_output,) = torch.autograd.grad(loss, y)
    found, weights = load_file(out), load_file(f"{folder}/model.safetensors")
    unused = 8 - len(routes.unique())
    assert unused >= 2 and summary == Summary(4 + 1 + 1 + 3 * 8, 3 * unused, 3)
    for expert in range(8):
        names = [f"model.layers.0.block_sparse_moe.experts.{expert}.w{n}.weight" for n in (1, 3, 2)]
        tokens, places = torch.where(routes == expert)
        assert [found[f"{name}.tokens"].item() for name in names] == [len(tokens)] * 3
        gate, up = x[tokens] @ weights[names[0]].T, x[tokens] @ weights[names[1]].T
        inner = torch.nn.functional.silu(gate) * up
        of_down = of_output[tokens] * shares[tokens, places, None]
        gradients = [*torch.autograd.grad(inner, [gate, up], of_down @ weights[names[2]]), of_down]
        # Gate and up are one product, and are capped together.
        sums = [*squares(torch.cat(gradients[:2], 1)).chunk(2), squares(of_down)]
        for name, rows, each in zip(names, [x[tokens], x[tokens], inner], sums, strict=True):
            close(found[f"{name}.importance"], rows.square().sum(0) / max(len(tokens), 1))
            close(found[f"{name}.sensitivity"], each / 3)


@pytest.mark.parametrize(
    ("model_type", "options", "name", "shape"),
    [
        ("mixtral", EXPERTS, "block_sparse_moe.experts.3.w3.weight", (24, 32)),
        ("granitemoe", EXPERTS, "block_sparse_moe.input_linear.weight", (4, 48, 32)),
        ("gpt_oss", EXPERTS, "mlp.experts.gate_up_proj", (4, 48, 32)),
        ("llama4_text", EXPERTS, "feed_forward.experts.down_proj", (4, 32, 24)),
        ("phi3", {}, "self_attn.qkv_proj.weight", (64, 32)),
    ],
)
def test_every_entry_describes_the_stored_tensor_of_its_name(
    tmp_path, out, model_type, options, name, shape
):
    folder = save(tmp_path / "model", model_type, **options)
    calibrate(load(folder), [IDS], out, loss=square_loss)
    found, weights = vectors(out), load_file(f"{folder}/model.safetensors")
    matrices = {key for key, each in weights.items() if each.dim() > 1}
    matrices = {key for key in matrices if "embed" not in key and "bias" not in key}
    assert {key.rpartition(".")[0] for key in found} == matrices
    for key in matrices:
        close(found[f"{key}.fingerprint"], weights[key].abs().mean().view(1))
        assert found[f"{key}.sensitivity"].sum() > 0
    *experts, outputs, inputs = shape
    entry = {key.rpartition(".")[2]: each for key, each in found.items() if name in key}
    assert entry["importance"].shape == (*experts, inputs)
    assert entry["sensitivity"].shape == (*experts, outputs)
    assert entry["tokens"].shape == entry["input_amax"].shape == tuple(experts)
    if experts:
        assert entry["tokens"].sum() == 2 * IDS.numel()


def test_names_follow_a_checkpoint_with_or_without_a_head(llama, tmp_path, out):
    calibrate(transformers.AutoModel.from_pretrained(llama), [IDS], out)
    assert "model.layers.0.mlp.up_proj.weight.importance" in load_file(out)
    transformers.AutoModel.from_pretrained(llama).save_pretrained(tmp_path / "headless")
    calibrate(load(tmp_path / "headless"), [IDS], out)
    assert "layers.0.mlp.up_proj.weight.importance" in load_file(out)


def test_an_offloaded_model_gives_the_same_statistics(tmp_path, out):
    folder = save(tmp_path / "model", "mixtral", num_hidden_layers=2, **EXPERTS)
    calibrate(load(folder), [IDS], out, loss=square_loss)
    expected = load_file(out)
    places = ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    device_map = dict.fromkeys(places, "cpu") | {"model.layers.1": "disk"}
    model = load(folder, device_map=device_map, offload_folder=tmp_path / "offloaded")
    assert model.model.layers[1].mlp.experts.down_proj.is_meta
    calibrate(model, [IDS], out, loss=square_loss)
    torch.testing.assert_close(load_file(out), expected)


def test_the_model_is_left_as_it_was_even_after_an_error(tmp_path, out):
    model = load(save(tmp_path / "model", "mixtral", **EXPERTS)).train()
    model.lm_head.requires_grad_(False).eval()

    def state():
        return (
            model.config._experts_implementation,
            [(each.training, len(each._forward_hooks)) for each in model.modules()],
            [(each.requires_grad, each.grad) for each in model.parameters()],
        )

    before = state()
    assert before[0] != "eager"
    with pytest.raises(IndexError):
        calibrate(model, [IDS, IDS + VOCABULARY], out, loss=square_loss)
    assert state() == before and not out.exists()


def test_the_functions_refusals(tmp_path, out):
    model, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
    for error, message, batches, options in [
        (ValueError, "no linear layer ran", [], {}),
        (ValueError, "the importance of weight is not finite", [x * math.nan], {}),
        (TypeError, "one number", [x], {"loss": lambda y: y}),
        (ValueError, "does not depend", [x], {"loss": lambda y: y.detach().sum()}),
    ]:
        with pytest.raises(error, match=message):
            calibrate(model, batches, out, **options)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        calibrate(model, [x], tmp_path / "missing" / "out.safetensors")
    assert list(tmp_path.iterdir()) == []


def test_the_command_samples_the_same_text_each_time(llama, out, capsys):
    main([llama, str(out), "--tokens", "100"])
    assert capsys.readouterr().out == f"Wrote {out}: 7 matrices, from 96 tokens\n"
    first = out.read_bytes()
    torch.manual_seed(5)
    main([llama, str(out), "--tokens", "100", "--force"])
    assert out.read_bytes() == first


def test_the_command_runs_on_a_text(llama, tmp_path, out):
    words = [3 + number * number % 45 for number in range(40)]
    (tmp_path / "text").write_text(" ".join(map(str, words)))
    main(
        [
            llama,
            str(out),
            "--text",
            str(tmp_path / "text"),
            "--no-sensitivity",
            f"--tokens={10**12}",
        ]
    )
    # Each run fits the model's 32 positions, and starts as its texts do.
    runs = [torch.tensor([[1, *run]]) for run in (words[:31], words[31:])]
    calibrate(load(llama), runs, tmp_path / "expected")
    torch.testing.assert_close(load_file(out), load_file(tmp_path / "expected"))


def test_chats_go_through_the_template_and_a_byte_order_mark_is_no_text(tmp_path, out):
    model = save(tmp_path / "model")
    template = "{% for x in messages %}{{ 8 - (x.role == 'user') }} {{ x.content }} {% endfor %}"
    (tmp_path / "model/chat_template.jinja").write_text(template)
    turns = [{"role": "user", "content": "5 9"}, {"role": "assistant", "content": "30"}]
    chats = f"\ufeff{json.dumps({'messages': turns})}\r\n\r\n{json.dumps(turns[:1])}"
    calibrate(load(model), [torch.tensor([[1, 7, 5, 9, 8, 30, 7, 5, 9]])], tmp_path / "expected")
    for name, text in [("chats.jsonl", chats), ("text", "\ufeff7 5 9 8 30 7 5 9")]:
        (tmp_path / name).write_bytes(text.encode())
        main([model, str(out), "--text", str(tmp_path / name), "--no-sensitivity", "--force"])
        torch.testing.assert_close(load_file(out), load_file(tmp_path / "expected"))


def test_a_quantized_model_is_calibrated_as_its_decoded_one(llama, tmp_path, out):
    mxcast.convert(llama, tmp_path / "fp8", "fp8_row")
    mxcast.convert(tmp_path / "fp8", tmp_path / "decoded", None)
    for model, file in [("fp8", out), ("decoded", tmp_path / "expected")]:
        main([str(tmp_path / model), str(file), "--tokens", "64"])
    assert out.read_bytes() == (tmp_path / "expected").read_bytes()


def test_the_command_counts_experts_that_saw_no_token(tmp_path, out, capsys):
    folder = save(tmp_path / "model", "mixtral", num_local_experts=8, num_experts_per_tok=1)
    main([folder, str(out), "--tokens", "2"])
    unused = sum(each == 0 for key, each in load_file(out).items() if key.endswith(".tokens"))
    assert unused >= 18 and f"\n{unused} saw no token" in capsys.readouterr().out


def test_the_commands_refusals(llama, tmp_path, out, capsys):
    (tmp_path / "binary").write_bytes(b"\xff")
    (tmp_path / "empty").write_text("")
    (tmp_path / "chat.jsonl").write_text('[{"role": "user", "content": "5"}]')
    (tmp_path / "other.jsonl").write_text('\n{"prompt": "5"}')
    (tmp_path / "cut.jsonl").write_text('{"messages": [')
    picky = save(tmp_path / "picky")
    (tmp_path / "picky/chat_template.jinja").write_text("{{ raise_exception('no users') }}")
    wordless = save(tmp_path / "wordless", "qwen2")
    for file in tmp_path.glob("wordless/tokenizer*"):
        file.unlink()
    partial = save(tmp_path / "partial")
    weights = load_file(f"{partial}/model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, f"{partial}/model.safetensors", {"format": "pt"})
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    for arguments, message in [
        ([llama, tmp_path / "empty"], "exists: --force replaces it"),
        ([llama, tmp_path], "is a folder"),
        ([llama, tmp_path / "missing/out"], "there is no folder"),
        ([llama, out, "--text", tmp_path / "missing"], "No such file"),
        ([llama, out, "--text", tmp_path / "binary"], "is not UTF-8"),
        ([llama, out, "--text", tmp_path / "empty"], "fewer than 2 tokens"),
        ([llama, out, "--tokens", "1"], "at least 2"),
        ([llama, out, "--device", "abacus"], "cannot use abacus"),
        ([llama, out, "--device", "cuda:99"], "cannot use cuda:99"),
        ([llama, out, "--text", tmp_path / "chat.jsonl"], "has no chat template"),
        ([llama, out, "--text", tmp_path / "other.jsonl"], "line 2 of"),
        ([llama, out, "--text", tmp_path / "cut.jsonl"], "is not JSON"),
        ([picky, out, "--text", tmp_path / "chat.jsonl"], "refuses chat 1: no users"),
        ([wordless, out], "has no tokenizer"),
        ([partial, out], "such as lm_head.weight"),
        ([tmp_path / "bert", out], "is not a causal language model"),
    ]:
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        assert exit.value.code and message in f"{exit.value.code} {capsys.readouterr().err}"
    assert not out.exists()


def test_the_comparison_is_that_of_torchs_and_transformers_own_formulas(llama, tmp_path):
    models = load(llama), load(save(tmp_path / "other", seed=1))
    found = evaluate.evaluate(*models, [IDS[:1], IDS[1:]])
    with torch.no_grad():
        outputs = [model(IDS, labels=IDS) for model in models]
    first, second = (each.logits[:, :-1] for each in outputs)
    distributions = [torch.distributions.Categorical(logits=each) for each in (first, second)]
    expected = [
        30,
        torch.distributions.kl_divergence(*distributions).mean(),
        (first.argmax(-1) == second.argmax(-1)).float().mean(),
        *(each.loss.exp() for each in outputs),
    ]
    tail = np.percentile(torch.distributions.kl_divergence(*distributions), 99)
    expected += [math.nan, math.nan, tail, 0]
    np.testing.assert_allclose(list(vars(found).values()), expected, rtol=1e-5)
    same = evaluate.evaluate(models[0], models[0], [IDS])
    assert (same.kl_divergence, same.top_token_agreement) == (0, 1)

    with pytest.raises(ValueError, match="they have 48 and 64 tokens"):
        evaluate.evaluate(models[0], load(save(tmp_path / "larger", vocab_size=64)), [IDS])
    with pytest.raises(ValueError, match="at least 2 tokens"):
        evaluate.evaluate(*models, [IDS[:, :1]])
    with pytest.raises(ValueError, match="matrix of token ids"):
        evaluate.evaluate(*models, IDS)


def test_the_comparisons_command(llama, tmp_path, capsys):
    other, text = save(tmp_path / "other", seed=1), tmp_path / "text"
    text.write_text("5 9 7 30 4")
    expected = evaluate.evaluate(load(llama), load(other), [torch.tensor([[1, 5, 9, 7, 30, 4]])])
    evaluate.main([llama, other, llama, "--text", str(text), "--json"])
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first.pop("model") == other
    assert first == pytest.approx(vars(expected) | {"kl_low": None, "kl_high": None})
    assert second["kl_divergence"] == 0
    evaluate.main([llama, llama, "--tokens", "64"])
    assert capsys.readouterr().out.splitlines()[:3] == [
        "Predicted tokens  62, of text that the original sampled",
        "KL divergence     0.0000",
        "Same top token    100.0%",
    ]


def test_the_interval_is_that_of_the_runs_standard_error(llama, tmp_path):
    models = load(llama), load(save(tmp_path / "other", seed=1))
    # Four of these runs are one stretch of the bootstrap's.
    batches = torch.randint(VOCABULARY, (100, 4, 17))
    found = evaluate.evaluate(*models, batches)
    means = [evaluate.evaluate(*models, [each]).kl_divergence for each in batches]
    reach = 1.96 * np.std(means) / 10
    assert [
        found.kl_divergence - found.kl_low,
        found.kl_high - found.kl_divergence,
    ] == pytest.approx([reach] * 2, rel=0.15)
