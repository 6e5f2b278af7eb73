"""No result depends on the thread's floating-point mode, which a call leaves as it was."""

import ctypes
import ctypes.util
import platform
import subprocess
import sys
from contextlib import contextmanager
from fractions import Fraction

import mxcast
import numpy as np
import pytest
import torch
from kinds import bits, contents, weights

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
# The values of FE_DOWNWARD, FE_UPWARD and FE_TOWARDZERO in <fenv.h>.
ON_X86 = platform.machine() == "x86_64"
DOWN, UP, TOWARD_ZERO = (0x400, 0x800, 0xC00) if ON_X86 else (0x800000, 0x400000, 0xC00000)
SUBNORMAL = np.array(0x1234, np.uint32).view(np.float32)


def fingerprint(one=1.0, tiny=2.0**-60, least=sys.float_info.min):
    """Results that differ from each mode to the next."""
    return np.array([one + tiny, one - tiny, -one + tiny, least / 2]).tobytes()


@contextmanager
def mode_of(name):
    default = fingerprint()
    try:
        if name == "flush":
            assert torch.set_flush_denormal(True)
        else:
            assert LIBM.fesetround({"down": DOWN, "up": UP, "zero": TOWARD_ZERO}[name]) == 0
        before = fingerprint()
        assert before != default
        yield
        assert fingerprint() == before
    finally:
        torch.set_flush_denormal(False)
        LIBM.fesetround(0)


@pytest.fixture(params=["flush", "down", "up", "zero"])
def mode(request):
    return mode_of(request.param)


def test_a_small_row_beside_a_large_one_survives(mode):
    x = np.array([[1.0] * 16, [1e-5] * 16], np.float32)
    with mode:
        back = mxcast.dequantize(mxcast.quantize(x, "nvfp4_compressed_tensors"))
    # The global scale is 2688, the second row's scale is the E4M3 subnormal 2^-8, and its codes 6.
    assert back[1, 0] == np.float32(6) * (np.float32(2**-8) / np.float32(2688))


def test_a_subnormal_code_decodes(mode):
    with mode:
        in_array = mxcast.cast(np.array([129], np.uint8), "f32", source="e4m3fnuz")
        alone = mxcast.decode_float(129, "e4m3fnuz")
    assert in_array[0] == alone == -(2**-10)


def test_every_scheme_gives_the_default_modes_bytes(mode, kind, rng):
    x = kind.of(weights(rng, 8, 160))

    def results():
        quantized = [mxcast.quantize(x, scheme) for scheme in mxcast.SCHEMES]
        return [(contents(q), bits(mxcast.dequantize(q))) for q in quantized]

    expected = results()
    with mode:
        got = results()
    assert got == expected


def test_one_value(mode):
    scalars, least = [SUBNORMAL[()], SUBNORMAL, torch.from_numpy(SUBNORMAL)], 5e-324
    with mode:
        codes = [mxcast.encode_float(value, "f32") for value in scalars]
        tenth = mxcast.encode_float(Fraction(1, 10), "f64")
        third = mxcast.encode_float(Fraction(1, 3), "f64")
        tie = mxcast.encode_float(2**53 + 1, "f64")
        with pytest.raises(ValueError, match="negative"):
            mxcast.encode_float(-least, "e8m0fnu")
    assert codes == [0x1234] * 3
    assert (tenth, third, tie) == (0x3FB999999999999A, 0x3FD5555555555555, 0x4340000000000000)


def test_a_given_scale_is_rounded_to_nearest(mode, kind):
    x = kind.of(np.ones(16, np.float32))
    q = mxcast.quantize(x, "nvfp4")
    # To nearest, the first goes up and the second down.
    scales = [0.1, 0.7, 1e-40]
    with mode:
        given = [mxcast.quantize(x, "nvfp4_torchao", global_scale=scale) for scale in scales]
        shared = [mxcast.quantize(x, "nvfp4", global_amax=amax) for amax in scales[:2]]
        wrapped = [
            mxcast.Quantized("nvfp4_torchao", (16,), q.codes, q.scales, scale) for scale in scales
        ]
    nearest = np.array(scales, np.float32)
    for results, expected in [
        (given, np.maximum(nearest, np.float32(2**-120))),
        (shared, nearest[:2] / np.float32(2688)),
        (wrapped, nearest),
    ]:
        assert b"".join(bits(result.global_scale) for result in results) == bits(expected)


def test_the_pool_does_not_keep_the_first_calls_mode():
    script = """
import mxcast, numpy as np, torch

x = np.tile(np.array([[1.0] * 1024, [1e-5] * 1024], np.float32), (2048, 1))
small = np.float32(6) * (np.float32(2**-8) / np.float32(2688))
for flush in [True, False, False]:
    torch.set_flush_denormal(flush)
    back = mxcast.dequantize(mxcast.quantize(x, "nvfp4_compressed_tensors", threads=2), threads=2)
    assert (back[1::2] == small).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
