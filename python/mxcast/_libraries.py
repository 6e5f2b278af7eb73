"""What differs between the array libraries. One is used only if the caller has imported it."""

import ctypes
import importlib
import sys
from abc import ABC, abstractmethod
from typing import Any

from ._arguments import Shape, check_unmasked


class Library(ABC):
    """One library, and the device of one of its arrays."""

    name: str
    array_class: str

    def __init__(self, like: Any) -> None:
        self.module: Any = sys.modules[self.name]
        self.like = like

    @classmethod
    def owns(cls, x: object) -> bool:
        return isinstance(x, getattr(sys.modules.get(cls.name), cls.array_class, ()))

    def check_owns(self, x: object, what: str) -> None:
        if not self.owns(x):
            raise TypeError(f"{what} must be a {self.name} array too, not {type(x).__name__}")

    @abstractmethod
    def export(self, x: Any) -> object | None:
        """A DLPack capsule of the array's own memory; `None` if only a copy can have one."""

    @abstractmethod
    def dense_copy(self, x: Any) -> Any: ...

    @abstractmethod
    def empty(self, shape: Shape, dtype: str) -> Any: ...

    @abstractmethod
    def scalar(self, value: float) -> Any:
        """A float32 array with no axes."""

    @abstractmethod
    def prepare_to_write(self, out: Any) -> None: ...

    def assign(self, out: Any, x: Any) -> None:
        out[...] = x

    def move(self, x: Any, device: Any) -> Any:
        return x.to_device(device)

    def stream(self) -> int | None:
        """The CUDA stream that orders the library's work and frees its memory, if it tells."""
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

    def export(self, x: Any) -> object | None:
        check_unmasked(x, "an array")
        if not x.dtype.isnative:
            return None
        # NumPy exports none of ml_dtypes' types, and before 2.1 no read-only array.
        bits = x.view(f"u{x.itemsize}")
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

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self.module.empty(shape, numpy_dtype(dtype))

    def scalar(self, value: float) -> Any:
        return self.module.array(value, "float32")

    def prepare_to_write(self, out: Any) -> None:
        if not out.flags.writeable:
            raise ValueError("out is read-only")


class PyTorch(Library):
    name, array_class = "torch", "Tensor"

    def export(self, x: Any) -> object | None:
        torch = self.module
        is_wrapper = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if x.layout is not torch.strided or x.is_nested or is_wrapper:
            raise TypeError(f"a tensor must hold its own dense data, which this {type(x)} does not")
        if not (x.is_cuda or x.is_cpu):
            raise ValueError(f"arrays must be on the CPU or a CUDA device, not {x.device}")
        if x.is_neg():
            return None
        capsule: object = torch.utils.dlpack.to_dlpack(self.plain(x))
        return capsule

    def plain(self, x: Any) -> Any:
        """PyTorch has few operations on its narrow types, and every one on bytes."""
        return x.view(self.module.uint8) if x.itemsize == 1 else x

    def dense_copy(self, x: Any) -> Any:
        return self.plain(x.detach()).clone(memory_format=self.module.contiguous_format)

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self.module.empty(shape, dtype=getattr(self.module, dtype), device=self.like.device)

    def scalar(self, value: float) -> Any:
        # A fill can be captured in a CUDA graph, and a copy from the host cannot. It refuses a
        # value that overflows, so that is rounded first.
        rounded = ctypes.c_float(value).value
        return self.module.full((), rounded, dtype=self.module.float32, device=self.like.device)

    def prepare_to_write(self, out: Any) -> None:
        if out.requires_grad and self.module.is_grad_enabled():
            raise ValueError("out requires a gradient, and mxcast has none: use torch.no_grad()")
        # So that autograd notices if it has saved the old values.
        if not out.is_inference():
            self.module.autograd.graph.increment_version(out)

    def assign(self, out: Any, x: Any) -> None:
        if any(out.shape[axis] > 1 and step == 0 for axis, step in enumerate(out.stride())):
            raise ValueError("out has elements that share memory")
        self.plain(out).copy_(x)

    def move(self, x: Any, device: Any) -> Any:
        return x.to(self.module.device(device))

    def stream(self) -> int | None:
        cuda = self.module.cuda
        return int(cuda.current_stream(self.like.device).cuda_stream) if self.like.is_cuda else None


class Jax(Library):
    """JAX shows no stream, so a call waits. It writes only into arrays that it has just made."""

    name, array_class = "jax", "Array"

    def device_of(self, x: Any) -> Any:
        if isinstance(x, self.module.core.Tracer):
            raise TypeError("mxcast cannot run inside jit or another JAX transformation")
        if len(x.devices()) != 1:
            raise ValueError("a JAX array must be on one device")
        return next(iter(x.devices()))

    def export(self, x: Any) -> object | None:
        self.device_of(x)
        bits = x.view("uint8") if x.dtype.itemsize == 1 and x.dtype != "uint8" else x
        capsule: object = bits.block_until_ready().__dlpack__()
        return capsule

    def dense_copy(self, x: Any) -> Any:
        return x.reshape(-1).reshape(x.shape)

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self.module.numpy.zeros(shape, dtype, device=self.device_of(self.like))

    def scalar(self, value: float) -> Any:
        return self.module.numpy.full((), value, "float32", device=self.device_of(self.like))

    def prepare_to_write(self, out: Any) -> None:
        raise TypeError("a JAX array cannot change, so it cannot be out")


class CuPy(Library):
    name, array_class = "cupy", "ndarray"

    def export(self, x: Any) -> object | None:
        if any(stride % x.itemsize for stride in x.strides):
            return None
        with x.device:
            # -1 asks for no synchronization: the call is on CuPy's own stream.
            capsule: object = x.view(f"u{x.itemsize}").__dlpack__(stream=-1)
        return capsule

    def dense_copy(self, x: Any) -> Any:
        with x.device:
            return x.copy(order="C")

    def empty(self, shape: Shape, dtype: str) -> Any:
        with self.like.device:
            return self.module.empty(shape, numpy_dtype(dtype))

    def scalar(self, value: float) -> Any:
        with self.like.device:
            return self.module.full((), value, "float32")

    def prepare_to_write(self, out: Any) -> None:
        """Every CuPy array is writable."""

    def assign(self, out: Any, x: Any) -> None:
        with out.device:
            out[...] = x

    def move(self, x: Any, device: Any) -> Any:
        with self.module.cuda.Device(device):
            return self.module.asarray(x)

    def stream(self) -> int | None:
        with self.like.device:
            return int(self.module.cuda.get_current_stream().ptr)


def library_of(x: object) -> Library:
    for library in (PyTorch, NumPy, Jax, CuPy):
        if library.owns(x):
            return library(x)
    raise TypeError(f"expected a NumPy, PyTorch, JAX or CuPy array, not {type(x).__name__}")
