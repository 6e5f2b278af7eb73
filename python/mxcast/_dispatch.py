"""Every function's way to the native code."""

import os
import sys
from typing import Any

from . import _native

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.note_fork)


def call(function: str, like: Any, arguments: dict[str, Any]) -> Any:
    """Does a function's work, on arrays of `like`'s library and device.

    PyTorch cannot see into native code. So when it needs to, the same call is made from within an
    operator.
    """
    torch: Any = sys.modules.get("torch")
    if (
        torch is not None
        and isinstance(like, torch.Tensor)
        and (
            is_traced(torch)
            or like.is_meta
            or type(like) is not torch.Tensor
            and type(like).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            or (like.requires_grad or function == "matmul" and has_trained_operand(arguments))
            and torch.is_grad_enabled()
        )
    ):
        from . import _pytorch

        return _pytorch.call(function, like, arguments)
    return _native.call(function, like, arguments)


def has_trained_operand(arguments: dict[str, Any]) -> bool:
    return bool(
        getattr(arguments.get("bias"), "requires_grad", False)
        or getattr(arguments.get("expert_weights"), "requires_grad", False)
    )


def is_traced(torch: Any) -> bool:
    """Whether PyTorch is compiling, exporting or otherwise watching each operation."""
    return bool(
        torch.compiler.is_compiling()
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
    )


def is_traced_tensor(x: object) -> bool:
    torch: Any = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor) and is_traced(torch)
