"""What differs between the array libraries. One is used only if the caller has imported it.

The native code calls these methods. `like` is an array on the device of the call.
"""

import ctypes
import importlib
import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

from ._arguments import Shape, check_unmasked


class Library(ABC):
    name: str
    array_class: str

    def __init__(self) -> None:
        self.module: Any = sys.modules[self.name]

    @abstractmethod
    def export(self, x: Any, what: str) -> object | None:
        """A DLPack capsule of the array's own memory; `None` if only a copy can have one."""

    @abstractmethod
    def dense_copy(self, x: Any) -> Any: ...

    @abstractmethod
    def empty(self, like: Any, shape: Shape, dtype: str) -> Any: ...

    @abstractmethod
    def scalar(self, like: Any, value: float) -> Any:
        """A float32 array with no axes."""

    @abstractmethod
    def prepare_to_write(self, outs: tuple[Any, ...]) -> None: ...

    def assign(self, out: Any, x: Any) -> None:
        out[...] = x

    def move(self, x: Any, device: Any) -> Any:
        return x.to_device(device)

    def stream(self, like: Any) -> int | None:
        """The CUDA stream that orders the library's work and frees its memory, if it tells."""
        return None

    def draw_seed(self, like: Any, on_host: bool) -> Any:
        """An int64 array from the library's own generator. `None` leaves it to the system."""
        return None


def numpy_dtype(name: str) -> Any:
    if not name.startswith(("bfloat16", "float8")):
        return name
    try:
        return getattr(importlib.import_module("ml_dtypes"), name)
    except ImportError:
        raise TypeError(f"a {name} array of this kind needs the ml_dtypes package") from None


class NumPy(Library):
    name, array_class = "numpy", "ndarray"

    def __init__(self) -> None:
        super().__init__()
        self.dtype_named = cache(lambda name: self.module.dtype(numpy_dtype(name)))
        self.words = {size: self.module.dtype(f"u{size}") for size in (1, 2, 4, 8)}

    def export(self, x: Any, what: str) -> object | None:
        if type(x) is not self.module.ndarray:
            check_unmasked(x, what)
        if not x.dtype.isnative:
            return None
        # NumPy exports none of ml_dtypes' types, and before 2.1 no read-only array.
        bits = x if x.dtype.isbuiltin == 1 else x.view(self.words[x.itemsize])
        try:
            try:
                capsule: object = bits.__dlpack__(max_version=(1, 0))
            except TypeError:
                capsule = bits.__dlpack__()
        except BufferError:
            return None
        return capsule

    def dense_copy(self, x: Any) -> Any:
        return self.module.array(x, x.dtype if x.dtype.isnative else x.dtype.name, order="C")

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        return self.module.empty(shape, self.dtype_named(dtype))

    def scalar(self, like: Any, value: float) -> Any:
        return self.module.array(value, "float32")

    def prepare_to_write(self, outs: tuple[Any, ...]) -> None:
        for out in outs:
            if not out.flags.writeable:
                raise ValueError("out is read-only")


def refuse_gradient(what: str) -> None:
    raise ValueError(
        f"{what} requires a gradient, and this call gives it none: detach() it, or use "
        "torch.no_grad(). fake_quantize passes one straight through to its x"
    )


