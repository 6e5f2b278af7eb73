"""A `Quantized` in PyTorch's hands, and in files."""

import copy
import io

import mxcast
import mxcast.torch
import pytest
import torch
from support import DEVICE, assert_same, values
from torch.utils import _pytree

X = values(2, 32, 64, dtype=torch.bfloat16)


def test_it_moves_and_counts_its_bytes():
    q = mxcast.quantize(X, "nvfp4")
    assert q.nbytes == X.numel() * 9 // 16 + 4
    assert q.to("meta").global_scale.is_meta and q.to(DEVICE).codes is q.codes
    assert_same(q.to("cpu").dequantize(), mxcast.dequantize(q))
    assert_same(q.to(torch.float32).dequantize(), mxcast.dequantize(q, "float32"))
    assert_same(q[1][4:9].dequantize(), q.dequantize()[1, 4:9])


def test_it_is_saved_copied_and_mapped_whole():
    rotated = mxcast.quantize(X, "nvfp4", rotation=mxcast.Hadamard(32, 7), stacked=True)
    for q in (rotated, rotated[0][3:5], mxcast.quantize(X, "mxfp6", scale_layout="swizzled")):
        torch.save({"weight": q}, file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["weight"]
        for each in (loaded, copy.deepcopy(q), _pytree.tree_map(torch.clone, q)):
            assert_same((each, each.dequantize()), (q, q.dequantize()))


def test_pytorch_decodes_its_narrow_views():
    q = mxcast.quantize(X, "mxfp8_e5m2")
    codes, scales = mxcast.torch.narrow_views(q)
    assert codes.data_ptr() == q.codes.data_ptr()
    assert_same(codes.float() * scales.float().repeat_interleave(32, -1), q.dequantize("float32"))
    views = mxcast.torch.narrow_views(mxcast.quantize(X, "nvfp4"))
    assert [each.dtype for each in views] == [torch.float4_e2m1fn_x2, torch.float8_e4m3fn]


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_a_saved_file_loads_and_the_command_decodes_it(tmp_path, library):
    x = values(3, 130, 70)
    tensors = {scheme: mxcast.quantize(x[0], scheme) for scheme in mxcast.SCHEMES}
    del tensors["nvfp4_transformer_engine"]
    tensors["stack"] = mxcast.quantize(x, "fp8_128x128", stacked=True)
    tensors["experts"] = mxcast.quantize(x, "nvfp4_compressed_tensors", stacked=True)
    tensors["swizzled"] = mxcast.quantize(x, "mxfp4", scale_layout="swizzled")
    plain = {"steps": torch.arange(6).view(2, 3).T, "mask": x[0, 0] > 0, "one": x[0, 0, 0]}
    mxcast.save({name: each.to("cpu") for name, each in (tensors | plain).items()}, tmp_path / "a")
    expected = {name: q.dequantize() for name, q in tensors.items()} | plain

    found = mxcast.load(tmp_path / "a", library)
    assert {name: found[name].scheme for name in tensors} == {
        n: q.scheme for n, q in tensors.items()
    }
    found |= {name: found[name].dequantize() for name in tensors}
    mxcast.convert(tmp_path / "a", tmp_path / "b", None)
    for each in (found, mxcast.load(tmp_path / "b", library)):
        assert_same({name: torch.as_tensor(each[name]) for name in expected}, expected)


def test_parameters_and_lazy_views_are_saved_by_value(tmp_path):
    tensors = {"w": torch.nn.Parameter(X.cpu()), "z": torch.tensor([1 + 2j]).conj()}
    mxcast.save(tensors, tmp_path / "out")
    assert_same(mxcast.load(tmp_path / "out", "torch"), {"w": X, "z": torch.tensor([1 - 2j])})


def test_files_refuse_what_they_cannot_hold(tmp_path):
    rotated = mxcast.quantize(X.cpu(), "mxfp4", rotation=mxcast.Hadamard(32))
    with pytest.raises(ValueError, match="has a rotation"):
        mxcast.save({"w": rotated}, tmp_path / "out")
    with pytest.raises(ValueError, match="w_scale"):
        mxcast.save({"w": mxcast.quantize(X.cpu(), "mxfp4"), "w_scale": X.cpu()}, tmp_path / "out")
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError, match="missing"):
        mxcast.load(tmp_path / "missing")
    (tmp_path / "short").write_bytes(b"\x20\0\0\0\0\0\0\0{")
    with pytest.raises(ValueError, match="cut short"):
        mxcast.load(tmp_path / "short")
