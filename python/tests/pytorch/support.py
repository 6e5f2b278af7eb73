"""What the tests of `mxcast.torch` share. The GPU bundle runs them with MXCAST_TEST_DEVICE=cuda."""

import os

import torch
from torch.utils import _pytree

DEVICE = os.environ.get("MXCAST_TEST_DEVICE", "cpu")


def values(*shape, seed=0, dtype=torch.float32, device=DEVICE):
    """Each row has its own size."""
    generator = torch.Generator().manual_seed(seed)
    sizes = 2.0 ** torch.randint(-4, 4, (*shape[:-1], 1), generator=generator)
    return (torch.randn(shape, generator=generator) * sizes).to(device, dtype)


def assert_same(found, expected):
    """Of tensors, `Quantized` values, and tuples of those."""
    (ours, our_form), (theirs, their_form) = map(_pytree.tree_flatten, (found, expected))
    assert our_form == their_form
    for one, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(one.cpu(), other.cpu(), rtol=0, atol=0, equal_nan=True)


def distance(found, expected):
    return ((found.cpu() - expected.cpu()).double().norm() / expected.double().norm().cpu()).item()
