"""Rounding the inputs of a model's products, as an engine that quantizes activations does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._packed import Encoded, PackedWeight
from ._watching import PRODUCTS, experts_run_singly

Rounding = Callable[[Tensor], Tensor]

# How engines round the activations of each scheme that a model's config can describe.
ACTIVATIONS = {
    "nvfp4_compressed_tensors": ("nvfp4_compressed_tensors", "amax"),
    "mxfp4": ("mxfp4", "even"),
    "mxfp6_e2m3": ("mxfp8_e4m3", "even"),
    "mxfp8_e4m3": ("mxfp8_e4m3", "even"),
    "fp8_tensor": ("fp8_tensor", "amax"),
    "fp8_row": ("fp8_row", "amax"),
    "fp8_128x128": ("fp8_1x128", "amax"),
}


@contextmanager
def rounding_inputs(model: nn.Module, roundings: Mapping[str, Rounding]) -> Iterator[None]:
    """Applies each to whatever meets the parameter of its name, or one of its experts."""
    if not roundings:
        yield
        return
    by_memory = {memory_of(model.get_parameter(name)): each for name, each in roundings.items()}
    with experts_run_singly(model), InputRounder(by_memory):
        yield


def memory_of(weight: Tensor) -> int | None:
    """What a weight has in common with its views."""
    if isinstance(weight, PackedWeight):
        weight = weight._arrangement.pieces[0].codes
    return None if isinstance(weight, Encoded) else weight.untyped_storage().data_ptr()


class InputRounder(TorchFunctionMode):
    def __init__(self, by_memory: Mapping[int | None, Rounding]) -> None:
        super().__init__()
        self.by_memory = by_memory

    def __torch_function__(
        self, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        place = PRODUCTS[function][0] if function in PRODUCTS else len(args)
        if len(args) > place + 1 and (rounding := self.by_memory.get(memory_of(args[place + 1]))):
            args = (*args[:place], rounding(args[place]), *args[place + 1 :])
        return function(*args, **kwargs or {})
