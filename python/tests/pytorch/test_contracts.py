"""A packed weight keeps a tensor's contracts: what it cannot do rightly, it refuses."""

import copy
import os
from datetime import timedelta

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from mxcast.torch import PackedWeight, quantize_
from support import DEVICE, assert_same, distance, values
from torch.autograd import forward_ad
from torch.distributed.fsdp import fully_shard


def layer(scheme="nvfp4", size=1.0, rows=32, device=DEVICE):
    linear = torch.nn.Linear(64, rows, device=device)
    linear.weight.data *= size
    quantize_(linear, scheme)
    return linear


def weight(*args, **options):
    return layer(*args, **options).weight.detach()


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.mul_(2),
        lambda w: w.__setitem__(3, 0),
        lambda w: w.__setitem__((3, 4), 0),
        lambda w: setattr(w, "data", w.data + 1),
        lambda w: torch.add(w, 1, out=w),
        lambda w: torch._foreach_add_([w], 1),
        lambda w: w.copy_(w + 1),
        lambda w: w.copy_(weight("mxfp4")),
        lambda w: w[0].zero_(),
        lambda w: w[:, :8].add_(1),
        lambda w: w[:16].add_(1),
        lambda w: w[:16].copy_(weight(size=10)[:16]),
        lambda w: w.t().add_(1),
        lambda w: w.view(-1).zero_(),
        lambda w: w.view(-1)[5:].view(-1, 1).fill_(1),
        lambda w: w.view(torch.int32).zero_(),
        lambda w: w.diagonal().zero_(),
        lambda w: w.unbind()[1].zero_(),
        lambda w: w.chunk(2, 1)[1].zero_(),
        lambda w: w.as_strided((2,), (3,)).zero_(),
        lambda w: torch.nn.init.normal_(w),
        lambda w: w.cpu().numpy().fill(0),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_that_cannot_take_effect_raises(write, mode):
    before = (w := weight()).dequantize()
    with mode(), pytest.raises((RuntimeError, ValueError), match="in place|read-only"):
        write(w)
    assert_same(w.dequantize(), before)


def test_a_copy_is_a_copy_and_a_view_follows_its_base():
    before, other = (w := weight()).dequantize(), weight()
    for made in [w.to(copy=True), w.clone(), w.double(), copy.deepcopy(w), torch.cat([w])]:
        assert_same(made.copy_(other).dequantize().float(), other.dequantize())
        assert_same(w.dequantize(), before)
    views = [w.view(-1), w[3], w[8:], w.t()]
    assert_same(views[1] + 0, before[3])
    after = w.copy_(other).dequantize()
    assert_same([each + 0 for each in views], [after.view(-1), after[3], after[8:], after.t()])


@pytest.mark.parametrize("scheme", ["nvfp4", "nvfp4_torchao", "mxfp4", "fp8_row", "fp8_tensor"])
@pytest.mark.parametrize("size", [0.02, 1, 1000])
def test_adding_takes_effect_however_small_the_change(scheme, size):
    before = (w := weight(scheme, rows=256)).dequantize()
    change = torch.randn_like(before) * before.std() * size
    w.data += change
    moved = w.dequantize() - before
    assert isinstance(w, PackedWeight)
    # Of these uniform weights many have their block's largest code, and cannot move outward.
    assert (moved * change).sum() / change.square().sum() == pytest.approx(1, abs=0.15)
    assert distance(w.dequantize(), before + change) < 0.2
    with pytest.raises(ValueError, match="NaN or Inf"):
        w -= torch.inf


def test_its_type_changes_through_data():
    linear, x = layer().bfloat16(), values(3, 64)
    for parameter in linear.parameters():
        parameter.data = parameter.data.float()
    assert isinstance(linear.weight, PackedWeight) and linear.weight.dtype == torch.float32
    assert distance(linear(x), x @ linear.weight.dequantize().T + linear.bias) < 0.02


