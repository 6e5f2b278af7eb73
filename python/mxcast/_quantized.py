"""A quantized tensor."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, SupportsFloat

from ._arguments import Array, Shape, check_holds, check_shape, number, shape_of, value_dtype
from ._libraries import library_of
from ._native import Layout, with_default_float_mode


def as_matrix(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


@dataclass(frozen=True, eq=False, init=False)
class Quantized(Generic[Array]):
    """Codes and scales, and what is needed to read them.

    `quantize` makes one. The constructor wraps existing arrays, with no copy, to decode or to fill.
    Codes and scales may be uint8, or of the library's own type for their format.

    >>> import mxcast, numpy as np
    >>> codes, scales = np.full(16, 0x72, np.uint8), np.array([128], np.uint8)
    >>> mxcast.dequantize(mxcast.Quantized("mxfp4", (32,), codes, scales))[:2].tolist()
    [2.0, 12.0]
    """

    scheme: str
    """One of `SCHEMES`."""
    shape: Shape
    """The shape of the decoded values."""
    codes: Array
    """Packed codes, with the leading axes of `shape`."""
    scales: Array
    """The scales: bytes, or float32 under scaled FP8."""
    global_scale: Array | None
    """NVFP4's one float32."""
    scale_layout: str
    """Either "linear" or "swizzled"."""
    dtype: str
    """The type that `dequantize` gives by default."""

    def __init__(
        self,
        scheme: str,
        shape: Iterable[int],
        codes: Array,
        scales: Array,
        global_scale: Array | SupportsFloat | None = None,
        *,
        scale_layout: str = "linear",
        dtype: object = "float32",
    ) -> None:
        shape, library = shape_of(shape), library_of(codes)
        layout = Layout(scheme, *as_matrix(shape), scale_layout)
        if layout.has_global_scale != (global_scale is not None):
            needs = "needs a" if layout.has_global_scale else "has no"
            raise ValueError(f"{layout.scheme} {needs} global scale")
        if global_scale is not None and not library.owns(global_scale):
            value = number(global_scale, "global_scale")
            global_scale = with_default_float_mode(lambda: library.scalar(value))

        codes_shape, scales_shape = layout.shapes(shape[:-1])
        parts: list[tuple[str, Any, str | None, list[int]]] = [
            ("codes", codes, layout.element_format, codes_shape),
            ("scales", scales, layout.scale_format, scales_shape),
        ]
        if global_scale is not None:
            parts.append(("global_scale", global_scale, "f32", []))
        for what, array, format, expected in parts:
            library.check_owns(array, what)
            check_holds(array, format, what)
            check_same_order(tuple(array.shape), tuple(expected), what)
        vars(self).update(
            scheme=layout.scheme,
            shape=shape,
            codes=codes,
            scales=scales,
            global_scale=global_scale,
            scale_layout=scale_layout,
            dtype=value_dtype(dtype),
        )


def check_same_order(given: Shape, expected: Shape, what: str) -> None:
    """Lets a flat array, or one with its leading axes joined, pass; a transposed one cannot."""
    is_flat = len(given) <= 1 or math.prod(expected) in (1, *expected)
    if math.prod(given) != math.prod(expected) or not (is_flat or given[-1] == expected[-1]):
        check_shape(given, expected, what)
