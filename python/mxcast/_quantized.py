"""A quantized tensor."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, SupportsFloat

from . import _native
from ._arguments import Array, Shape, is_dtype, number
from ._dispatch import call, is_traced_tensor
from ._hadamard import Hadamard
from ._libraries import find_library

# A tensor's name in a file, the names of the stacks that it was split into, and whether it holds
# their transposes.
StoredAs = tuple[str, tuple[str, ...], bool]


@dataclass(frozen=True, eq=False, init=False)
class Quantized(Generic[Array]):
    """Codes and scales, and what is needed to read them.

    `quantize` makes one. The constructor wraps existing arrays, with no copy, to decode or to fill.
    Codes and scales may be uint8, or of the library's own type for their format. NVFP4 needs a full
    name here, which says how the global scale is meant. Quantizing into a wrapped matrix keeps that
    scale, or "fp8_tensor"'s, unless the call gives another.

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
    global_scale: Array | None = None
    """NVFP4's float32: one, or one for each matrix of a stack or each row group."""
    scale_layout: str = "linear"
    """One of "linear", "swizzled", "deep_gemm" or "scaled_mm"."""
    dtype: str = "float32"
    """The type that `dequantize` gives by default."""
    rotation: Hadamard | None = None
    """What came before quantizing, and `dequantize` undoes."""
    stacked: bool = False
    """Whether each matrix of the last two axes was quantized alone."""
    group_ends: Array | None = None
    """int32: where each run of rows that was quantized alone ends."""
    # Whether it was borrowed from a value whose other rows have the same global scale.
    _shares_global_scale = False
    # Where that scale came from: "computed", "given", or "by hand" to the constructor.
    _origin = "given"
    # How `load` found it, if it is a stack.
    _stored_as = None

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
        fields = {"codes": codes, "scales": scales, "group_ends": group_ends, "_origin": "by hand"}
        fill(self, scale_layout=scale_layout, rotation=rotation, stacked=bool(stacked), **fields)
        if is_traced_tensor(codes):
            # The compiler cannot run the checks. Each operator makes them when it runs.
            from ._pytorch import flattening as traced

            scale = None if global_scale is None else traced.as_tensor(global_scale, codes)
            fill(self, scheme=traced.scheme_named(scheme, scale is not None), global_scale=scale)
            fill(self, shape=tuple(shape), dtype=traced.dtype_named(dtype))
            return
        library, scale = find_library(codes), global_scale
        if library and scale is not None and find_library(scale) is not library:
            value = number(scale, "global_scale")
            scale = _native.with_default_float_mode(lambda: library.scalar(codes, value))
        fill(self, scheme=_native.scheme_named(scheme, scale is not None), global_scale=scale)
        fill(self, shape=tuple(map(operator.index, shape)), dtype=_native.value_dtype(dtype))
        _native.call("check", codes, {"q": self}, runs=False)

    @property
    def nbytes(self) -> int:
        """The bytes of its arrays."""
        arrays = arrays_of(self).values()
        return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)

    def dequantize(self, dtype: object = None) -> Array:
        """`mxcast.dequantize(self, dtype)`."""
        result: Array = call("dequantize", self.codes, {"q": self, "dtype": dtype})
        return result

    def to(self, device: object = None, dtype: object = None) -> "Quantized[Array]":
        """This matrix on another device, or with another type for `dequantize` to give.

        A device is named as the arrays' own library names it. A type may stand in its place.
        """
        if dtype is None and is_dtype(device):
            device, dtype = None, device
        changes = {} if dtype is None else {"dtype": _native.value_dtype(dtype)}
        if device is not None and (library := find_library(self.codes)):
            changes |= {name: library.move(each, device) for name, each in arrays_of(self).items()}
        return changed(self, **changes)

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
        starts, shares = _native.starts_of_rows(
            self, first * each, (first + math.prod(count)) * each
        )

        part = changed(self, shape=shape, stacked=self.stacked and len(shape) > 2, _stored_as=None)
        arrays = self.codes, self.scales, self.global_scale
        views = zip(ARRAYS, map(part_of, arrays, starts, _native.shapes_of(part)), strict=False)
        fill(part, _shares_global_scale=shares or self._shares_global_scale, **dict(views))
        return part

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In a saved value, the bare name of NVFP4 is torchao's convention.
        fill(self, **state | {"scheme": _native.scheme_named(state["scheme"], False)})


ARRAYS = "codes", "scales", "global_scale", "group_ends"
# What says how to read the arrays.
FORM = "scheme", "shape", "scale_layout", "dtype", "rotation", "stacked", "_shares_global_scale"
# What is no part of the value.
HISTORY = "_origin", "_stored_as"
FIELDS = *ARRAYS, *FORM, *HISTORY

new_object = object.__new__


def fill(q: Quantized[Any], **fields: Any) -> None:
    for name, value in fields.items():
        object.__setattr__(q, name, value)


def assemble(**fields: Any) -> Quantized[Any]:
    """Makes no checks, so the arrays may be PyTorch's stand-ins for real ones."""
    q: Quantized[Any] = object.__new__(Quantized)
    fill(q, **fields)
    return q


def changed(q: Quantized[Any], **changes: Any) -> Quantized[Any]:
    return assemble(**{**{name: getattr(q, name) for name in FIELDS}, **changes})


def arrays_of(q: Quantized[Any]) -> dict[str, Any]:
    """The arrays that a matrix has, by name."""
    return {name: getattr(q, name) for name in ARRAYS if getattr(q, name) is not None}


def codes_of(q: object, what: str = "q") -> Any:
    if not isinstance(q, Quantized):
        raise TypeError(f"{what} must be a Quantized, not {type(q).__name__}")
    return q.codes


def part_of(array: Any, first_byte: int, shape: Shape) -> Any:
    """A view of consecutive elements. Cutting the first axis keeps it one whatever the strides."""
    if array is None:
        return None
    first, size = first_byte // array.dtype.itemsize, math.prod(shape)
    if size < (total := math.prod(array.shape)):
        each = total // array.shape[0]
        if first % each or size % each:
            array, each = array.reshape(-1), 1
        array = array[first // each : (first + size) // each]
    return array if len(array.shape) == len(shape) else array.reshape(shape)
