"""What the Rust library says of each scheme."""

from typing import NamedTuple

from . import _native


class Facts(NamedTuple):
    name: str
    element_format: str | None
    """`None` for MXINT8's."""
    codes_dtype: str
    """The array libraries' own type for its codes, if they have one, and else uint8."""
    scales_dtype: str
    block_rows: int | None
    """The rows that share a scale. `None` is all of them."""
    block_cols: int | None
    has_global_scale: bool
    scale_divides: bool
    """Whether its global scale shrinks as the values grow."""
    has_matmul: bool

    @property
    def has_one_scale(self) -> bool:
        """Whether one float32 serves a whole matrix: NVFP4's global scale, or per-tensor FP8's."""
        return self.has_global_scale or self.block_rows is None


FACTS = {each["name"]: Facts(**each) for each in _native.SCHEMES}
