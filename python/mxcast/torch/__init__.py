"""Models that stay packed, training in a narrow format, and bridges to torchao.

Importing this also lets `torch.load`, `torch.export` and `torch.utils._pytree` take a `Quantized`.
"""

from typing import TYPE_CHECKING, Any

from .. import _pytorch  # noqa: F401
from .._blocks import fake_quantize, quantize, quantize_both
from .._cast import cast
from .._pytorch.products import use_defined_bits
from ._models import load_model
from ._packed import PackedWeight
from ._packing import quantize_
from ._qat import prepare_qat_
from ._torchao import from_torchao, narrow_views, to_torchao
from ._training import TrainingLinear

if TYPE_CHECKING:
    from ._transformers import MxcastConfig

__all__ = [
    "MxcastConfig",
    "PackedWeight",
    "TrainingLinear",
    "cast",
    "fake_quantize",
    "from_torchao",
    "load_model",
    "narrow_views",
    "prepare_qat_",
    "quantize",
    "quantize_",
    "quantize_both",
    "to_torchao",
    "use_defined_bits",
]


def __getattr__(name: str) -> Any:
    """Only a program that asks for `MxcastConfig` imports transformers, which takes seconds."""
    if name != "MxcastConfig":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._transformers import MxcastConfig

    return MxcastConfig
