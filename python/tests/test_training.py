"""Rotations, square blocks, stacks, row groups, picked rows and round trips."""

import pickle
from pathlib import Path

import mxcast
import numpy as np
import pytest
import torch
from kinds import KINDS, bits, weights
from safetensors.torch import load_file

GOLDEN = load_file(Path(__file__).parents[2] / "tests/golden/blocks/training.safetensors")
ROTATION = mxcast.Hadamard.TRANSFORMER_ENGINE
X = weights(np.random.default_rng(1), 3, 160, 64)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("plain", {}),
        ("square", {"square_blocks": True}),
        ("rotated", {"column_rotation": ROTATION}),
    ],
)
def test_transformer_engines_bytes(case, options):
    both = mxcast.quantize_both(GOLDEN["te.input"], "nvfp4_transformer_engine", **options)
    assert [q.rotation for q in both] == [None, options.get("column_rotation")]
    for q, way in zip(both, ["rows", "columns"], strict=True):
        assert q.codes.equal(GOLDEN[f"te.{case}.{way}.codes"])
        assert q.scales.equal(GOLDEN[f"te.{case}.{way}.scales"])


def test_torchaos_grouped_layouts():
    x, ends = GOLDEN["torchao.input"], GOLDEN["torchao.group_ends"]
    options = {"scale_rule": "rceil", "scale_layout": "swizzled"}
    grouped = mxcast.quantize(x, "mxfp8", group_ends=ends, **options)
    assert grouped.scales.equal(GOLDEN["torchao.grouped.scales"].flatten())
    assert grouped.group_ends.equal(ends)
    stack = mxcast.quantize(x.view(2, 156, -1), "mxfp8", stacked=True, **options)
    assert stack.scales.equal(GOLDEN["torchao.stacked.scales"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scheme", ["nvfp4", "fp8_tensor", "fp8_128x128"])
def test_each_matrix_of_a_stack_is_as_it_is_alone(kind, scheme):
    stacks = mxcast.quantize_both(KINDS[kind].of(X), scheme, stacked=True)
    assert [q.shape for q in stacks] == [(3, 160, 64), (3, 64, 160)]
    for index, matrix in enumerate(X):
        for stack, alone in zip(stacks, mxcast.quantize_both(matrix, scheme), strict=True):
            assert bits(stack.scales[index]) == bits(alone.scales)
            assert bits(mxcast.dequantize(stack[index])) == bits(mxcast.dequantize(alone))
    assert mxcast.quantize(X[:0], scheme, stacked=True, orientation="columns").shape == (0, 64, 160)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rotation": mxcast.Hadamard(64, 5), "seed": 3},
        {"square_blocks": True, "stacked": True},
        {"group_ends": np.array([7, 7, 400], "i4"), "scale_rule": "search"},
    ],
)
def test_a_round_trip_is_the_two_calls_and_may_be_in_place(options):
    expected = bits(mxcast.dequantize(mxcast.quantize(X, "nvfp4", **options)))
    assert bits(mxcast.fake_quantize(X, "nvfp4", **options)) == expected
    for x in [X.copy(), X.repeat(2, -1)[..., ::2], np.tile(X, 2)[..., :64]]:
        assert mxcast.fake_quantize(x, "nvfp4", out=x, **options) is x
        assert bits(x) == expected


def test_decoding_undoes_a_rotation_and_a_pickle_keeps_it():
    q = pickle.loads(pickle.dumps(mxcast.quantize(X, "mxfp8", rotation=ROTATION)))
    assert np.linalg.norm(mxcast.dequantize(q) - X) < 0.05 * np.linalg.norm(X)


def test_the_scales_that_fp8_multiplies_read():
    x = torch.randn(130, 384)
    linear, tiles = (mxcast.quantize(x, scheme) for scheme in ["fp8_1x128", "fp8_128x128"])
    for layout, pitch in [("deep_gemm", 132), ("scaled_mm", 130)]:
        scales = mxcast.quantize(x, "fp8_1x128", scale_layout=layout).scales
        assert scales.T.stride() == (1, pitch)
        assert scales.T[:130].equal(linear.scales)
        assert mxcast.reorder_scales(linear, layout).scales.equal(scales)
    padded = mxcast.reorder_scales(tiles, "scaled_mm")
    assert padded.codes is tiles.codes
    assert padded.scales.equal(torch.nn.functional.pad(tiles.scales, (0, 1), value=1))
    powers = mxcast.quantize(x, "fp8_1x128", scale_rule="rceil").scales
    assert powers.equal(linear.scales.double().log2().ceil().exp2().float())


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4", "fp8_tensor", "fp8_row"])
def test_a_cache(scheme):
    given = {"global_amax": np.abs(X).max()} if scheme in ("nvfp4", "fp8_tensor") else {}
    cache, whole = (mxcast.quantize(x, scheme, **given) for x in [X * 0, X])
    order = np.random.default_rng(2).permutation(320)
    mxcast.quantize(X[2], scheme, out=cache[2])
    mxcast.quantize(X.reshape(-1, 64)[order], scheme, out=cache, rows=order)
    expected = mxcast.dequantize(whole)
    assert bits(mxcast.dequantize(cache)) == bits(expected)
    assert bits(mxcast.dequantize(cache[1:][-1][3:5])) == bits(expected[2, 3:5])
    picked = mxcast.dequantize(cache, rows=np.array([[161, -1]], "i4"))
    assert picked.shape == (1, 2, 64)
    assert bits(picked) == bits([expected[1, 1], np.zeros(64, "f4")])


def test_a_seed_may_be_an_array():
    expected = mxcast.fake_quantize(X, "mxfp4", seed=2**64 - 5, seed_offset=3)
    found = mxcast.fake_quantize(X, "mxfp4", seed=np.array([-5]), seed_offset=np.array(3))
    assert bits(found) == bits(expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rotation": 16}, TypeError, "rotation must be a Hadamard, not int"),
        (
            {"rotation": mxcast.Hadamard(128)},
            ValueError,
            "64 values are not whole rotations of 128",
        ),
        ({"group_ends": np.array([1])}, TypeError, "group_ends must be int32 with one axis"),
        ({"group_ends": np.array([9, 8], "i4")}, ValueError, "row group 1 ends at 8"),
        ({"group_ends": np.array([9], "i4"), "stacked": True}, ValueError, "within a stack"),
        ({"rows": np.zeros((3, 160), "i4")}, ValueError, "rows needs out"),
        ({"rows": np.zeros(3, "i4"), "out": mxcast.quantize(X, "mxfp4")}, ValueError, "for rows"),
        ({"scale_layout": "deep_gemm"}, ValueError, "mxfp4 does not support DeepGEMM's scales"),
    ],
)
def test_what_does_not_fit_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        mxcast.quantize(X, "mxfp4", **options)


def test_there_is_no_other_rotation_or_slice():
    with pytest.raises(ValueError, match="16, 32, 64 or 128 values"):
        mxcast.Hadamard(24)
    with pytest.raises(ValueError, match="16 numbers that are each 1 or -1"):
        mxcast.Hadamard(16, [0, 1] * 8)
    q = mxcast.quantize(X, "mxfp4", scale_layout="swizzled")
    for index, error in [(np.s_[::2], IndexError), (3, IndexError), (np.s_[1:], ValueError)]:
        with pytest.raises(error):
            q[index]
