"""Two processes give the bits of one. They use the CPU, since NCCL needs a GPU for each."""

import itertools
import os
from datetime import timedelta

import mxcast
import mxcast.torch
import pytest
import torch
import torch.distributed as dist
from support import assert_same, values
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.utils import _pytree

CASES = [
    ("mxfp4", {}),
    ("nvfp4", {}),
    ("nvfp4", {"seed": 7, "seed_offset": 3}),
    ("nvfp4", {"scale_rule": "search", "importance": torch.arange(256.0) % 9}),
    ("nvfp4_compressed_tensors", {"orientation": "columns", "seed": 1}),
    ("nvfp4_transformer_engine", {"square_blocks": True}),
    ("nvfp4_transformer_engine", {"rotation": mxcast.Hadamard(32, 9)}),
    ("nvfp4", {"rotation": mxcast.Hadamard(16, 3), "orientation": "columns"}),
    ("fp8_tensor", {"seed": 2}),
    ("fp8_128x128", {}),
]


def whole(sharded):
    return _pytree.tree_map(lambda each: each.full_tensor(), sharded)


def as_bytes(result):
    return [each.view(torch.uint8) for each in _pytree.tree_leaves(result)]


def check_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, 2, rank)
    mesh, x = init_device_mesh("cpu", (2,)), values(256, 256, device="cpu")
    x[200, 200] = 900
    for (scheme, options), placement in itertools.product(CASES, [Shard(0), Shard(1), Replicate()]):
        sharded = distribute_tensor(x, mesh, [placement])
        expected = mxcast.quantize(x, scheme, **options)
        q = mxcast.quantize(sharded, scheme, **options)
        assert_same(whole(q), expected)
        assert_same(whole(q.dequantize()), expected.dequantize())
        assert_same(whole(mxcast.fake_quantize(sharded, scheme, **options)), expected.dequantize())

    spoilt = x.clone()
    spoilt[3, 3] = torch.nan
    for function in (mxcast.quantize, mxcast.fake_quantize):
        found = whole(function(distribute_tensor(spoilt, mesh, [Shard(0)]), "fp8_tensor"))
        assert_same(as_bytes(found), as_bytes(function(spoilt, "fp8_tensor")))
    both = mxcast.quantize_both(distribute_tensor(x, mesh, [Shard(0)]), "nvfp4")
    assert_same(whole(both), mxcast.quantize_both(x, "nvfp4"))

    uneven = distribute_tensor(x[:5], mesh, [Shard(0)]).requires_grad_()
    y = mxcast.fake_quantize(uneven, "nvfp4", seed=1)
    assert_same(whole(y.detach()), mxcast.fake_quantize(x[:5], "nvfp4", seed=1))
    y.backward(distribute_tensor(x[5:10], mesh, [Shard(0)]))
    assert_same(whole(uneven.grad), x[5:10])

    stack = distribute_tensor(x.view(4, 64, 256), mesh, [Shard(0)])
    expected = mxcast.quantize(x.view(4, 64, 256), "nvfp4", stacked=True)
    assert_same(whole(mxcast.quantize(stack, "nvfp4", stacked=True)), expected)

    # Each rank has its own generator, and replicas must still agree.
    torch.manual_seed(rank)
    replicas = distribute_tensor(x, mesh, [Replicate()])
    found = mxcast.fake_quantize(replicas, "mxfp4", rounding="sr").to_local()
    torch.manual_seed(0)
    assert_same(found, mxcast.fake_quantize(x, "mxfp4", rounding="sr"))

    for scheme, cols in [("mxfp4", 96), ("fp8_row", 256)]:
        with pytest.raises(ValueError, match="sharded on whole blocks"):
            mxcast.fake_quantize(distribute_tensor(x[:, :cols], mesh, [Shard(1)]), scheme)
    with pytest.raises(TypeError, match="does not take a DTensor"):
        mxcast.cast(replicas, "e2m1")
    dist.destroy_process_group()


def test_two_processes_give_the_bits_of_one(tmp_path):
    torch.multiprocessing.spawn(check_rank, (tmp_path,), nprocs=2)
