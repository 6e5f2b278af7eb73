"""Times `fake_quantize` on one CPU thread, beside a copy and torchao's compiled round trip.

It exits with 1 if the two round trips differ.
"""

import sys
from collections.abc import Callable
from functools import partial

import mxcast
import torch
from timing import Work, alternate, keep_freed_memory, wall_clock
from torch import Tensor
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

SHAPE = (4096, 8192)
TORCHAO: dict[str, Callable[[Tensor], Tensor]] = {
    "mxfp8_e4m3": lambda x: MXTensor.to_mx(x, torch.float8_e4m3fn, 32).dequantize(x.dtype),
    "mxfp4": lambda x: MXTensor.to_mx(x, torch.float4_e2m1fn_x2, 32).dequantize(x.dtype),
    "nvfp4_torchao": lambda x: NVFP4Tensor.to_nvfp4(x).dequantize(x.dtype),
}


def measure(scheme: str, x: Tensor) -> bool:
    out = torch.zeros_like(x)
    # torchao's default has no global scale.
    options = {"global_scale": 1.0} if scheme == "nvfp4_torchao" else {}
    ours = partial(mxcast.fake_quantize, x, scheme, out=out, threads=1, **options)
    theirs = partial(torch.compile(TORCHAO[scheme], fullgraph=True, dynamic=False), x)
    agrees = bool(torch.equal(ours(), theirs()))
    contenders: dict[str, Work] = {"ours": ours, "copy": partial(out.copy_, x), "torchao": theirs}
    times = alternate(contenders, wall_clock, rounds=7)
    print(
        f"{scheme:14}{x.dtype!s:15}{x.numel() / times['ours'] / 1e9:5.2f} G elements/s,",
        f"{times['copy'] / times['ours']:.2f} of a copy,",
        f"{times['torchao'] / times['ours']:.1f} times torchao",
        "" if agrees else "DIFFERENT VALUES",
        flush=True,
    )
    return agrees


def main() -> int:
    torch.set_num_threads(1)
    keep_freed_memory()
    x = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    return not all([measure(scheme, each) for each in (x, x.bfloat16()) for scheme in TORCHAO])


if __name__ == "__main__":
    sys.exit(main())
