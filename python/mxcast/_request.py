"""What the functions that quantize have in common: their options, and where each is read."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ._arguments import (
    LARGEST_WORD,
    Rounding,
    Shape,
    check_holds,
    check_shape,
    dtype_of,
    number,
    rounding_of,
)
from ._call import Call
from ._hadamard import Hadamard, numbers_of
from ._native import Layout, Recipe, Tensor
from ._quantized import Form, as_matrix, cut


class Source(NamedTuple):
    """What the native code reads from arrays. Only a GPU takes the last four."""

    matrices: int | None
    group_ends: Tensor | None
    importance: Tensor | None
    global_scale: Tensor | None
    global_amax: Tensor | None
    seed: Tensor | None
    seed_offset: Tensor | None


@dataclass
class Options:
    scheme: str
    scale_rule: str | None
    rounding: str | None
    seed: Any
    seed_offset: Any
    global_scale: Any
    global_amax: Any
    square_blocks: bool
    rotation: Hadamard | None
    stacked: bool
    group_ends: Any
    threads: int | None
    scale_layout: str = "linear"
    column_rotation: Hadamard | None = None
    importance: Any = None

    def recipe(
        self,
        orientation: str,
        rounding: Rounding = (None, None, 0),
        given: tuple[float | None, float | None] = (None, None),
    ) -> Recipe:
        blocks = (
            bool(self.square_blocks),
            numbers_of(self.rotation),
            numbers_of(self.column_rotation, "column_rotation"),
        )
        return Recipe(
            self.scheme, self.scale_rule, rounding, given, self.scale_layout, orientation, blocks
        )

    def result_shape(self, shape: Shape, orientation: str) -> Shape:
        if orientation == "rows":
            return shape
        if self.stacked:
            return (*shape[:-2], shape[-1], shape[-2])
        return as_matrix(shape)[::-1]

    def rotation_of(self, orientation: str) -> Hadamard | None:
        of_columns = self.column_rotation if orientation == "columns" else None
        return self.rotation if of_columns is None else of_columns

    def for_one(self, orientation: str) -> "Options":
        """Those of a call that makes only this orientation."""
        return replace(self, rotation=self.rotation_of(orientation), column_rotation=None)

    def form(self, scheme: str, shape: Shape, dtype: str, orientation: str) -> Form:
        rotation = self.rotation_of(orientation)
        return scheme, shape, self.scale_layout, dtype, rotation, bool(self.stacked), False


class Request:
    """Make it one call below a public function, so that a warning names the user's line."""

    def __init__(self, x: Any, options: Options) -> None:
        self.call, self.options, self.shape = Call(x, options.threads), options, tuple(x.shape)
        self.values = self.call.read_matrix(x)
        scale, amax = options.global_scale, options.global_amax
        if scale is not None and amax is not None:
            raise ValueError("global_scale and global_amax cannot both be given")
        self.sides, self.counts = cut(
            self.call.library, self.shape, options.stacked, options.group_ends
        )
        (seed, seed_on_gpu), (offset, offset_on_gpu) = (
            self.word(options.seed, "seed"),
            self.word(options.seed_offset, "seed_offset"),
        )
        self.rounding = rounding_of(options.rounding, seed, offset, stacklevel=5)
        if self.call.library.owns(scale) and self.values[0].is_cuda:
            check_holds(scale, "f32", "global_scale")
        (self.scale, scale_on_gpu), (self.amax, amax_on_gpu) = (
            self.float(scale, "global_scale"),
            self.float(amax, "global_amax"),
        )
        ends = None if options.group_ends is None else self.call.read(options.group_ends)
        on_gpu = scale_on_gpu, amax_on_gpu, seed_on_gpu, offset_on_gpu
        self.source = Source(self.counts[0], ends, self.importance(options.importance), *on_gpu)

    def importance(self, given: Any) -> Tensor | None:
        if given is None:
            return None
        self.call.library.check_owns(given, "importance")
        if dtype_of(given) != "float32":
            raise TypeError(f"importance must be float32, not {dtype_of(given)}")
        check_shape(given.shape[-1:], self.shape[-1:], "the last axis of importance")
        return self.call.read(given)

    def on_gpu(self, given: Any, *dtypes: str) -> Tensor | None:
        """`given`, if the GPU can read it where it is."""
        if self.values[0].is_cuda and self.call.library.owns(given) and dtype_of(given) in dtypes:
            tensor = self.call.read(given)
            return tensor if tensor.is_cuda else None
        return None

    def float(self, given: Any, what: str) -> tuple[Any, Tensor | None]:
        tensor = self.on_gpu(given, "float32")
        return None if given is None or tensor else number(given, what), tensor

    def word(self, given: Any, what: str) -> tuple[Any, Tensor | None]:
        if tensor := self.on_gpu(given, "int64", "uint64"):
            return 0, tensor
        if self.call.library.owns(given) and dtype_of(given) in ("int64", "uint64"):
            if math.prod(given.shape) != 1:
                raise ValueError(f"{what} must be one number, but its shape is {given.shape}")
            # A GPU reads the bits.
            return given.item() & LARGEST_WORD, None
        return given, None

    def recipe(self, orientation: str) -> tuple[Recipe, Layout, Shape]:
        """Also the layout and the shape of its result."""
        recipe = self.options.recipe(orientation, self.rounding, (self.scale, self.amax))
        shape = self.options.result_shape(self.shape, orientation)
        return recipe, recipe.layout(*self.sides, self.counts), shape

    @property
    def is_empty_stack(self) -> bool:
        return self.counts[0] == 0
