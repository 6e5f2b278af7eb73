"""What the native code asks Python about an argument."""

import math
import sys
from typing import Any, SupportsFloat, TypeVar

from ._native import with_default_float_mode

Array = TypeVar("Array")
Shape = tuple[int, ...]


def is_dtype(kind: object) -> bool:
    return type(kind).__name__.lower().endswith("dtype") or hasattr(kind, "newbyteorder")


def name_of(kind: object) -> str:
    """The name in a string, a library's dtype, or a scalar class such as `numpy.float32`."""
    if isinstance(kind, str):
        return kind
    if isinstance(kind, type):
        return kind.__name__
    if is_dtype(kind):
        return str(getattr(kind, "name", kind)).removeprefix("torch.")
    raise TypeError(f"expected the name of a format, or a dtype, not {kind!r}")


def check_unmasked(x: object, what: str) -> None:
    """Refuses a NumPy masked array that hides values. Its memory holds them as if they counted."""
    # NumPy imports this module on first use, and until then there is no masked array.
    masked: Any = sys.modules.get("numpy.ma")
    if isinstance(x, getattr(masked, "MaskedArray", ())) and masked.is_masked(x):
        raise ValueError(
            f"{what} has masked values, and mxcast has no masks: "
            "pass its .filled(0), or its .data to ignore the mask"
        )


def number(value: Any, what: str) -> float:
    """`float(value)`, which would also parse text."""
    if not isinstance(value, SupportsFloat) or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{what} must be one number, not {type(value).__name__}")
    check_unmasked(value, what)
    # In the caller's mode, a subnormal float32 might widen to zero.
    return with_default_float_mode(lambda: float(value.item() if hasattr(value, "item") else value))
