"""The operators that multiply by decoded weights, and the gradients of `matmul`."""

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._quantized import Quantized
from .flattening import flatten, unflatten
from .kernels import OPERATORS, Arguments, define, gradients, native, note_inputs, outputs

# By compute capability, the rows from which decoding and then cuBLAS is faster than `matmul`: in a
# dense layer, and for each expert. On other cards bf16's tensor cores are too slow for that, and
# before Hopper PyTorch waits for the device in a grouped product.
LEAST_ROWS_TO_DECODE = {
    (8, 0): (256, math.inf),
    (9, 0): (160, 256),
    (10, 0): (160, 256),
    (10, 3): (160, 256),
}
# A layer's experts are decoded all at once.
MOST_DECODED_BYTES = 2 << 30

uses_defined_bits = False


def use_defined_bits(enabled: bool = True) -> None:
    """Has packed layers use `mxcast.matmul` for any number of rows, in compiled code too.

    A row's result then depends on neither its batch nor the device. By default, on a GPU where that
    is faster, a layer that is given many rows decodes its weights and calls cuBLAS.
    """
    global uses_defined_bits
    uses_defined_bits = enabled


@cache
def least_rows_to_decode(device: torch.device) -> tuple[float, float]:
    capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
    return LEAST_ROWS_TO_DECODE.get(capability, (math.inf, math.inf))


def layer_product(arguments: Arguments) -> Any:
    """`matmul`, or for a prompt PyTorch's product with the decoded weights. Neither waits."""
    x, q = arguments["x"], arguments["q"]
    of_dense, of_experts = least_rows_to_decode(x.device)
    if x.numel() >= of_dense * x.shape[-1] > 0 and x.itemsize == 2 and not uses_defined_bits:
        if len(q.shape) == 2:
            with torch.autocast(x.device.type, enabled=False):
                return torch.nn.functional.linear(x, decoded(q, x), arguments.get("bias"))
        is_groupable = x.dtype == torch.bfloat16 and q.shape[1] % 8 == q.shape[2] % 8 == 0
        pays = len(x) >= of_experts * q.shape[0] and 2 * math.prod(q.shape) <= MOST_DECODED_BYTES
        if "group_ends" in arguments and is_groupable and pays:
            return torch._grouped_mm(x.contiguous(), decoded(q, x).mT, arguments["group_ends"])
    return _native.call("matmul", x, arguments)


define("layer_product", layer_product, partial(outputs, "matmul"))


def decoded(q: Quantized[Tensor], like: Tensor) -> Tensor:
    dtype = torch.float32 if like.dtype == torch.float64 else like.dtype
    weights: Tensor = native("dequantize", {"q": q, "dtype": dtype}).to(like.dtype)
    return weights


def experts_of(arguments: Arguments, rows: Any) -> Tensor | None:
    """The index for each row, of any shape, however the arguments give it."""
    if (ends := arguments.get("group_ends")) is None:
        return arguments.get("experts")
    numbers = torch.arange(math.prod(rows), device=ends.device, dtype=ends.dtype)
    experts = torch.bucketize(numbers, ends, right=True).reshape(rows)
    return experts.masked_fill(experts == len(ends), -1)


def decoded_product(arguments: Arguments) -> Tensor:
    """`x @ W` or `x @ W.T` by PyTorch, with one matrix decoded at a time. Experts cost a wait."""
    x, q, experts = arguments["x"], arguments["q"], experts_of(arguments, arguments["x"].shape[:-1])

    def product(rows: Tensor, matrix: Quantized[Tensor]) -> Tensor:
        return rows @ (decoded(matrix, x).T if arguments["transposed"] else decoded(matrix, x))

    with torch.autocast(x.device.type, enabled=False):
        if experts is None:
            return product(x, q)
        y = empty_product(arguments).zero_()
        for expert in set(experts.flatten().tolist()) - {-1}:
            y[experts == expert] = product(x[experts == expert], q[expert])
        return y


def empty_product(arguments: Arguments) -> Tensor:
    x, width = arguments["x"], arguments["q"].shape[-2 if arguments["transposed"] else -1]
    return x.new_empty((*x.shape[:-1], width))


define("decoded_product", decoded_product, empty_product, waits=True)


def run(operator: str, arguments: Arguments) -> Tensor:
    result: Tensor = getattr(torch.ops.mxcast, operator)(*flatten(arguments, arguments["x"]))[0]
    return result


def matmul_gradients(ctx: Any, results: list[Tensor]) -> tuple[Any, ...]:
    arguments, found = unflatten(ctx.settings, ctx.saved_tensors, ctx.integers), {}
    wanted = {key for key, needs in zip(ctx.keys, ctx.needs_input_grad[1], strict=False) if needs}
    (gradient,), q, experts = results, arguments["q"], experts_of(arguments, ctx.shape[:-1])
    if (weights := arguments.pop("expert_weights", None)) is not None:
        gradient = gradient.unsqueeze(-2) if weights.ndim else gradient
        if "expert_weights" in wanted:
            routed = run("matmul", arguments).float()
            found["expert_weights"] = (routed * gradient).sum(-1).to(weights.dtype)
        gradient = (gradient * weights.unsqueeze(-1)).to(gradient.dtype)
    if "x" in wanted:
        product = {"x": gradient, "q": q, "experts": experts, "transposed": False}
        of_routes = run("decoded_product", product)
        of_rows = of_routes.sum(-2) if of_routes.ndim > len(ctx.shape) else of_routes
        found["x"] = of_rows.to(ctx.dtype)
    if "bias" in wanted:
        rows = gradient.reshape(math.prod(gradient.shape[:-1]), gradient.shape[-1])
        if experts is None:
            found["bias"] = rows.sum(0)
        else:
            # The first row takes those of the index -1.
            sums = rows.new_zeros((1 + q.shape[0], q.shape[1]))
            found["bias"] = sums.index_add(0, experts.reshape(-1) + 1, rows)[1:]
    return gradients(ctx, found)


OPERATORS["matmul"].register_autograd(
    matmul_gradients, setup_context=partial(note_inputs, "matmul")
)
