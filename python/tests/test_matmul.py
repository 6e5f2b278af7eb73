"""mxcast.matmul, against the manual's definition written out in NumPy."""

from fractions import Fraction

import mxcast
import numpy as np
import pytest
from kinds import DTYPES, KINDS, bits, weights

LEAST_STEPS = {"mxfp4": 1 / 2, "mxfp6_e2m3": 1 / 8, "mxint8": 1 / 64, "mxfp8_e4m3": 1 / 512}


def fma(a, b, c):
    """By way of exact fractions, and then the nearer of the two floats around the sum."""
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    near = np.float32(float(exact))
    around = [near, *np.nextafter(near, np.float32([-np.inf, np.inf]))]
    return min(around, key=lambda y: (abs(Fraction(float(y)) - exact), y.view("u4") & 1))


def by_the_manual(x, q, bias):
    """For MX, and one row of x that is whole groups."""
    groups, step = x.reshape(-1, 32), LEAST_STEPS[q.scheme]
    amaxes = np.abs(groups).max(-1)
    integers = np.rint(groups / amaxes[:, None] * np.float32(127))
    decoded = mxcast.dequantize(q).astype("f8").reshape(-1, *groups.shape)
    for row, offset in zip(decoded, bias, strict=True):
        c = [np.float32(0)] * 8
        for group, scaled_sum in enumerate((row / step * integers).sum(-1)):
            c[group % 8] = fma(np.float32(scaled_sum) * 2.0**32, amaxes[group], c[group % 8])
        total = ((c[0] + c[4]) + (c[2] + c[6])) + ((c[1] + c[5]) + (c[3] + c[7]))
        yield fma(total, np.float32(step * 2**-32) / np.float32(127), offset)


