"""Kinds, ranks, strides, outputs and threads."""

import multiprocessing
import pickle
import sys
import threading
import tracemalloc

import mxcast
import numpy as np
import pytest
import torch
from kinds import DTYPES, bits, contents, to_torch, weights

VIEWS = {
    "some columns": lambda x: x[..., 3:40],
    "some rows": lambda x: x[:, :3],
    "every other row": lambda x: x[:, ::2],
    "every other column": lambda x: x[..., ::2],
    "one column": lambda x: x[..., 5:6],
    "one row": lambda x: x[1:2, 2:3],
    "transposed": lambda x: x.swapaxes(1, 2),
    "leading axes swapped": lambda x: x.swapaxes(0, 1),
}
NUMPY_VIEWS = {
    "reversed": lambda x: x[::-1, ::-1, ::-1],
    "reversed rows": lambda x: x[0, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0, 0], (4, 64)),
    "overlapping rows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0, 0], 32),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1),
    "big-endian": lambda x: x.astype(">f4"),
    "in records": lambda x: np.rec.fromarrays([x, np.zeros(x.shape, "u1")])["f0"],
}


def results(x):
    nvfp4, mxfp6 = mxcast.quantize(x, "nvfp4"), mxcast.quantize(x, "mxfp6", seed=1)
    return contents(nvfp4), contents(mxfp6), bits(mxcast.cast(x, "e2m1")), bits(mxcast.amax(x))


@pytest.mark.parametrize("shape", [(), (1,), (33,), (0,), (3, 0), (0, 40), (2, 1, 3, 70)])
@pytest.mark.parametrize("scheme", mxcast.SCHEMES)
def test_any_rank_keeps_its_kind_and_shape(kind, scheme, shape):
    # Every scheme holds this within one rounding of its scales.
    x = kind.of(np.full(shape, -1.5, np.float16))
    q = mxcast.quantize(x, scheme)
    back = mxcast.dequantize(q)
    assert all(isinstance(array, kind.array_class) for array in (q.codes, q.scales, back))
    assert (q.shape, q.codes.shape[:-1], back.shape, back.dtype) == (
        shape,
        shape[:-1],
        shape,
        x.dtype,
    )
    assert bits(back) == bits(x)


@pytest.mark.parametrize("format", ["e2m1", "e2m3", "int4", "e4m3fn", "e5m3fnu", "tf32"])
@pytest.mark.parametrize("shape", [(), (5,), (3, 5), (3, 8), (0, 3), (2, 0)])
def test_a_cast_of_any_shape_comes_back(kind, format, shape):
    x = kind.of(np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 5)
    back = mxcast.cast(mxcast.cast(x, format), "float32", source=format, shape=shape)
    assert (back.shape, bits(back)) == (shape, bits(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
def test_any_stride(rng, view, dtype):
    x = weights(rng, 3, 6, 64, dtype=dtype)
    expected = results(VIEWS[view](x).copy())
    assert results(VIEWS[view](x)) == results(VIEWS[view](to_torch(x))) == expected


@pytest.mark.parametrize("scheme", mxcast.SCHEMES)
def test_a_transposed_matrix_gives_what_its_copy_does(rng, scheme):
    x, rotation = weights(rng, 160, 100)[:, :96].T, mxcast.Hadamard.TRANSFORMER_ENGINE
    options = [
        {},
        {"orientation": "columns"},
        {"seed": 1},
        {"scale_rule": "search"},
        {"scale_rule": "search", "importance": np.arange(160, dtype=np.float32)},
        {"scale_layout": "swizzled", "stacked": False, "rounding": "rne"},
        {"scale_layout": "deep_gemm"},
        {"rotation": rotation},
        {"column_rotation": rotation},
        {"square_blocks": True},
        {"group_ends": np.array([40, 96], np.int32)},
    ]

    def outcome(function, x, options):
        try:
            found = function(x, scheme, **options)
        except (TypeError, ValueError) as error:
            return str(error)
        if isinstance(found, np.ndarray):
            return found.shape, found.tobytes()
        found = found if isinstance(found, tuple) else [found]
        arrays = [each for q in found for each in (q.codes, q.scales, q.global_scale)]
        return [q.shape for q in found], [None if x is None else x.tobytes() for x in arrays]

    for function in (mxcast.quantize, mxcast.quantize_both, mxcast.fake_quantize):
        for each in options:
            assert outcome(function, x, each) == outcome(function, x.copy(), each), (function, each)
    assert mxcast.amax(x) == abs(x).max()
    for ragged in (x[:7, :133], x[:70, :9].astype(np.float16, order="F")):
        assert (mxcast.cast(ragged, "e5m2") == mxcast.cast(ragged.copy(), "e5m2")).all()
    expected = mxcast.fake_quantize(x.copy(), scheme)
    assert mxcast.fake_quantize(x, scheme, out=x) is x and (x == expected).all()


@pytest.mark.parametrize("view", NUMPY_VIEWS)
def test_numpys_other_views(rng, view):
    x = NUMPY_VIEWS[view](weights(rng, 3, 6, 64))
    assert results(x) == results(np.array(x, np.float32, order="C"))


def test_pytorchs_other_views(rng):
    x = to_torch(weights(rng, 4, 1))
    for view in [x.expand(4, 32), torch.complex(x, x).conj().imag, torch.nn.Parameter(x, False)]:
        assert results(view) == results(np.array(view.tolist(), np.float32))


@pytest.mark.parametrize("of", [np.array, to_torch])
@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x])
def test_out_is_filled_and_nothing_around_it(rng, of, view):
    whole = np.full((3, 6, 64), 7, np.float32)
    x, array = weights(rng, *view(whole).shape), of(whole)
    q = mxcast.quantize(of(x), "nvfp4")
    out = view(array)
    assert mxcast.dequantize(q, out=out) is out
    view(whole)[...] = np.asarray(mxcast.dequantize(q))
    assert bits(array) == bits(whole)

    codes = view(of(np.zeros((3, 6, 64), np.uint8)))
    assert mxcast.cast(of(x), "e4m3fn", out=codes) is codes
    assert bits(codes) == bits(mxcast.cast(x, "e4m3fn"))


