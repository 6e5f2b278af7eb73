"""A call that PyTorch must see: it is traced, needs a gradient, or has tensors of another kind.

Importing this registers the operators, and `Quantized` as a pytree.
"""

from typing import Any

from torch import Tensor

from . import operators, products, registration  # noqa: F401


def call(function: str, like: Tensor, arguments: dict[str, Any]) -> Any:
    if hasattr(type(like), "device_mesh"):
        from . import distributed

        return distributed.call(function, arguments)
    return operators.call(function, like, arguments)
