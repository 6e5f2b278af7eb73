"""torchao decodes what mxcast hands it, and mxcast what torchao made."""

import mxcast
import pytest
import torch
from mxcast.torch import from_torchao, to_torchao
from support import assert_same, values
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.quantization import Float8Tensor, PerRow, PerTensor

X = values(256, 256)
SCHEMES = ["mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4"]


@pytest.mark.parametrize(
    ("scheme", "layout"),
    [
        *((scheme, layout) for scheme in SCHEMES for layout in ("linear", "swizzled")),
        *((scheme, "linear") for scheme in mxcast.SCHEMES if scheme.startswith("fp8")),
    ],
)
def test_there_and_back(scheme, layout):
    q = mxcast.quantize(X, scheme, scale_layout=layout)
    theirs = to_torchao(q)
    torch.testing.assert_close(theirs.dequantize(torch.float32), q.dequantize(), rtol=2e-7, atol=0)
    back = from_torchao(theirs)
    assert back.scheme == q.scheme
    assert_same(back.dequantize(), q.dequantize())


def test_torchaos_own_tensors():
    for theirs in [
        MXTensor.to_mx(X, torch.float4_e2m1fn_x2, 32),
        MXTensor.to_mx(X, "fp6_e3m2", 32),
        MXTensor.to_mx(X, torch.float8_e4m3fn, 32, is_swizzled_scales=True),
        NVFP4Tensor.to_nvfp4(X),
        NVFP4Tensor.to_nvfp4(X, per_tensor_scale=X.abs().max() / 2688, is_swizzled_scales=True),
        Float8Tensor.from_hp(X, granularity=PerRow()),
        Float8Tensor.from_hp(X, granularity=PerTensor()),
    ]:
        found = from_torchao(theirs).dequantize()
        torch.testing.assert_close(found, theirs.dequantize(torch.float32), rtol=2e-7, atol=0)


def test_refusals():
    with pytest.raises(ValueError, match="decodes as nvfp4_compressed_tensors does"):
        to_torchao(mxcast.quantize(X, "nvfp4_compressed_tensors"))
    with pytest.raises(ValueError, match="whole blocks"):
        to_torchao(mxcast.quantize(X[:, :40], "mxfp4"))
    with pytest.raises(ValueError, match="transposed"):
        from_torchao(NVFP4Tensor.to_nvfp4(X).t())
    with pytest.raises(TypeError, match="not Tensor"):
        from_torchao(X)
