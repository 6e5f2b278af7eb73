"""What Transformer Engine's reference and torchao make of the tensors of training.

usage: python make_training.py OUTPUT.safetensors

Needs torch, torchao and safetensors, and `pip install --no-deps transformer-engine`.
"""

import enum
import importlib
import importlib.util
import sys
import types

import torch
from safetensors.torch import save_file
from torchao.prototype.moe_training.kernels.mxfp8 import quant as grouped
from torchao.prototype.mx_formats import mx_tensor

GROUP_ENDS = [0, 40, 40, 168, 300, 301]
RCEIL = mx_tensor.ScaleCalculationMode.RCEIL


def transformer_engines_reference():
    """Importing the package would load its CUDA extension, so its parents are stood in for."""

    class DType(enum.Enum):
        kFloat8E4M3, kFloat8UE5M3 = range(2)
        cast = classmethod(lambda _, value: value)

    class Quantizer:
        def __init__(self, rowwise, columnwise):
            self.rowwise_usage, self.columnwise_usage = rowwise, columnwise

    (root,) = importlib.util.find_spec("transformer_engine").submodule_search_locations
    gemm = {"MMParams": object, "GEMMType": enum.Enum("GEMMType", "FPROP DGRAD WGRAD")}
    stand_ins = {
        "": {"__path__": [root]},
        ".pytorch": {"__path__": [f"{root}/pytorch"]},
        ".pytorch.custom_recipes": {"__path__": [f"{root}/pytorch/custom_recipes"]},
        ".pytorch.custom_recipes.gemm": gemm,
        ".pytorch.constants": {"DType": DType},
        ".pytorch.quantized_tensor": {"Quantizer": Quantizer, "QuantizedTensorStorage": object},
    }
    for ending, members in stand_ins.items():
        name = f"transformer_engine{ending}"
        vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)
    return importlib.import_module("transformer_engine.pytorch.custom_recipes.reference_nvfp4")


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).clone()


def sample(rows, cols):
    """Rows of very different sizes, a patch of zeros, and zeros of both signs."""
    x = torch.randn(rows, cols) * torch.randn(rows, 1).mul(2).exp()
    x[16:32, 32:64] = 0
    return (x * (torch.rand(rows, cols) > 0.05)).bfloat16()


def transformer_engine():
    reference, x = transformer_engines_reference(), sample(144, 160)
    tensors = {"te.input": x}
    for name, height, rotates in [("plain", 1, False), ("square", 16, False), ("rotated", 1, True)]:
        quantizer = reference.NVFP4QuantizerRef(
            reference.reference_utils.Fp4Formats.E2M1,
            quant_tile_shape=(height, 16),
            with_rht=rotates,
        )
        codes, scales, codes_t, scales_t, amax, amax_t = quantizer._quantize(x)
        for way, parts in {"rows": (codes, scales), "columns": (codes_t, scales_t)}.items():
            tensors[f"te.{name}.{way}.codes"], tensors[f"te.{name}.{way}.scales"] = map(raw, parts)
        tensors[f"te.{name}.rows.amax"] = amax.float().reshape(1).clone()
        tensors[f"te.{name}.columns.amax"] = amax_t.float().reshape(1).clone()
    return tensors


def torchao():
    x = torch.randn(312, 128).mul(torch.randn(312, 1).exp()).bfloat16()
    scales, codes = mx_tensor.to_mx(x, torch.float8_e4m3fn, 32, RCEIL)
    ends = torch.tensor(GROUP_ENDS, dtype=torch.int32)
    in_groups, _ = grouped.torch_to_blocked_2d_M_groups(scales, ends, 32)
    in_stack = grouped.torch_to_blocked_per_group_3d(scales.view(2, 156, -1))
    square_codes, square_scales = squares(x[:288])
    return {
        "torchao.input": x,
        "torchao.group_ends": ends,
        "torchao.codes": raw(codes),
        "torchao.grouped.scales": raw(in_groups),
        "torchao.stacked.scales": raw(in_stack),
        "torchao.square.codes": raw(square_codes),
        "torchao.square.scales": raw(square_scales),
    }


def squares(x):
    """As torchao's own tests define 32x32: its rule for blocks, given a square at a time."""
    down, across = x.shape[0] // 32, x.shape[1] // 32
    flat = x.view(down, 32, across, 32).transpose(1, 2).reshape(down, across, 1024)
    scales, codes = mx_tensor.to_mx(flat.contiguous(), torch.float8_e4m3fn, 1024, RCEIL)
    codes = raw(codes).view(down, across, 32, 32).transpose(1, 2).reshape(x.shape)
    return codes, raw(scales).view(down, across).repeat_interleave(32, 0)


if __name__ == "__main__":
    torch.manual_seed(1)
    save_file(transformer_engine() | torchao(), sys.argv[1])