def test_its_memory_is_shared_rightly_or_not_at_all(tmp_path):
    before = (w := weight(device="cpu")).dequantize()
    assert not w.is_shared() and w.share_memory_().is_shared()
    assert (w.numpy() == before.numpy()).all() and w.tolist() == before.tolist()
    assert w.numel() * w.element_size() == w.nbytes == 32 * 36 + 4
    for each in (w, w.view(-1)):
        for export in [np.from_dlpack, torch.from_dlpack, torch.utils.dlpack.to_dlpack]:
            with pytest.raises((BufferError, RuntimeError)):
                export(each)
        with pytest.raises((RuntimeError, safetensors.SafetensorError)):
            safetensors.torch.save_file({"w": each}, tmp_path / "w.safetensors")


def test_gradients_are_those_of_the_decoded_weight_in_both_modes():
    linear, x, tangent = layer(), values(3, 64), values(3, 64, seed=1)
    expected = tangent @ linear.weight.dequantize().T
    with forward_ad.dual_level(), torch.no_grad():
        found = forward_ad.unpack_dual(linear(forward_ad.make_dual(x, tangent))).tangent
    assert distance(found, expected) < 0.02
    assert distance(torch.func.jvp(linear, (x,), (tangent,))[1], expected) < 0.02

    linear.requires_grad_()(x).backward(gradient := values(3, 32, seed=2))
    torch.testing.assert_close(linear.weight.grad, gradient.T @ x)
    with pytest.raises(RuntimeError, match="in place"):
        torch.optim.AdamW(linear.parameters()).step()


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = torch.nn.Parameter(torch.randn(3, 64, 64) / 8)

    def forward(self, x):
        return torch.bmm(x.expand(3, -1, -1), self.stack.mT).sum(0)


def packed_network(scheme, seed=0):
    """Two ranks share 129 rows, one row and three experts unevenly."""
    torch.manual_seed(seed)
    sides = [(64, 256), (256, 64), None, (64, 129), (129, 1)][: 3 if "128" in scheme else 5]
    network = torch.nn.Sequential(
        *(torch.nn.Linear(*each) if each else Experts() for each in sides)
    )
    chosen = ["0", "2"] if "128" in scheme else ["0", "1", "2", "3", "4"]
    quantize_(network, scheme, filter=lambda _, name: name in chosen)
    return network


def check_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, timeout = f"file://{folder}/store", timedelta(seconds=60)
    dist.init_process_group("gloo", store, timeout, 2, rank)
    mesh, x = dist.init_device_mesh("cpu", (2,)), values(2, 5, 64, device="cpu")
    for scheme in ["nvfp4", "mxfp4", "fp8_row", "fp8_tensor", "fp8_128x128"]:
        alone = packed_network(scheme)
        expected = [alone(each) for each in x]
        (sum(each.square().sum() for each in expected) / 2).backward()
        replica = torch.nn.parallel.DistributedDataParallel(packed_network(scheme))
        replica(x[rank]).square().sum().backward()
        torch.testing.assert_close(replica.module[0].bias.grad, alone[0].bias.grad)

        sharded = packed_network(scheme)
        for each in [*sharded, sharded]:
            fully_shard(each, mesh=mesh)
        shard = sharded[0].weight.to_local()
        assert isinstance(shard, PackedWeight) and shard.nbytes <= alone[0].weight.nbytes / 2 + 4
        for _ in range(2):
            sharded.zero_grad()
            assert_same(found := sharded(x[rank]), expected[rank])
            found.square().sum().backward()
            torch.testing.assert_close(sharded[0].bias.grad.full_tensor(), alone[0].bias.grad)
        assert_same(sharded[0].weight.full_tensor() + 0, alone[0].weight.dequantize())

    if rank == 0:
        torch.nn.parallel.DistributedDataParallel(packed_network("nvfp4"))
    else:
        with pytest.raises(RuntimeError, match="give every rank the same weights"):
            torch.nn.parallel.DistributedDataParallel(packed_network("nvfp4", seed=1))
    dist.destroy_process_group()


def test_ddp_and_fsdp_give_the_results_of_one_process(tmp_path):
    torch.multiprocessing.spawn(check_rank, (tmp_path,), nprocs=2)
