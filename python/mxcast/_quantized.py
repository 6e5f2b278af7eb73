"""A quantized tensor."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, SupportsFloat
from weakref import WeakValueDictionary

from ._arguments import (
    Array,
    Shape,
    check_holds,
    check_shape,
    dtype_of,
    number,
    shape_of,
    value_dtype,
)
from ._hadamard import Hadamard, numbers_of
from ._libraries import Library, library_of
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
    """NVFP4's float32: one, or one for each matrix of a stack or each row group."""
    scale_layout: str
    """One of "linear", "swizzled", "deep_gemm" or "scaled_mm"."""
    dtype: str
    """The type that `dequantize` gives by default."""
    rotation: Hadamard | None = None
    """What came before quantizing, and `dequantize` undoes."""
    stacked: bool = False
    """Whether each matrix of the last two axes was quantized alone."""
    group_ends: Array | None = None
    """int32: where each run of rows that was quantized alone ends."""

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
        rotation: Hadamard | None = None,
        stacked: bool = False,
        group_ends: Array | None = None,
    ) -> None:
        shape, library = shape_of(shape), library_of(codes)
        (rows, cols), counts = cut(library, shape, stacked, group_ends)
        layout = Layout(scheme, rows, cols, scale_layout, numbers_of(rotation), counts)
        if layout.has_global_scale != (global_scale is not None):
            needs = "needs a" if layout.has_global_scale else "has no"
            raise ValueError(f"{layout.scheme} {needs} global scale")
        if global_scale is not None and not library.owns(global_scale):
            value = number(global_scale, "global_scale")
            global_scale = with_default_float_mode(lambda: library.scalar(value))

        codes_shape, scales_shape, global_shape = layout.shapes(shape[:-1])
        parts: list[tuple[str, Any, str | None, list[int]]] = [
            ("codes", codes, layout.element_format, codes_shape),
            ("scales", scales, layout.scale_format, scales_shape),
        ]
        if global_scale is not None:
            parts.append(("global_scale", global_scale, "f32", global_shape))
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
            rotation=rotation,
            stacked=bool(stacked),
            group_ends=group_ends,
        )
        if (key := one_scale_id(self)) and not larger_holder(self):
            HOLDERS[key] = self

    def __getitem__(self, rows: int | slice) -> "Quantized[Array]":
        """Borrows along the first axis, with no copy.

        Quantizing into the result keeps a global scale that other rows use, so values beyond its
        range saturate. Under swizzled scales or 128x128 tiles, the rows must be whole tiles'.
        """
        if len(self.shape) < 2:
            raise IndexError("a Quantized has rows to take only if it has two axes or more")
        chosen = range(self.shape[0])[rows]
        if isinstance(chosen, range) and chosen.step != 1:
            raise IndexError("the rows of a Quantized must be consecutive: dequantize takes any")
        first, count = (chosen, ()) if isinstance(chosen, int) else (chosen.start, (len(chosen),))
        shape, each = (*count, *self.shape[1:]), math.prod(self.shape[1:-1])
        end = first + math.prod(count)
        starts, shares = layout_of(self).starts_of_rows(first * each, end * each)

        stacked = self.stacked and len(shape) > 2
        (height, cols), counts = cut(library_of(self.codes), shape, stacked, self.group_ends)
        layout = Layout(self.scheme, height, cols, self.scale_layout, None, counts)
        arrays = self.codes, self.scales, self.global_scale
        codes, scales, global_scale = map(part_of, arrays, starts, layout.shapes(shape[:-1]))
        changes = {"codes": codes, "scales": scales, "global_scale": global_scale}
        result = replace(self, shape=shape, stacked=stacked, **changes)
        vars(result)["shares_global_scale"] = shares or shares_global_scale(self)
        return result


# The largest value that is alive with each array as its one scale, by that array's id.
HOLDERS: WeakValueDictionary[int, Quantized[Any]] = WeakValueDictionary()


def one_scale_id(q: Quantized[Any]) -> int | None:
    if q.global_scale is not None:
        return id(q.global_scale)
    return id(q.scales) if q.scheme.endswith("_tensor") else None


def larger_holder(q: Quantized[Any]) -> bool:
    """Whether the very array of q's one scale is also that of a larger value."""
    holder = HOLDERS.get(one_scale_id(q) or 0)
    return holder is not None and math.prod(holder.shape) > math.prod(q.shape)


def shares_global_scale(q: Quantized[Any]) -> bool:
    """Whether q was borrowed from a value whose other rows have the same global scale."""
    return bool(vars(q).get("shares_global_scale"))


def layout_of(q: Quantized[Any]) -> Layout:
    (rows, cols), counts = cut(library_of(q.codes), q.shape, q.stacked, q.group_ends)
    return Layout(q.scheme, rows, cols, q.scale_layout, numbers_of(q.rotation), counts)


def cut(
    library: Library, shape: Shape, stacked: bool, group_ends: Any
) -> tuple[tuple[int, int], tuple[int | None, int | None]]:
    """The rows and columns of a matrix, and the number of matrices or of row groups."""
    if group_ends is not None:
        library.check_owns(group_ends, "group_ends")
        if dtype_of(group_ends) != "int32" or len(group_ends.shape) != 1:
            found = f"{dtype_of(group_ends)} of shape {tuple(group_ends.shape)}"
            raise TypeError(f"group_ends must be int32 with one axis, not {found}")
    groups = None if group_ends is None else group_ends.shape[0]
    if not stacked:
        return as_matrix(shape), (None, groups)
    if len(shape) < 2:
        raise ValueError(f"a stack needs two axes or more, but the shape is {shape}")
    return (shape[-2], shape[-1]), (math.prod(shape[:-2]), groups)


def part_of(array: Any, first_byte: int, shape: list[int]) -> Any:
    """A view of consecutive elements. Cutting the first axis keeps it one whatever the strides."""
    if array is None:
        return None
    first, size, total = (
        first_byte // array.dtype.itemsize,
        math.prod(shape),
        math.prod(array.shape),
    )
    if size < total:
        each = total // array.shape[0]
        if first % each or size % each:
            array, each = array.reshape(-1), 1
        array = array[first // each : (first + size) // each]
    return array if len(array.shape) == len(shape) else array.reshape(shape)


def check_same_order(given: Shape, expected: Shape, what: str) -> None:
    """Lets a flat array, or one with its leading axes joined, pass; a transposed one cannot."""
    is_flat = len(given) <= 1 or math.prod(expected) in (1, *expected)
    if math.prod(given) != math.prod(expected) or not (is_flat or given[-1] == expected[-1]):
        check_shape(given, expected, what)