class PyTorch(Library):
    name, array_class = "torch", "Tensor"

    def export(self, x: Any, what: str) -> object | None:
        """The native code takes a plain tensor without asking."""
        torch = self.module
        is_wrapper = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if x.layout is not torch.strided or x.is_nested or is_wrapper:
            raise TypeError(f"{what} must hold its own dense data, which this {type(x)} does not")
        if not (x.is_cuda or x.is_cpu):
            raise ValueError(f"arrays must be on the CPU or a CUDA device, not {x.device}")
        if x.requires_grad and torch.is_grad_enabled():
            refuse_gradient(what)
        return None if x.is_neg() else torch.utils.dlpack.to_dlpack(self.plain(x))

    def plain(self, x: Any) -> Any:
        """PyTorch has few operations on its narrow types, and every one on bytes."""
        return x.view(self.module.uint8) if x.itemsize == 1 else x

    def dense_copy(self, x: Any) -> Any:
        return self.plain(x.detach()).clone(memory_format=self.module.contiguous_format)

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        # PyTorch parses a shape faster by name.
        return like.new_empty(size=shape, dtype=getattr(self.module, dtype))

    def scalar(self, like: Any, value: float) -> Any:
        # A fill can be captured in a CUDA graph, and a copy from the host cannot. It refuses a
        # value that overflows, so that is rounded first.
        return like.new_full((), ctypes.c_float(value).value, dtype=self.module.float32)

    def prepare_to_write(self, outs: tuple[Any, ...]) -> None:
        # So that autograd notices if it has saved the old values.
        self.module._C._increment_version(outs)

    def assign(self, out: Any, x: Any) -> None:
        if any(out.shape[axis] > 1 and step == 0 for axis, step in enumerate(out.stride())):
            raise ValueError("out has elements that share memory")
        self.plain(out).copy_(x)

    def move(self, x: Any, device: Any) -> Any:
        return x.to(self.module.device(device))

    def stream(self, like: Any) -> int | None:
        return int(self.module.cuda.current_stream(like.device).cuda_stream)

    def draw_seed(self, like: Any, on_host: bool) -> Any:
        return draw_seed(self.module, "cpu" if on_host else like.device)


def draw_seed(torch: Any, device: Any) -> Any:
    """On a GPU, each replay of a CUDA graph draws its own."""
    return torch.randint(2**63 - 1, (), device=device)


class Jax(Library):
    """JAX shows no stream, so a call waits. It writes only into arrays that it has just made."""

    name, array_class = "jax", "Array"

    def device_of(self, x: Any) -> Any:
        if isinstance(x, self.module.core.Tracer):
            raise TypeError("mxcast cannot run inside jit or another JAX transformation")
        if len(x.devices()) != 1:
            raise ValueError("a JAX array must be on one device")
        return next(iter(x.devices()))

    def export(self, x: Any, what: str) -> object | None:
        self.device_of(x)
        bits = x.view("uint8") if x.dtype.itemsize == 1 and x.dtype != "uint8" else x
        capsule: object = bits.block_until_ready().__dlpack__()
        return capsule

    def dense_copy(self, x: Any) -> Any:
        return x.reshape(-1).reshape(x.shape)

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        return self.module.numpy.zeros(shape, dtype, device=self.device_of(like))

    def scalar(self, like: Any, value: float) -> Any:
        return self.module.numpy.full((), value, "float32", device=self.device_of(like))

    def prepare_to_write(self, outs: tuple[Any, ...]) -> None:
        raise TypeError("a JAX array cannot change, so it cannot be out")


class CuPy(Library):
    name, array_class = "cupy", "ndarray"

    def export(self, x: Any, what: str) -> object | None:
        if any(stride % x.itemsize for stride in x.strides):
            return None
        with x.device:
            # -1 asks for no synchronization: the call is on CuPy's own stream.
            capsule: object = x.view(f"u{x.itemsize}").__dlpack__(stream=-1)
        return capsule

    def dense_copy(self, x: Any) -> Any:
        with x.device:
            return x.copy(order="C")

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        with like.device:
            return self.module.empty(shape, numpy_dtype(dtype))

    def scalar(self, like: Any, value: float) -> Any:
        with like.device:
            return self.module.full((), value, "float32")

    def prepare_to_write(self, outs: tuple[Any, ...]) -> None:
        """Every CuPy array is writable."""

    def assign(self, out: Any, x: Any) -> None:
        with out.device:
            out[...] = x

    def move(self, x: Any, device: Any) -> Any:
        with self.module.cuda.Device(device):
            return self.module.asarray(x)

    def stream(self, like: Any) -> int | None:
        with like.device:
            return int(self.module.cuda.get_current_stream().ptr)


INSTANCES: dict[str, Library] = {}


def find_library(x: object) -> Library | None:
    """Each library has one instance."""
    for library in (PyTorch, NumPy, Jax, CuPy):
        if isinstance(x, getattr(sys.modules.get(library.name), library.array_class, ())):
            return INSTANCES.get(library.name) or INSTANCES.setdefault(library.name, library())
    return None
