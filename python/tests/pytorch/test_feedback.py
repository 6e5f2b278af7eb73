"""Calibration's factors, and what rounding by them gains."""

import shutil

import mxcast
import mxcast.torch
import pytest
import torch
from language import EXPERTS, VOCABULARY, capped, load, save, square_loss
from mxcast.calibrate import calibrate
from mxcast.calibrate.__main__ import main
from mxcast.evaluate import evaluate
from safetensors.torch import load_file

WIDE = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "initializer_range": 0.1}


def tokens(seed, runs):
    return torch.randint(VOCABULARY, (runs, 32), generator=torch.Generator().manual_seed(seed))


def factored(file, number):
    """A factor's order, U and pivots, as the manual defines them."""
    order, pivots, coefficients = (
        file[f"factor.{number}.{key}"] for key in ("order", "pivots", "coefficients")
    )
    lower = torch.eye(len(order), dtype=torch.float64)
    lower[tuple(torch.tril_indices(len(order), len(order), -1))] = coefficients.double()
    return order.long(), lower.T, pivots.double()


def damped(moments, damping):
    floor = 1e-4 * moments.diagonal().median()
    return (moments + torch.diag(damping * moments.diagonal() + floor)).double() / (1 + damping)


def test_the_factors_are_those_of_the_moments_that_hooks_see(tmp_path):
    model, ids, seen = load(save(tmp_path, num_hidden_layers=2, **WIDE)), tokens(0, 80), {}
    calibrate(model, [ids], tmp_path / "out", loss=square_loss)
    attention = model.model.layers[0].self_attn
    for name in "qkv":
        layer = getattr(attention, f"{name}_proj")
        layer.register_forward_hook(lambda _, x, y, name=name: seen.update({name: (x[0], y)}))
    loss = square_loss(model(ids))
    gradients = [
        each.flatten(0, 1) for each in torch.autograd.grad(loss, [y for _, y in seen.values()])
    ]
    file, x = load_file(tmp_path / "out"), seen["q"][0].detach().flatten(0, 1)
    numbers = [file[f"model.layers.0.self_attn.{name}_proj.weight.factors"] for name in "qkv"]
    assert len({each[0].item() for each in numbers}) == 1, "one input has one factor"

    weights = torch.cat(gradients, 1).norm(dim=1) * capped(x, 300)
    expected = damped((x.T * weights) @ x / weights.sum(), 0.03)
    order, upper, pivots = factored(file, numbers[0][0].item())
    found = upper * pivots @ upper.T
    torch.testing.assert_close(found, expected[order][:, order], rtol=0, atol=0.02)
    assert order[0] == expected.diagonal().argmax()
    noise = (mxcast.fake_quantize(x, "nvfp4") - x).square()
    found = file["model.layers.0.self_attn.k_proj.weight.input_noise"]
    torch.testing.assert_close(found, weights @ noise / weights.sum(), rtol=1e-3, atol=0)

    expected = damped((gradients[0].T * capped(gradients[0], 30)) @ gradients[0] / len(x), 0.2)
    order, upper, pivots = factored(file, numbers[0][1].item())
    assert torch.equal(order, expected.diagonal().argsort(descending=True))
    # Undoing U leaves nothing but blocks of one wave on the diagonal.
    left = upper.inverse() @ expected[order][:, order] @ upper.inverse().T
    torch.testing.assert_close(left.diagonal(), pivots, rtol=0.02, atol=0)
    runs = torch.arange(len(order)) // file[f"factor.{numbers[0][1]}.wave"]
    assert left[runs[:, None] != runs].abs().max() < 0.01 * pivots.max()


def divergence(folder, out, scheme, calibration):
    mxcast.convert(folder, out, scheme, calibration=calibration, engines="mxcast", force=True)
    converted = mxcast.torch.load_model(out, dtype=torch.float32, packed=False)
    return evaluate(load(folder), converted, [tokens(1, 40)]).kl_divergence


def first_version(path, out):
    vectors = {key: each for key, each in load_file(path).items() if "factor" not in key}
    mxcast._native.save(out, list(vectors.items()), {"mxcast.calibration": "1"})
    return out


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    model = save(folder / "model", num_hidden_layers=2, **WIDE)
    main([model, str(folder / "file"), "--tokens", "2048"])
    return model, folder / "file"


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "mxfp8", "fp8_row", "fp8_128x128"])
def test_feedback_leaves_less_error_than_the_weighted_search(calibrated, tmp_path, scheme):
    model, file = calibrated
    weighted = divergence(model, tmp_path / "out", scheme, first_version(file, tmp_path / "first"))
    assert divergence(model, tmp_path / "out", scheme, file) < 0.7 * weighted