@pytest.mark.parametrize("scheme", LEAST_STEPS)
def test_the_bits_are_the_manuals(scheme):
    rng = np.random.default_rng(1)
    x, bias, q = weights(rng, 608), weights(rng, 20), mxcast.quantize(weights(rng, 20, 608), scheme)
    assert bits(mxcast.matmul(x, q, bias=bias)) == bits(list(by_the_manual(x, q, bias)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_library_and_type_gives_rows_what_they_get_alone(kind, dtype):
    rng, of = np.random.default_rng(2), KINDS[kind].of
    x, w = weights(rng, 2, 3, 90, dtype=dtype), weights(rng, 7, 70) / 64
    bias, alone = weights(rng, 7, dtype=dtype), mxcast.quantize(w, "nvfp4")
    y = mxcast.matmul(of(x)[..., 5:75], mxcast.quantize(of(w), "nvfp4"), bias=of(bias), threads=2)
    rows = [mxcast.matmul(row[5:75], alone, bias=bias) for row in x.reshape(6, 90)]
    assert isinstance(y, KINDS[kind].array_class)
    assert (tuple(y.shape), bits(y)) == ((2, 3, 7), bits(rows))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_experts(index_type):
    rng = np.random.default_rng(3)
    x, stack, bias = weights(rng, 2, 2, 48), weights(rng, 3, 5, 48), weights(rng, 3, 5)
    alone = [mxcast.quantize(matrix, "nvfp4") for matrix in stack]
    q = mxcast.quantize(stack, "nvfp4", stacked=True)
    experts, out = np.array([[2, 0], [2, 1]], index_type), np.empty((2, 2, 10), "f4")[..., ::2]
    found = mxcast.matmul(x, q, bias=bias, experts=experts, out=out)
    pairs = zip(x.reshape(4, 48), experts.flat, strict=True)
    assert found is out
    assert bits(out) == bits([mxcast.matmul(row, alone[e], bias=bias[e]) for row, e in pairs])
    with pytest.raises(ValueError, match="row 0 of x asks for expert 3, but there are 3"):
        mxcast.matmul(x, q, experts=experts + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture(kind):
    rng, of = np.random.default_rng(4), KINDS[kind].of
    x, stack, shares = weights(rng, 2, 48), weights(rng, 3, 5, 48), weights(rng, 2, 3)
    alone = [mxcast.quantize(matrix, "fp8_row") for matrix in stack]
    q = mxcast.quantize(of(stack), "fp8_row", stacked=True)
    experts = np.array([[2, 0, 1], [1, -1, 1]], np.int32)
    routed = np.array(
        [
            [mxcast.matmul(row, alone[e]) if e >= 0 else np.zeros(5, "f4") for e in chosen]
            for row, chosen in zip(x, experts, strict=True)
        ]
    )
    mixed = np.zeros((2, 5), "f4")
    for token, route, col in np.ndindex(routed.shape):
        mixed[token, col] = fma(shares[token, route], routed[token, route, col], mixed[token, col])
    for rows in (x, np.repeat(x[:, None], 3, 1)):
        y = mxcast.matmul(of(rows), q, experts=of(experts))
        assert (tuple(y.shape), bits(y)) == ((2, 3, 5), bits(routed))
        y = mxcast.matmul(of(rows), q, experts=of(experts), expert_weights=of(shares))
        assert (tuple(y.shape), bits(y)) == ((2, 5), bits(mixed))

    y = mxcast.matmul(of(x[[0, 0, 1]]), q, group_ends=of(np.array([1, 1, 2], np.int32)))
    assert bits(y) == bits([routed[0, 1], routed[0, 0], np.zeros(5, "f4")])


@pytest.mark.parametrize(
    ("routing", "message"),
    [
        ({"experts": (3,)}, r"x is \(4, 32\), so expected \(4,\) or that and one more axis"),
        ({"experts": (4, 0)}, "wrong length for the experts' indices"),
        ({"experts": (4, 2), "expert_weights": (4,)}, "wrong shape for expert_weights"),
        ({"experts": (4,), "group_ends": (2,)}, "give one"),
        ({"group_ends": (3,)}, "wrong shape for group_ends"),
        ({"group_ends": (2,), "expert_weights": (4,)}, "needs the experts' indices"),
    ],
)
def test_routing_that_does_not_fit_is_refused(routing, message):
    q = mxcast.quantize(np.ones((2, 3, 32), "f4"), "mxfp4", stacked=True)
    arrays = {
        key: np.zeros(shape, "f4" if key == "expert_weights" else "i4")
        for key, shape in routing.items()
    }
    with pytest.raises(ValueError, match=message):
        mxcast.matmul(np.ones((4, 32), "f4"), q, **arrays)


def test_the_result_may_be_of_another_type_or_empty():
    q = mxcast.quantize(np.full((2, 32), 6000, "f4"), "mxint8")
    assert mxcast.matmul(np.ones(32, "f2"), q, dtype="float32") == pytest.approx([32 * 6016] * 2)
    assert mxcast.matmul(np.ones(32, "f2"), q).tolist() == [np.inf] * 2
    assert mxcast.matmul(np.ones((3, 0, 32), "f4"), q).shape == (3, 0, 2)


ONES = np.ones((4, 32), "f4")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": ONES}, TypeError, "q must be a Quantized"),
        ({"q": mxcast.quantize(ONES, "mxfp8_e5m2")}, ValueError, "e5m2 does not support matmul"),
        ({"q": mxcast.quantize(ONES, "nvfp4", scale_layout="swizzled")}, ValueError, "swizzled"),
        ({"q": mxcast.quantize(ONES[None], "mxfp4")}, ValueError, "or with experts"),
        ({"experts": np.zeros(4, "i4")}, ValueError, "or with experts"),
        ({"x": ONES.T}, ValueError, "their last axes must be equal"),
        ({"x": ONES[0, 0, ...]}, ValueError, "their last axes must be equal"),
        ({"x": KINDS["torch"].of(ONES)}, TypeError, "codes must be a torch array too"),
        ({"bias": np.ones(4)}, TypeError, "bias must be float32, not float64"),
        ({"bias": np.ones(3, "f4")}, ValueError, "wrong shape for bias"),
        ({"out": ONES.reshape(-1)[:16].reshape(4, 4)}, ValueError, "x and out overlap"),
    ],
)
def test_what_does_not_fit_is_refused(changes, error, message):
    with pytest.raises(error, match=message):
        mxcast.matmul(**{"x": ONES, "q": mxcast.quantize(ONES, "mxfp4")} | changes)
