"""The package's functions under PyTorch's compiler, tracers and autograd.

Results are compared with the plain calls' on the CPU, which the other tests hold to torchao's.
"""

import io

import mxcast
import mxcast.torch
import pytest
import torch
from mxcast._pytorch.products import run
from support import DEVICE, assert_same, distance, values
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

ROTATION = mxcast.Hadamard(128, 2**127 + 5)


def integers(x, *numbers):
    return torch.tensor(numbers, dtype=torch.int32, device=x.device)


def rebuilt(x):
    q = mxcast.quantize(x, "nvfp4")
    return mxcast.Quantized(
        "nvfp4_torchao", x.shape, q.codes, q.scales, 2.0, dtype="float16"
    ).dequantize()


def filled(x):
    cache, out = mxcast.quantize(x, "nvfp4"), torch.empty_like(x)
    mxcast.quantize(x / 2, "nvfp4", out=cache, global_amax=20.0)
    mxcast.quantize(x[:2] / 4, "nvfp4", out=cache, rows=integers(x, 5, -1))
    mxcast.dequantize(cache, out=out)
    return cache, mxcast.fake_quantize(out, "mxfp4", out=out)


def filled_both(x):
    both = mxcast.quantize_both(x, "nvfp4")
    return mxcast.quantize_both(x / 3, "nvfp4", out=both)


def concatenated(x):
    halves = [mxcast.quantize(half, "nvfp4", global_amax=20.0) for half in x.chunk(2)]
    return mxcast.stack(halves), mxcast.join(halves)


def experts(x):
    stack = mxcast.quantize(x.view(4, 8, 128), "nvfp4", stacked=True)
    return mxcast.matmul(x[:3], stack, experts=integers(x, 3, 0, 3), bias=x[:4, :8] + 1)