@pytest.mark.parametrize("model_type", ["mixtral", "gpt_oss", "llama4_text", "granitemoe"])
def test_experts_gain_from_many_tokens_and_lose_nothing_by_few(tmp_path, model_type):
    # With every expert chosen, rounding cannot change a token's route.
    routes = {"num_experts_per_tok": 1 if model_type == "llama4_text" else 4}
    folder, file = (
        save(tmp_path / "model", model_type, **WIDE | EXPERTS | routes),
        tmp_path / "file",
    )
    layer = {"calibration": file, "exclude": "*attn*", "engines": "mxcast", "force": True}
    for runs, most in [(1, 1.05), (64, 0.8)]:
        calibrate(load(folder), [tokens(0, runs)], file, loss=square_loss)
        found = []
        for path in (file, first_version(file, tmp_path / "first")):
            mxcast.convert(folder, tmp_path / "out", "mxfp4", **layer | {"calibration": path})
            converted = mxcast.torch.load_model(tmp_path / "out", dtype=torch.float32, packed=False)
            found.append(evaluate(load(folder), converted, [tokens(1, 40)]).kl_divergence)
        assert found[0] < most * found[1], runs


def test_weights_that_nvfp4_already_holds_keep_their_values(calibrated, tmp_path):
    mxcast.convert(calibrated[0], tmp_path / "first", "nvfp4", scale_rule="amax")
    mxcast.convert(tmp_path / "first", tmp_path / "decoded", None)
    main([str(tmp_path / "decoded"), str(tmp_path / "file"), "--tokens", "512"])
    assert divergence(tmp_path / "decoded", tmp_path / "out", "nvfp4", tmp_path / "file") < 1e-6


def test_a_calibration_file_in_the_models_folder_is_left_out(calibrated, tmp_path):
    folder = shutil.copytree(calibrated[0], tmp_path / "model")
    shutil.copy(calibrated[1], folder / "calibration.safetensors")
    mxcast.convert(folder, tmp_path / "out", "nvfp4")
    assert [each.name for each in tmp_path.glob("out/*.safetensors")] == ["model.safetensors"]


def test_a_model_in_memory_gets_the_commands_bits(calibrated, tmp_path):
    folder, file = calibrated
    mxcast.convert(folder, tmp_path / "out", "nvfp4", calibration=file, threads=1)
    expected = mxcast.torch.load_model(tmp_path / "out", packed=False).state_dict()
    in_place = load(folder)
    mxcast.torch.quantize_(in_place, "nvfp4", calibration=file)
    config = mxcast.torch.MxcastConfig("nvfp4", calibration=file)
    for model in (in_place, load(folder, quantization_config=config)):
        torch.testing.assert_close(model.dequantize().state_dict(), expected, rtol=0, atol=0)


def test_the_report_estimates_what_static_activations_cost(calibrated, tmp_path):
    folder, file = calibrated
    plain = divergence(folder, tmp_path / "plain", "nvfp4", file)
    report = mxcast.convert(
        folder, tmp_path / "out", "nvfp4", calibration=file, activations="static"
    )
    served = mxcast.torch.load_model(tmp_path / "out", dtype=torch.float32)
    measured = evaluate(load(folder), served, [tokens(1, 40)]).kl_divergence
    assert 1 + report["activation_error"] == pytest.approx(measured / plain, rel=0.5)


def test_a_damaged_file_and_another_models_are_refused(calibrated, tmp_path):
    folder, file = calibrated
    damaged = bytearray(file.read_bytes())
    damaged[-100] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    with pytest.raises(RuntimeError, match="it is damaged"):
        mxcast.convert(folder, tmp_path / "out", "nvfp4", calibration=tmp_path / "damaged")
    other = save(tmp_path / "other", num_hidden_layers=2, **WIDE | {"initializer_range": 0.11})
    with pytest.raises(RuntimeError, match="the statistics of another model"):
        mxcast.convert(other, tmp_path / "out", "nvfp4", calibration=file)
    assert not (tmp_path / "out").exists()
