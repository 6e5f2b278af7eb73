"""A quantized tensor."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, SupportsFloat
from weakref import WeakValueDictionary

from ._arguments import (
    Array,
    Shape,
    check_holds,
    check_shape,
    dtype_of,
    is_dtype,
    number,
    shape_of,
    value_dtype,
)
from ._hadamard import Hadamard, numbers_of
from ._libraries import Library, library_of
from ._native import Layout, with_default_float_mode
from ._tracing import is_traced_tensor

# All of a Quantized but its arrays. `FORM` names the members.
Form = tuple[str, Shape, str, str, Hadamard | None, bool, bool]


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
    # Whether it was borrowed from a value whose other rows have the same global scale.
    _shares_global_scale = False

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
        if is_traced_tensor(codes):
            # The compiler cannot run the checks. Each operator makes them when it runs.
            from .torch import _operators as traced

            global_scale = traced.as_tensor(global_scale, "float32", codes)
            names = traced.scheme_named(scheme), traced.dtype_named(dtype)
            form = names[0], tuple(shape), scale_layout, names[1], rotation, bool(stacked), False
            fill(self, form, (codes, scales, global_scale, group_ends))
            return
        shape, library = shape_of(shape), library_of(codes)
        if global_scale is not None and not library.owns(global_scale):
            value = number(global_scale, "global_scale")
            global_scale = with_default_float_mode(lambda: library.scalar(value))
        form = scheme, shape, scale_layout, value_dtype(dtype), rotation, bool(stacked), False
        fill(self, form, (codes, scales, global_scale, group_ends))
        vars(self).update(scheme=self._layout.scheme)
        check_parts(self)
        hold(self)

    @property
    def nbytes(self) -> int:
        """The bytes of its arrays."""
        arrays = [array for array in arrays_of(self) if array is not None]
        return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)

    def dequantize(self, dtype: object = None) -> Array:
        """`mxcast.dequantize(self, dtype)`."""
        from ._blocks import dequantize

        return dequantize(self, dtype)

    def to(self, device: object = None, dtype: object = None) -> "Quantized[Array]":
        """The same value on another device, or with another type for `dequantize` to give.

        A device is named as the arrays' own library names it. A type may stand in its place.
        """
        if dtype is None and is_dtype(device):
            device, dtype = None, device
        arrays = arrays_of(self)
        if device is not None:
            move = library_of(self.codes).move
            arrays = tuple(None if array is None else move(array, device) for array in arrays)
        scheme, shape, scale_layout, name, *rest = form_of(self)
        name = name if dtype is None else value_dtype(dtype)
        form: Any = scheme, shape, scale_layout, name, *rest
        return assemble(form, arrays)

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
        starts, shares = self._layout.starts_of_rows(first * each, end * each)

        stacked = self.stacked and len(shape) > 2
        (height, cols), counts = cut(library_of(self.codes), shape, stacked, self.group_ends)
        layout = Layout(self.scheme, height, cols, self.scale_layout, None, counts)
        arrays = self.codes, self.scales, self.global_scale
        codes, scales, global_scale = map(part_of, arrays, starts, layout.shapes(shape[:-1]))
        changes = {"codes": codes, "scales": scales, "global_scale": global_scale}
        result = replace(self, shape=shape, stacked=stacked, **changes)
        vars(result).update(_shares_global_scale=shares or self._shares_global_scale)
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*FORM, *ARRAYS)}

    @cached_property
    def _layout(self) -> Layout:
        sides, counts = cut(library_of(self.codes), self.shape, self.stacked, self.group_ends)
        return Layout(self.scheme, *sides, self.scale_layout, numbers_of(self.rotation), counts)

    @cached_property
    def _arrays(self) -> Any:
        """What the short way to the native code takes, unless there are row groups."""
        parts = self._layout, tuple(self.shape), *arrays_of(self)[:3], self._shares_global_scale
        return parts if self.group_ends is None else None

    @cached_property
    def _one_scale_id(self) -> int | None:
        if self.global_scale is not None:
            return id(self.global_scale)
        return id(self.scales) if self.scheme.endswith("_tensor") else None


# The largest value that is alive with each array as its one scale, by that array's id.
HOLDERS: WeakValueDictionary[int, Quantized[Any]] = WeakValueDictionary()
FORM = "scheme", "shape", "scale_layout", "dtype", "rotation", "stacked", "_shares_global_scale"
ARRAYS = "codes", "scales", "global_scale", "group_ends"


def form_of(q: Quantized[Any]) -> Form:
    return q.scheme, q.shape, q.scale_layout, q.dtype, q.rotation, q.stacked, q._shares_global_scale


def arrays_of(q: Quantized[Any]) -> tuple[Any, ...]:
    return q.codes, q.scales, q.global_scale, q.group_ends


def fill(q: Quantized[Any], form: Form, arrays: Iterable[Any]) -> None:
    for name, value in zip((*FORM, *ARRAYS), (*form, *arrays), strict=True):
        object.__setattr__(q, name, value)


def assemble(form: Form, arrays: Iterable[Any]) -> Quantized[Any]:
    """Makes no checks, so the arrays may be PyTorch's stand-ins for real ones."""
    q: Quantized[Any] = object.__new__(Quantized)
    fill(q, form, arrays)
    return q


def check_quantized(q: object, what: str) -> None:
    if not isinstance(q, Quantized):
        raise TypeError(f"{what} must be a Quantized, not {type(q).__name__}")


def check_parts(q: Quantized[Any]) -> None:
    layout, library = q._layout, library_of(q.codes)
    if layout.has_global_scale != (q.global_scale is not None):
        needs = "needs a" if layout.has_global_scale else "has no"
        raise ValueError(f"{layout.scheme} {needs} global scale")
    formats, shapes = (
        (layout.element_format, layout.scale_format, "f32"),
        layout.shapes(q.shape[:-1]),
    )
    for what, array, format, expected in zip(ARRAYS, arrays_of(q), formats, shapes, strict=False):
        if array is not None or what != "global_scale":
            library.check_owns(array, what)
            check_holds(array, format, what)
            check_same_order(tuple(array.shape), tuple(expected), what)


def hold(q: Quantized[Any]) -> Quantized[Any]:
    if q._one_scale_id and not larger_holder(q):
        HOLDERS[q._one_scale_id] = q
    return q


def larger_holder(q: Quantized[Any]) -> bool:
    """Whether the very array of q's one scale is also that of a larger value."""
    holder = HOLDERS.get(q._one_scale_id, q) if q._one_scale_id else q
    return holder is not q and math.prod(holder.shape) > math.prod(q.shape)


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
