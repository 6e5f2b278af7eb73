"""The same bits as torchao and ml_dtypes, on tensors that are new with each run."""

import ml_dtypes
import mxcast
import numpy as np
import pytest
import torch
from kinds import DTYPES, bits, contents, to_torch, weights
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor, utils
from torchao.quantization import quant_primitives

MX = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}
FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float6_e2m3fn,
    ml_dtypes.float6_e3m2fn,
    ml_dtypes.float4_e2m1fn,
]


def packed(codes, width):
    """Packs codes that take a byte each."""
    rows = np.unpackbits(np.frombuffer(bits(codes), np.uint8)[:, None], axis=1, bitorder="little")
    return np.packbits(rows[:, :width], bitorder="little").tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize("scheme", MX)
def test_mx(rng, kind, scheme, rule, dtype):
    # torchao's `rceil` errs within a few ulps of a threshold, where only float32 can be.
    x = weights(rng, 3, 5, 96, dtype=np.float16 if rule == "rceil" else dtype).astype(dtype)
    mode = mx_tensor.ScaleCalculationMode[rule.upper()]
    scales, codes = mx_tensor.to_mx(to_torch(x).float(), MX[scheme], 32, mode)
    values = mx_tensor.to_dtype(codes, scales, MX[scheme], 32, torch.float32)

    q = mxcast.quantize(kind.of(x), scheme, scale_rule=rule)
    assert contents(q) == [packed(codes, 6) if "fp6" in scheme else bits(codes), bits(scales)]
    assert bits(mxcast.dequantize(q, "float32")) == bits(values)
    assert bits(mxcast.dequantize(q)) == bits(values.to(to_torch(x).dtype))


@pytest.mark.parametrize("source", ["computed", "number", "array", "amax"])
def test_nvfp4(rng, kind, source):
    x = weights(rng, 130, 80)
    amax = to_torch(x).abs().max() * (1 if source == "computed" else 3)
    scale = nvfp4_tensor.per_tensor_amax_to_scale(amax)
    theirs = nvfp4_tensor.NVFP4Tensor.to_nvfp4(to_torch(x), per_tensor_scale=scale)
    options = {
        "computed": {},
        "number": {"global_scale": scale.item()},
        "array": {"global_scale": kind.of(scale.numpy())},
        "amax": {"global_amax": mxcast.amax(kind.of(x)) * 3},
    }[source]

    q = mxcast.quantize(kind.of(x), "nvfp4_torchao", **options)
    assert contents(q) == [bits(theirs.qdata), bits(theirs.scale), bits(scale)]
    assert bits(mxcast.dequantize(q)) == bits(theirs.dequantize(torch.float32))
    swizzled = mxcast.quantize(kind.of(x), "nvfp4_torchao", scale_layout="swizzled", **options)
    assert bits(swizzled.scales) == bits(utils.to_blocked(theirs.scale))
    assert bits(mxcast.dequantize(swizzled)) == bits(mxcast.dequantize(q))


@pytest.mark.parametrize(
    ("scheme", "tile", "shape"),
    [
        ("fp8_tensor", [256, 384], (1,)),
        ("fp8_row", [1, 384], (256, 1)),
        ("fp8_1x128", [1, 128], (256, 3)),
        ("fp8_128x128", [128, 128], (2, 3)),
    ],
)
def test_scaled_fp8(rng, kind, scheme, tile, shape):
    x = weights(rng, 256, 384)
    scales = quant_primitives._choose_scale_float8(to_torch(x), tile)
    codes = quant_primitives._quantize_affine_float8(to_torch(x), scales)
    q = mxcast.quantize(kind.of(x), scheme)
    assert contents(q) == [bits(codes), bits(scales)]
    assert tuple(q.scales.shape) == shape


def test_torchaos_own_tensors_decode(rng):
    x = to_torch(weights(rng, 4, 64))
    for scheme in ["mxfp4", "mxfp8_e4m3"]:
        scales, codes = mx_tensor.to_mx(x, MX[scheme], 32)
        values = mx_tensor.to_dtype(codes, scales, MX[scheme], 32, torch.float32)
        q = mxcast.Quantized(scheme, x.shape, codes, scales)
        assert q.codes is codes
        assert bits(mxcast.dequantize(q)) == bits(values)
    theirs = nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=torch.tensor(0.25))
    q = mxcast.Quantized("nvfp4_torchao", x.shape, theirs.qdata, theirs.scale, 0.25)
    assert bits(mxcast.dequantize(q)) == bits(theirs.dequantize(torch.float32))


def test_columns_are_the_transpose(rng, kind):
    x = weights(rng, 2, 32, 96)
    sides = [to_torch(x), to_torch(x.reshape(64, 96).T.copy())]
    expected = [[*map(bits, mx_tensor.to_mx(side, MX["mxfp4"], 32))][::-1] for side in sides]
    both = mxcast.quantize_both(kind.of(x), "mxfp4")
    assert [contents(q) for q in both] == expected
    assert [q.shape for q in both] == [(2, 32, 96), (96, 64)]
    assert contents(mxcast.quantize(kind.of(x), "mxfp4", orientation="columns")) == expected[1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("format", FLOATS)
def test_cast(rng, kind, format, dtype):
    limits = ml_dtypes.finfo(format)
    x = weights(rng, 50, 24).clip(-float(limits.max), float(limits.max)).astype(dtype)
    theirs = x.astype(np.float32).astype(format)

    codes = mxcast.cast(kind.of(x), format)
    assert isinstance(codes, kind.array_class)
    assert (bits(codes), tuple(codes.shape)) == (packed(theirs, limits.bits), (50, 3 * limits.bits))
    values = mxcast.cast(codes, dtype, source=format)
    assert (bits(values), tuple(values.shape)) == (bits(theirs.astype(dtype)), x.shape)
    if limits.bits == 8:
        assert bits(mxcast.cast(kind.of(theirs), dtype)) == bits(values)


@pytest.mark.parametrize("format", FLOATS)
def test_every_single_code(format):
    for code in range(2 ** ml_dtypes.finfo(format).bits):
        value = float(np.uint8(code).view(format))
        assert repr(mxcast.decode_float(code, format)) == repr(value)
        assert np.isnan(value) or mxcast.encode_float(value, format, overflow="non-finite") == code
