"""The rotation that spreads a block's outliers before it is quantized."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from ._native import check_rotation


@dataclass(frozen=True, init=False)
class Hadamard:
    """A Hadamard rotation of each run of 16, 32, 64 or 128 values, after some of them are negated.

    `signs` is 1 or -1 for each value of a run, or an int whose bit `i` says to negate value `i`.

    >>> import mxcast
    >>> mxcast.Hadamard(16, [-1, 1, -1] + [1] * 13)
    Hadamard(size=16, signs=5)
    """

    size: int
    signs: int

    TRANSFORMER_ENGINE: ClassVar["Hadamard"]
    """The one that Transformer Engine applies to the columns of activations and gradients."""

    def __init__(self, size: int, signs: int | Iterable[Any] = 0) -> None:
        size = operator.index(size)
        if isinstance(signs, Iterable):
            each = list(map(float, signs))
            if len(each) != size or not set(each) <= {1, -1}:
                raise ValueError(f"signs must be {size} numbers that are each 1 or -1")
            signs = sum(1 << index for index, sign in enumerate(each) if sign < 0)
        signs = operator.index(signs)
        check_rotation(size, signs)
        # An operator takes it as text, since the signs do not fit PyTorch's integers.
        vars(self).update(size=size, signs=signs, _text=f"{size}:{signs}")


Hadamard.TRANSFORMER_ENGINE = Hadamard(16, 0xD7E8)


def rotation_in(text: str | None) -> Hadamard | None:
    return None if text is None else Hadamard(*map(int, text.split(":")))
