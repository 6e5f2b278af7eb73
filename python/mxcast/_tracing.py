"""Which way a call takes. PyTorch cannot see into native code, so it may need an operator."""

import sys
import warnings
from typing import Any

has_warned_of_gradient = False


def is_traced(torch: Any) -> bool:
    """Whether PyTorch is compiling, exporting or otherwise watching each operation."""
    return hasattr(torch.library, "register_fake") and (  # Since PyTorch 2.4.
        torch.compiler.is_compiling()
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
    )


def is_eager_tensor(x: object) -> bool:
    torch: Any = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor) and not is_traced(torch)


def is_traced_tensor(x: object) -> bool:
    torch: Any = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor) and is_traced(torch)


def way_for(first: Any, eager: Any, *differentiable: Any) -> Any:
    """`eager`, or whichever module has the same functions for a tensor such as `first`."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not isinstance(first, torch.Tensor):
        return eager
    if hasattr(type(first), "device_mesh"):
        from .torch import _distributed

        return _distributed
    if is_traced(torch) or first.is_meta or hasattr(first, "fake_mode"):
        from .torch import _operators

        return _operators
    if hasattr(torch.library, "register_fake") and any(map(needs_gradient, differentiable)):
        from .torch import _operators

        return _operators
    return eager


def needs_gradient(x: Any) -> bool:
    torch: Any = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(x, torch.Tensor)
    return bool(is_tensor and x.requires_grad and torch.is_grad_enabled())


def without_gradient(x: Any) -> Any:
    """Only a public function may call this, so that the warning names the line that called that."""
    if not needs_gradient(x):
        return x
    if is_traced_tensor(x):
        from .torch import _operators

        _operators.warn_of_gradient()
    else:
        warn_of_gradient()
    return x.detach()


def warn_of_gradient() -> None:
    global has_warned_of_gradient
    if not has_warned_of_gradient:
        has_warned_of_gradient = True
        warnings.warn(
            "this tensor needs a gradient, and will get none through its codes: use "
            "mxcast.fake_quantize, which passes one straight through, or detach() the tensor",
            stacklevel=4,
        )