CALLS = {
    "quantize": lambda x: mxcast.quantize(x, "mxfp4", scale_rule="even"),
    "ragged": lambda x: mxcast.quantize(x[:, :70], "mxfp6", seed=2**64 - 1, seed_offset=3),
    "swizzled": lambda x: mxcast.quantize(x, "nvfp4", scale_layout="swizzled", global_amax=9.0),
    "weighted": lambda x: mxcast.quantize(x, "nvfp4", scale_rule="search", importance=x[0].abs()),
    "groups": lambda x: mxcast.quantize(x, "nvfp4", group_ends=integers(x, 5, 5, 30)),
    "both": lambda x: mxcast.quantize_both(x.repeat(4, 1), "nvfp4", column_rotation=ROTATION),
    "reorder": lambda x: mxcast.reorder_scales(mxcast.quantize(x, "fp8_1x128"), "deep_gemm"),
    "amax": lambda x: mxcast.quantize(x, "fp8_tensor", global_amax=mxcast.amax(x) / 2),
    "rows": lambda x: mxcast.dequantize(mxcast.quantize(x, "fp8_row"), rows=integers(x, 7, -1)),
    "rebuilt": rebuilt,
    "filled": filled,
    "filled both": filled_both,
    "concatenated": concatenated,
    "fake": lambda x: mxcast.fake_quantize(x.bfloat16(), "nvfp4", rotation=ROTATION, seed=1),
    "columns": lambda x: mxcast.fake_quantize(x, "mxfp8", orientation="columns"),
    "cast": lambda x: mxcast.cast(mxcast.cast(x, "e2m1", seed=4), torch.float16, source="e2m1"),
    "matmul": lambda x: mxcast.matmul(x.view(2, 16, 128), mxcast.quantize(x[:5], "mxfp4")),
    "experts": experts,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


class Calling(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        return self.call(x)


def check(traced, call):
    """On other values than were traced."""
    x = values(32, 128, seed=1)
    assert_same(traced(x), call(x.cpu()))


@each_call
def test_compile_makes_one_graph(call):
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    compiled(values(32, 128))
    check(compiled, call)


def test_inductor_runs_the_operators():
    def call(x):
        return experts(x * 2), filled(x), CALLS["fake"](x), CALLS["cast"](x)

    check(torch.compile(call, fullgraph=True), call)


@each_call
def test_an_exported_program_is_saved_and_loaded(call):
    torch.export.save(torch.export.export(Calling(call), (values(32, 128),)), file := io.BytesIO())
    check(torch.export.load(file).module(), call)


@each_call
@pytest.mark.parametrize("mode", ["real", "fake"])
def test_make_fx_records_the_work(call, mode):
    check(make_fx(call, tracing_mode=mode)(values(32, 128)), call)


@each_call
def test_meta_tensors_give_the_shapes(call):
    x = values(32, 128)
    found, expected = (_pytree.tree_leaves(call(each)) for each in (x.to("meta"), x))
    assert [(each.shape, each.dtype, True) for each in expected] == [
        (each.shape, each.dtype, each.is_meta) for each in found
    ]


class Noting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        if operator.namespace == "mxcast":
            self.calls.append((operator, _pytree.tree_map_only(torch.Tensor, torch.clone, args)))
        return operator(*args, **kwargs or {})


def test_opcheck_passes_each_operator():
    x, seen = values(32, 128), set()
    with Noting() as noted:
        for name in ["groups", "reorder", "amax", "filled", "columns", "cast", "experts"]:
            CALLS[name](x)
        filled_both(x), concatenated(x)
        mxcast.matmul(x.clone().requires_grad_(), mxcast.quantize(x, "mxfp4")).sum().backward()
        run("layer_product", {"x": x, "q": mxcast.quantize(x, "fp8_row")})
    for operator, arguments in reversed(noted.calls):
        if (name := operator.name().removeprefix("mxcast::")) not in seen:
            seen.add(name)
            if name in ("fake_quantize", "matmul"):
                arguments[1][0].requires_grad_()
            torch.library.opcheck(operator, arguments)
    assert seen == set(torch.ops.mxcast) - {"name"}


def test_a_new_batch_size_or_seed_needs_no_new_graph():
    graphs, weights = [], mxcast.quantize(values(8, 64), "nvfp4")

    def call(x, seed):
        y = mxcast.fake_quantize(mxcast.quantize(x, "mxfp8").dequantize(), "nvfp4", seed=seed)
        swizzled = mxcast.quantize(y, "nvfp4", scale_layout="swizzled", global_amax=mxcast.amax(y))
        return mxcast.matmul(y, weights), swizzled.scales, mxcast.cast(y, "e2m1", seed=seed)

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(call, fullgraph=True, backend=backend, dynamic=True)
    for rows in (3, 5, 200):
        assert_same(compiled(values(rows, 64), rows), call(values(rows, 64), rows))
    assert len(graphs) == 1


@pytest.mark.parametrize("orientation", ["rows", "columns"])
def test_fake_quantize_passes_gradients_straight_through(orientation):
    x = values(2, 16, 64).requires_grad_()
    y = mxcast.fake_quantize(x, "nvfp4", orientation=orientation)
    assert_same(y.detach(), mxcast.fake_quantize(x.detach(), "nvfp4", orientation=orientation))
    y.backward(gradient := values(*y.shape, seed=1))
    assert_same(x.grad, gradient if orientation == "rows" else gradient.T.reshape(x.shape))


@pytest.mark.parametrize("stack", [(), (3,)])
def test_matmul_gives_the_gradients_of_the_decoded_product(stack):
    q = mxcast.quantize(values(*stack, 8, 70), "nvfp4", stacked=bool(stack))
    x, bias = values(2, 2, 70, seed=1).requires_grad_(), values(*stack, 8).requires_grad_()
    picks = integers(x, 2, 0, 2, 2).view(2, 2) if stack else None
    weights, biases = (each[picks] if stack else each for each in (q.dequantize(), bias))
    plain = (weights @ x[..., None])[..., 0] + biases
    y, gradient = mxcast.matmul(x, q, bias=bias, experts=picks), values(2, 2, 8, seed=2)
    assert distance(y, plain) < 0.02
    found, expected = (torch.autograd.grad(each, (x, bias), gradient) for each in (y, plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("x_has_axis", [False, True])
def test_a_mixture_gives_its_gradients_for_any_number_of_tokens(x_has_axis, is_compiled):
    q, bias = mxcast.quantize(values(3, 8, 70), "fp8_row", stacked=True), values(3, 8)

    def mix(x, bias, experts, shares):
        return mxcast.matmul(x, q, bias=bias, experts=experts, expert_weights=shares)

    if is_compiled:
        mix = torch.compile(mix, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (4, 5):
        experts = (torch.arange(2 * tokens, device=DEVICE) * 3 % 4 - 1).view(tokens, 2)
        x, shares = values(tokens, *[2] * x_has_axis, 70, seed=1), values(tokens, 2, seed=3)
        inputs = [each.requires_grad_() for each in (x, bias, shares)]
        routed = (q.dequantize()[experts] @ x.view(tokens, -1, 70, 1))[..., 0] + bias[experts]
        plain = (routed * (shares * (experts >= 0))[..., None]).sum(1)
        y, gradient = mix(x, bias, experts, shares), values(tokens, 8, seed=2)
        assert distance(y, plain) < 0.02
        found, expected = (torch.autograd.grad(each, inputs, gradient) for each in (y, plain))
        torch.testing.assert_close(found[:2], expected[:2], rtol=1e-4, atol=1e-4)
        assert distance(found[2], expected[2]) < 0.02


def test_sorted_rows_give_their_gradients():
    q, x = mxcast.quantize(values(3, 8, 64), "nvfp4", stacked=True), values(4, 64).requires_grad_()
    y = mxcast.matmul(x, q, group_ends=integers(x, 1, 1, 3).int())
    y.backward(gradient := values(4, 8, seed=2))
    expected = (gradient[:3, None] @ q.dequantize()[[0, 2, 2]])[:, 0]
    torch.testing.assert_close(x.grad, torch.cat([expected, x.new_zeros(1, 64)]))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_gradient_reaches_its_tensor_or_the_call_raises(is_compiled):
    x, scale = values(2, 32), torch.ones((), device=DEVICE)
    q = mxcast.quantize(x, "fp8_tensor")
    for needs_one, call in [
        (x, lambda: mxcast.quantize(x, "mxfp4")),
        (x, lambda: mxcast.quantize_both(x, "mxfp4")),
        (x, lambda: mxcast.cast(x, "e2m1")),
        (scale, lambda: mxcast.fake_quantize(x, "fp8_tensor", global_scale=scale)),
        (q.scales, lambda: mxcast.dequantize(q)),
    ]:
        call = torch.compile(call, backend="aot_eager") if is_compiled else call
        needs_one.requires_grad_()
        with torch.no_grad():
            call()
        with pytest.raises(ValueError, match="requires a gradient, and this call gives it none"):
            call()
        needs_one.requires_grad_(False)
    x.requires_grad_()
    mxcast.fake_quantize(x, "nvfp4", global_amax=mxcast.amax(x)).sum().backward()
    assert (x.grad == 1).all()


def test_traced_rows_are_written_only_under_a_scale_that_the_caller_chose():
    x = values(4, 64)
    cache, rows = mxcast.quantize(x, "nvfp4", global_amax=9.0), integers(x, 3, 2, 1, 0)
    write = torch.compile(mxcast.quantize, fullgraph=True, backend="aot_eager")
    write(x, "nvfp4", out=cache, rows=rows)
    write(x, "nvfp4", out=cache)
    for same in (cache, _pytree.tree_map(torch.clone, cache)):
        with pytest.raises(ValueError, match="computed from earlier values"):
            write(x, "nvfp4", out=same, rows=rows)


@pytest.mark.parametrize("name", ["quantize", "quantize_both", "fake_quantize", "cast"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_pytorchs_generator_gives_the_seed(name, is_compiled):
    x, function = values(32, 64), getattr(mxcast, name)

    def call():
        return _pytree.tree_leaves(
            function(x, "e2m1" if name == "cast" else "mxfp4", rounding="sr")
        )

    call = torch.compile(call, fullgraph=True, backend="aot_eager") if is_compiled else call
    torch.manual_seed(1)
    first, second = call(), call()
    assert not first[0].equal(second[0])
    torch.manual_seed(1)
    assert_same(call(), first)


def test_calls_with_out_agree_with_those_without():
    x, scale = values(2, 3, 64, dtype=torch.bfloat16), torch.tensor(0.01, device=DEVICE)
    for scheme, options in [
        ("mxfp4", {"scale_rule": "even"}),
        ("nvfp4_torchao", {"global_scale": scale, "seed": 2**63, "seed_offset": 8}),
        ("fp8_row", {}),
    ]:
        expected = mxcast.quantize(x, scheme, **options)
        q, out = mxcast.quantize(x * 0, scheme), torch.zeros_like(x)
        assert_same(mxcast.quantize(x, scheme, out=q, **options), expected)
        assert_same(mxcast.dequantize(q, out=out), expected.dequantize())
        assert_same(mxcast.fake_quantize(x, scheme, out=out.zero_(), **options), q.dequantize())
    codes = mxcast.cast(x, "e2m3", scale_exp=1)
    assert_same(mxcast.cast(x, "e2m3", scale_exp=1, out=torch.zeros_like(codes)), codes)
    with pytest.raises(ValueError, match="out"):
        mxcast.dequantize(q, out=out.view(6, 64))
    saved = out * torch.ones_like(x, requires_grad=True)
    mxcast.dequantize(q, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()
