"""Bad requests, and the strict codec."""

import math
import pickle

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from kinds import to_jax
from mxcast import (
    Quantized,
    amax,
    cast,
    decode_float,
    dequantize,
    encode_float,
    fake_quantize,
    quantize,
    quantize_both,
)

X = np.ones((2, 64), np.float32)
Q = quantize(X, "mxfp4")
ONES = torch.ones(2, 64)
ON_TORCH = quantize(ONES, "mxfp4")


def read_only():
    return np.broadcast_to(X, X.shape)


def overlapping():
    x = X.copy()
    return cast(x, "e4m3fn", out=x.view(np.uint8).reshape(-1)[-128:].reshape(2, 64))


REFUSED = {
    TypeError: [
        (lambda: quantize([1.0], "mxfp4"), "NumPy, PyTorch, JAX or CuPy array, not list"),
        (lambda: quantize(X.astype(float), "mxfp4"), "float16 or bfloat16, not float64"),
        (lambda: quantize(ONES.int(), "mxfp4"), "not int32"),
        (lambda: quantize(ONES.to_sparse(), "mxfp4"), "its own dense data"),
        (lambda: quantize(X, 4), "scheme"),
        (lambda: quantize(X, "mxfp4", sead=None), r"quantize\(\) got an unexpected .* 'sead'"),
        (lambda: quantize(X, "mxfp4", column_rotation=None), "unexpected keyword"),
        (lambda: quantize_both(X, "mxfp4", orientation="rows"), "unexpected keyword"),
        (lambda: quantize_both(X, "mxfp4", out=Q), "out must be a pair"),
        (lambda: fake_quantize(X, "mxfp4", scale_layout="linear"), "unexpected keyword"),
        (lambda: encode_float(1, "e2m1", threads=1), "unexpected keyword"),
        (lambda: quantize(X, "nvfp4_torchao", global_scale="1"), "global_scale must be one number"),
        (lambda: quantize(X, "nvfp4_torchao", global_scale=X), "global_scale must be one number"),
        (lambda: quantize(X, "mxfp4", out=X), "out must be a Quantized"),
        (lambda: quantize(X, "mxfp4", out=ON_TORCH), "must be a numpy array too"),
        (lambda: dequantize(X), "q must be a Quantized"),
        (lambda: dequantize(Q, "e4m3fn"), "not e4m3fn"),
        (lambda: dequantize(Q, "f16", out=X.copy()), "out must be float16, not float32"),
        (lambda: dequantize(quantize(to_jax(X), "mxfp4"), out=to_jax(X)), "cannot change"),
        (lambda: jax.jit(lambda x: cast(x, "e2m1"))(X), "inside jit"),
        (lambda: Quantized("mxfp4", X.shape, Q.codes, ON_TORCH.scales), "numpy array too"),
        (lambda: Quantized("mxfp8", X.shape, X.astype(ml_dtypes.float8_e5m2), Q.scales), "e4m3fn"),
        (lambda: cast(Q.codes, "f32"), "decoding needs source"),
        (lambda: cast(X.astype(ml_dtypes.float4_e2m1fn), "f32", source="e2m1"), "must be uint8"),
        (lambda: cast(X, "e4m3fn", out=X.copy()), "out must be uint8 or float8_e4m3fn"),
        (lambda: decode_float(1.0, "e2m1"), "cannot be interpreted as an integer"),
        (lambda: decode_float("1", "e2m1"), "cannot be interpreted as an integer"),
        (lambda: decode_float(1, "int4"), "int4 is not a float format"),
        (lambda: decode_float(1, torch.int32), "int32 is not a float format"),
        (lambda: encode_float(1, np.dtype("u1")), "uint8 is not a float format"),
        (lambda: encode_float(1, None), "expected the name of a format"),
        (lambda: encode_float("1.5", "e2m1"), "value must be one number"),
    ],
    ValueError: [
        (lambda: quantize(X, "mxfp5"), "unknown scheme; expected one of mxfp8_e4m3"),
        (lambda: quantize(X, "nvfp4", scale_rule="even"), "does not support the scale rule even"),
        (lambda: quantize(X, "mxfp4", global_scale=1), "does not support a given global scale"),
        (lambda: quantize(X, "nvfp4_torchao", global_scale=0), "finite and positive"),
        (lambda: quantize(X, "nvfp4", global_amax=-1), "finite and positive"),
        (lambda: quantize(X, "nvfp4_torchao", global_scale=1, global_amax=1), "cannot both"),
        (lambda: quantize(X, "fp8_row", scale_layout="swizzled"), "swizzled scales"),
        (lambda: quantize(X, "mxfp4", orientation="up"), "expected one of rows, columns"),
        (lambda: quantize(X, "mxfp4", rounding="up"), 'round by "rne" or "sr"'),
        (lambda: quantize(X, "mxfp4", rounding="rne", seed=1), "need stochastic rounding"),
        (lambda: quantize(X, "mxfp4", threads=0), "threads must be at least 1"),
        (lambda: quantize(X, "mxfp8", out=Q), "is 2x64 mxfp4, but the request makes"),
        (lambda: dequantize(ON_TORCH, out=ONES.to("meta")), "CPU or a CUDA device, not meta"),
        (lambda: dequantize(Q, out=X.T.copy()), "wrong shape for out"),
        (lambda: dequantize(Q, out=read_only()), "read-only"),
        (lambda: dequantize(ON_TORCH, out=ONES.clone().requires_grad_()), "requires a gradient"),
        (lambda: dequantize(ON_TORCH, out=torch.ones(64).expand(2, 64)), "share memory"),
        (overlapping, "x and out overlap"),
        (lambda: Quantized("mxfp4", X.shape, Q.codes.T, Q.scales), "wrong shape for codes"),
        (lambda: Quantized("mxfp4", (2, -64), Q.codes, Q.scales), "negative length"),
        (lambda: Quantized("mxfp4", X.shape, Q.codes, Q.scales, 1), "has no global scale"),
        (lambda: Quantized("nvfp4", X.shape, Q.codes, Q.scales), "needs a global scale"),
        (lambda: cast(X, "e4m3fn", rounding="up"), "only e8m0fnu and e5m3fnu"),
        (lambda: cast(Q.codes, "f32", source="e2m1", seed=1), "decoding always rounds"),
        (lambda: cast(Q.codes, "f32", source="e2m3"), "decoding needs shape"),
        (lambda: cast(Q.codes, "f32", source="e2m1", shape=(64, 2)), "wrong shape for the codes"),
        (lambda: encode_float(math.nan, "e2m1"), "e2m1 cannot hold NaN"),
        (lambda: encode_float(-1, "e8m0fnu"), "cannot hold a negative value"),
    ],
    OverflowError: [
        (lambda: Quantized("mxfp4", (2**40, 2**40), Q.codes, Q.scales), "overflows the address"),
        (lambda: quantize(X, "mxfp4", seed=-1), "seed must be from 0"),
        (lambda: cast(X, "e2m1", scale_exp=128), "scale_exp must be from -128 to 127"),
        (lambda: encode_float(10**400, "e2m1"), "too large"),
    ],
}


