"""Converts NumPy, PyTorch, JAX and CuPy arrays to and from FP8, FP6, FP4, MX and NVFP4.

Results are arrays of the input's kind, on its device, and have the same bits everywhere.

>>> import numpy as np
>>> x = np.linspace(-6, 6, 64, dtype=np.float32).reshape(2, 32)
>>> q = quantize(x, "mxfp4", scale_rule="even")
>>> q.codes.shape, q.scales.shape
((2, 16), (2, 1))
>>> float(dequantize(q)[0, 0])
-6.0
"""

import importlib
from types import ModuleType

from . import _native
from ._blocks import (
    amax,
    dequantize,
    fake_quantize,
    join,
    quantize,
    quantize_both,
    reorder_scales,
    stack,
)
from ._cast import cast, decode_float, encode_float
from ._checkpoints import load, save
from ._command import convert
from ._hadamard import Hadamard
from ._matmul import matmul
from ._quantized import Quantized
from ._schemes import FACTS

__all__ = [
    "FORMATS",
    "SCHEMES",
    "Hadamard",
    "Quantized",
    "amax",
    "cast",
    "convert",
    "decode_float",
    "dequantize",
    "encode_float",
    "fake_quantize",
    "join",
    "load",
    "matmul",
    "quantize",
    "quantize_both",
    "reorder_scales",
    "save",
    "stack",
]
__version__: str = _native.VERSION

FORMATS: tuple[str, ...] = tuple(_native.FORMATS)
"""The name of each number format."""
SCHEMES: tuple[str, ...] = tuple(FACTS)
"""The name of each block scheme."""


def __getattr__(name: str) -> ModuleType:
    """Imports the modules that need PyTorch on first use."""
    if name in ("calibrate", "evaluate", "torch"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