def test_quantize_fills_existing_arrays(rng):
    x = to_torch(weights(rng, 32, 64))
    codes = torch.zeros(64, 32, dtype=torch.float8_e4m3fn).T
    out = mxcast.Quantized("mxfp8", x.shape, codes, torch.zeros(64, dtype=torch.uint8))
    assert mxcast.quantize(x, "mxfp8", out=out) is out
    assert contents(out) == contents(mxcast.quantize(x, "mxfp8"))
    both = mxcast.quantize_both(torch.ones_like(x), "nvfp4")
    assert mxcast.quantize_both(x, "nvfp4", out=both) == both
    assert [*map(contents, both)] == [*map(contents, mxcast.quantize_both(x, "nvfp4"))]


def test_rows_with_gaps_are_not_copied(rng):
    wide = weights(rng, 512, 1024)
    wide.flags.writeable = False
    q, out = mxcast.quantize(wide[:, :512], "mxfp4"), np.empty((512, 512), np.float32)
    tracemalloc.start()
    mxcast.dequantize(mxcast.quantize(wide[:, 512:], "mxfp4", out=q), out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < q.codes.nbytes / 4


def test_results_share_no_memory(kind):
    ones, twos = (mxcast.quantize(kind.of(np.full(16, n, "f4")), "nvfp4") for n in (2688, 5376))
    assert (float(ones.global_scale), float(twos.global_scale)) == (1, 2)
    assert float(mxcast.amax(kind.of(np.zeros(3, "f4")))) == 0


def test_autograd_notices_a_write():
    x, out = torch.ones(32, requires_grad=True), torch.ones(32)
    loss = (x * out).sum()
    mxcast.dequantize(mxcast.quantize(x.detach(), "mxfp4"), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_seed_is_a_stream():
    x = np.full(4096, 1.125, np.float32)
    whole = mxcast.cast(x, "e2m1", seed=5)
    assert bits(mxcast.cast(x[64:], "e2m1", rounding="sr", seed=5, seed_offset=64)) == bits(
        whole[32:]
    )
    assert bits(mxcast.cast(x, "e2m1", seed=6)) != bits(whole)
    for back in [
        mxcast.cast(whole, "f32", source="e2m1"),
        mxcast.dequantize(mxcast.quantize(x, "mxfp4", seed=5)),
    ]:
        assert set(back.tolist()) == {1, 1.5} and abs(back.mean() - 1.125) < 0.02


def test_a_quantized_value_pickles(rng):
    q = mxcast.quantize(weights(rng, 2, 32), "nvfp4", scale_layout="swizzled")
    assert bits(mxcast.dequantize(pickle.loads(pickle.dumps(q)))) == bits(mxcast.dequantize(q))


def test_the_gil_is_released(rng):
    x = weights(rng, 1024, 1024)
    q, steps, go = mxcast.quantize(x, "mxfp4"), [], threading.Event()
    other = threading.Thread(target=lambda: go.wait() and steps.append("other"))
    interval = sys.getswitchinterval()
    # Now the other thread runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(200):
            if not steps:
                mxcast.quantize(x, "mxfp4", out=q, threads=1)
        assert steps == ["other"]
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads(rng):
    x = weights(rng, 2048, 1024)
    expected = contents(mxcast.quantize(x, "mxfp4"))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(contents(mxcast.quantize(x, "mxfp4")) != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