@pytest.mark.parametrize(
    ("error", "call", "words"), [(error, *case) for error in REFUSED for case in REFUSED[error]]
)
def test_refused(error, call, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(("format", "bits"), [("e2m1", 4), ("tf32", 19), ("float64", 64)])
def test_a_code_must_fit_however_large(format, bits):
    for code in [-1, 2**bits, 2**64, -(2**64), 10**5000]:
        with pytest.raises(ValueError, match=f"does not fit in {bits} bits"):
            decode_float(code, format)


def test_the_options_of_one_value():
    assert encode_float(465, "e4m3fn") == 0x7E
    assert encode_float(465, "e4m3fn", overflow="non-finite") == 0x7F
    assert encode_float(np.float32(8), "e4m3fn", scale_exp=3) == 0x38
    assert decode_float(np.uint8(0x38), torch.float8_e4m3fn, scale_exp=3) == 8
    assert [encode_float(5, "e8m0", rounding=name) for name in (None, "zero")] == [130, 129]
    # Through a float, this would be a tie, and go down.
    assert encode_float(2**60 + 2**36 + 1, "float32") == 0x5D800001


@pytest.mark.parametrize(
    ("format", "infinity", "sign"),
    [
        ("f16", 0x7C00, 1 << 15),
        ("bf16", 0x7F80, 1 << 15),
        ("f32", 0x7F80_0000, 1 << 31),
        ("f64", 0x7FF << 52, 1 << 63),
    ],
)
def test_a_wide_format_keeps_inf_unless_told_otherwise(format, infinity, sign):
    assert encode_float(math.inf, format) == infinity
    assert encode_float(-math.inf, format) == sign | infinity
    assert decode_float(infinity, format) == math.inf
    for overflows in [1e300, 10**300]:
        assert encode_float(overflows, format, scale_exp=-100) == infinity
    assert encode_float(math.inf, format, overflow="saturate") == infinity - 1


def test_a_narrow_format_saturates_even_if_it_has_inf():
    assert [encode_float(math.inf, format) for format in ("e5m2", "tf32")] == [0x7B, 0x3FBFF]


@pytest.mark.parametrize("format", ["e8m0fnu", "e5m3fnu"])
@pytest.mark.parametrize("value", [-1, -0.5, -math.inf, np.float16(-2)])
def test_a_negative_value_raises_both_errors(format, value):
    with pytest.raises(OverflowError, match=f"{format} is unsigned") as caught:
        encode_float(value, format)
    assert isinstance(caught.value, ValueError)
    # A process pool sends an exception back this way.
    assert type(pickle.loads(pickle.dumps(caught.value))) is caught.type


def first_hidden(x):
    return np.ma.array(x, mask=np.arange(np.size(x)).reshape(np.shape(x)) == 0, copy=True)


NVFP4 = quantize(X, "nvfp4")
MASKED = [
    lambda: quantize(first_hidden(X), "mxfp4"),
    lambda: quantize(first_hidden(X).T, "mxfp4"),
    lambda: quantize(first_hidden(X.astype(">f4")), "mxfp4"),
    lambda: quantize_both(first_hidden(X), "mxfp4"),
    lambda: amax(first_hidden(X)),
    lambda: cast(first_hidden(X), "e2m1"),
    lambda: cast(first_hidden(Q.codes), "f32", source="e2m1"),
    lambda: dequantize(Q, out=first_hidden(X)),
    lambda: dequantize(Quantized("mxfp4", X.shape, first_hidden(Q.codes), Q.scales)),
    lambda: dequantize(Quantized("mxfp4", X.shape, Q.codes, first_hidden(Q.scales))),
    lambda: dequantize(
        Quantized(
            NVFP4.scheme, X.shape, NVFP4.codes, NVFP4.scales, first_hidden(NVFP4.global_scale)
        )
    ),
    lambda: quantize(X, "nvfp4_torchao", global_scale=first_hidden(1.0)),
    lambda: quantize(ONES, "nvfp4", global_amax=np.ma.masked),
    lambda: cast(X, "e2m1", scale_exp=first_hidden(1)),
    lambda: encode_float(np.ma.masked, "e2m1"),
    lambda: decode_float(first_hidden(1), "e2m1"),
]


@pytest.mark.parametrize("call", MASKED)
def test_a_mask_that_hides_values_is_refused(call):
    with pytest.raises(ValueError, match="has masked values"):
        call()


@pytest.mark.parametrize("mask", [np.ma.nomask, False])
def test_a_mask_that_hides_nothing_is_no_obstacle(mask):
    assert cast(np.ma.array(X, mask=mask), "e4m3fn").tolist() == [[0x38] * 64] * 2
