"""Moves NumPy arrays into each library on the CPU, and back."""

from collections import namedtuple

import jax
import ml_dtypes
import numpy as np
import torch

Kind = namedtuple("Kind", "array_class of")
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


def to_torch(x):
    bits = torch.from_numpy(np.array(x).view(f"u{x.itemsize}"))
    return bits.view(getattr(torch, x.dtype.name))


def to_jax(x):
    return jax.device_put(x, jax.devices("cpu")[0])


def bits(x):
    """The bytes of any kind of array."""
    if isinstance(x, torch.Tensor):
        x = x.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    return np.asarray(x).tobytes()


def contents(q):
    parts = [q.codes, q.scales] + ([] if q.global_scale is None else [q.global_scale])
    return [bits(part) for part in parts]


def weights(rng, *shape, dtype=np.float32):
    """Each row has its own size."""
    sizes = 2.0 ** rng.integers(-6, 6, (*shape[:-1], 1) if shape else ())
    return np.asarray(rng.standard_normal(shape) * sizes).astype(dtype)


KINDS = {
    "numpy": Kind(np.ndarray, np.array),
    "torch": Kind(torch.Tensor, to_torch),
    "jax": Kind(jax.Array, to_jax),
}
