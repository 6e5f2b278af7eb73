"""Models that stay packed, a layer that trains in a narrow format, and bridges to torchao.

Importing this also lets `torch.load`, `torch.export` and `torch.utils._pytree` take a `Quantized`.
"""

from .. import _pytorch  # noqa: F401
from .._blocks import fake_quantize, quantize, quantize_both
from .._cast import cast
from .._pytorch.products import use_defined_bits
from ._models import load_model
from ._packed import PackedWeight
from ._packing import quantize_
from ._torchao import from_torchao, narrow_views, to_torchao
from ._training import TrainingLinear

__all__ = [
    "PackedWeight",
    "TrainingLinear",
    "cast",
    "fake_quantize",
    "from_torchao",
    "load_model",
    "narrow_views",
    "quantize",
    "quantize_",
    "quantize_both",
    "to_torchao",
    "use_defined_bits",
]
