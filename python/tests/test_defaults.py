"""With its default options, a call gives the right result or refuses."""

import pickle

import mxcast
import numpy as np
import pytest
from kinds import bits, contents, weights

X = weights(np.random.default_rng(1), 8, 64)
CONVENTIONS = ["nvfp4_torchao", "nvfp4_compressed_tensors", "nvfp4_transformer_engine"]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("family", ["nvfp4", "NVFP4"])
def test_a_callers_global_scale_needs_the_full_name(family):
    q = mxcast.quantize(X, "nvfp4_compressed_tensors")
    for call in [
        lambda name: mxcast.Quantized(name, X.shape, q.codes, q.scales, q.global_scale),
        lambda name: mxcast.quantize(X, name, global_scale=q.global_scale),
        lambda name: mxcast.quantize_both(X, name, global_scale=q.global_scale)[0],
    ]:
        with pytest.raises(ValueError, match=".*".join(CONVENTIONS)):
            call(family)
        assert contents(call(q.scheme)) == contents(q)
    with pytest.raises(ValueError, match="multiplies or divides"):
        mxcast.fake_quantize(X, family, global_scale=1)


def test_the_family_is_torchaos_or_that_of_out_and_a_full_name_is_never_swapped():
    assert mxcast.quantize(X, "nvfp4", global_amax=1).scheme == "nvfp4_torchao"
    for scheme in CONVENTIONS:
        out = mxcast.quantize(X * 0, scheme)
        assert contents(mxcast.quantize(X, "nvfp4", out=out)) == contents(
            mxcast.quantize(X, scheme)
        )
    with pytest.raises(ValueError, match="the request makes 8x64 nvfp4_torchao"):
        mxcast.quantize(X, "nvfp4_torchao", out=out)


def test_a_pickle_with_the_bare_name_is_torchaos():
    q = mxcast.quantize(X, "nvfp4")
    older = pickle.dumps(q, protocol=0).replace(b"nvfp4_torchao", b"nvfp4")
    assert pickle.loads(older).scheme == "nvfp4_torchao"


BETWEEN_CODES = np.linspace(1, 6, 256, dtype=np.float32)
STOCHASTIC = [
    lambda x, **options: bits(mxcast.cast(x, "e2m1", **options)),
    lambda x, **options: bits(mxcast.quantize(x, "mxfp4", **options).codes),
    lambda x, **options: bits(mxcast.quantize_both(x, "nvfp4", **options)[0].codes),
    lambda x, **options: bits(mxcast.fake_quantize(x, "mxfp6", **options)),
    lambda _, **options: tuple(mxcast.encode_float(1.25, "e2m1", **options) for _ in range(99)),
]


@pytest.mark.parametrize("call", STOCHASTIC)
def test_stochastic_rounding_draws_a_seed_unless_it_has_one(kind, call):
    x = kind.of(BETWEEN_CODES)
    assert call(x, rounding="sr") != call(x, rounding="sr")
    assert call(x, rounding="sr", seed=0) == call(x, seed=0)


def test_stochastic_rounding_averages_out():
    x = np.random.default_rng(2).standard_normal(4096).astype("f4")
    mean = sum(mxcast.fake_quantize(x, "mxfp4", seed=seed) for seed in range(1000)) / 1000
    assert error(mean, x) < 0.01


@pytest.mark.parametrize("scheme", ["nvfp4", "fp8_tensor"])
def test_rows_are_written_only_under_a_scale_that_the_caller_chose(scheme):
    cache, rows = mxcast.quantize(X / 100, scheme), np.arange(4)
    writes = [
        lambda cache: mxcast.quantize(X[:4], scheme, out=cache, rows=rows),
        lambda cache: mxcast.quantize(X[:4], scheme, out=cache[:4]),
    ]
    for write in writes:
        for same in [cache, cache.to(dtype="float16"), pickle.loads(pickle.dumps(cache))]:
            with pytest.raises(ValueError, match="computed from earlier values"):
                write(same)
    for write in writes:
        write(mxcast.quantize(X * 0, scheme, global_amax=np.abs(X).max(), out=cache))
        assert error(cache.dequantize()[:4], X[:4]) < 0.2
    with pytest.raises(ValueError, match="computed from earlier values"):
        write(mxcast.quantize(X, scheme, out=cache))


def test_a_value_that_was_built_by_hand_keeps_its_scale_unless_it_is_given_one():
    q = mxcast.quantize(np.zeros((2, 16), "f4"), "nvfp4_torchao", global_scale=0.125)
    for row, value in enumerate([1.5, 48]):
        arrays = q.codes[row], q.scales[row], q.global_scale[...]
        by_hand = mxcast.Quantized(q.scheme, (16,), *arrays)
        mxcast.quantize(np.full(16, value, "f4"), "nvfp4", out=by_hand)
    assert q.dequantize()[:, 0].tolist() == [1.5, 48] and q.global_scale == 0.125
    mxcast.quantize(np.full(16, 48, "f4"), "nvfp4", out=by_hand, global_amax=2688)
    assert q.global_scale == 1
