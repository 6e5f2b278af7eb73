"""Hands the arrays of one call to the native code, and copies those that it cannot take."""

import operator
from typing import Any

from ._arguments import Shape, check_shape, dtype_of, value_dtype
from ._libraries import library_of
from ._native import Tensor


class Call:
    def __init__(self, first: object, threads: int | None = None) -> None:
        if threads is not None and operator.index(threads) < 1:
            raise ValueError("threads must be at least 1")
        self.library = library_of(first)
        self.place = (threads, self.library.stream())
        self.stand_ins: list[tuple[Any, Any]] = []

    def in_place(self, x: Any) -> Tensor | None:
        capsule = self.library.export(x)
        return None if capsule is None else Tensor(capsule)

    def copy(self, x: Any) -> tuple[Any, Tensor]:
        copy = self.library.dense_copy(x)
        return copy, Tensor(self.library.export(copy))

    def read(self, x: Any) -> Tensor:
        tensor = self.in_place(x)
        return tensor if tensor and tensor.is_dense else self.copy(x)[1]

    def read_matrix(self, x: Any) -> tuple[Tensor, str]:
        """Values whose rows may have gaps between them, and their type."""
        dtype, tensor = value_dtype(x.dtype), self.in_place(x)
        return tensor if tensor and tensor.is_matrix else self.copy(x)[1], dtype

    def read_indices(self, indices: Any, what: str) -> Tensor:
        self.library.check_owns(indices, what)
        if dtype_of(indices) not in ("int32", "int64"):
            raise TypeError(f"{what} must be int32 or int64, not {dtype_of(indices)}")
        return self.read(indices)

    def write(self, out: Any) -> Tensor:
        """The caller's array, or a stand-in that `finish` copies to it."""
        self.library.prepare_to_write(out)
        tensor = self.in_place(out)
        if not (tensor and tensor.is_dense):
            stand_in, tensor = self.copy(out)
            self.stand_ins.append((out, stand_in))
        return tensor

    def output(self, out: Any, shape: Shape, dtype: str) -> tuple[Any, Tensor]:
        """`out`, whose type and shape must have been checked, or else a new array."""
        if out is not None:
            return out, self.write(out)
        out = self.library.empty(shape, dtype)
        return out, Tensor(self.library.export(out))

    def values_output(
        self, out: Any, shape: Shape, dtype: object, default: object = None
    ) -> tuple[Any, tuple[Tensor, str]]:
        if out is not None:
            self.library.check_owns(out, "out")
            check_shape(out.shape, shape, "out")
            default = out.dtype
        name = value_dtype(default if dtype is None else dtype)
        if out is not None and dtype_of(out) != name:
            raise TypeError(f"out must be {name}, not {dtype_of(out)}")
        out, tensor = self.output(out, shape, name)
        return out, (tensor, name)

    def finish(self) -> None:
        for out, stand_in in self.stand_ins:
            self.library.assign(out, stand_in)
