"""mxcast and its Rust peers on PyTorch's tensors, through the library that src/ builds."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
LIBRARY = "libmxcast_peers.so"


class BridgeError(Exception):
    """The library is missing, or has refused something."""


class _Buffer(ctypes.Structure):
    _fields_ = [("address", ctypes.c_uint64), ("bytes", ctypes.c_size_t)]


class _Request(ctypes.Structure):
    _fields_ = [
        ("operation", ctypes.c_char_p),
        ("format", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("rows", ctypes.c_size_t),
        ("cols", ctypes.c_size_t),
        ("given_scale", ctypes.c_float),
        ("buffers", _Buffer * 5),
    ]


def _find() -> Path:
    """The library beside this file, as in the GPU bundle, or else the checkout's release build."""
    here = Path(__file__).resolve().parent
    target = Path(os.environ.get("CARGO_TARGET_DIR", here.parent.parent / "target"))
    for folder in here, target / "release":
        if (folder / LIBRARY).exists():
            return folder / LIBRARY
    raise BridgeError(f"{LIBRARY} is not built: run `cargo build --release -p mxcast-peers`")


def _load(path: Path) -> ctypes.CDLL:
    # Unlike CDLL, this keeps the interpreter's lock, which makes a call cheaper.
    library = ctypes.PyDLL(str(path.resolve()))
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    signatures: list[tuple[Any, list[Any], Any]] = [
        (library.peers_open, [text, pointer, pointer], text),
        (library.peers_describe, [pointer], text),
        (library.peers_close, [pointer], None),
        (library.peers_prepare, [pointer, pointer, pointer], text),
        (library.peers_run, [pointer], text),
        (library.peers_free, [pointer], None),
    ]
    for function, arguments, result in signatures:
        function.argtypes, function.restype = arguments, result
    return library


def _check(error: bytes | None) -> None:
    if error is not None:
        raise BridgeError(error.decode())


class Call:
    """A prepared conversion, which keeps its tensors alive."""

    def __init__(self, library: ctypes.CDLL, handle: ctypes.c_void_p, *tensors: Tensor) -> None:
        self._run, self._handle, self._tensors = library.peers_run, handle, tensors
        weakref.finalize(self, library.peers_free, handle).atexit = False

    def __call__(self) -> None:
        if error := self._run(self._handle):
            _check(error)


class Engine:
    """`cuda:N` on a stream, `cpu` or `cpu:LEVEL` on one thread, `float8` or `microfloat`."""

    def __init__(self, name: str, library: Path | None = None, stream: int = 0) -> None:
        self._library, self._handle = _load(library or _find()), ctypes.c_void_p()
        self._is_cuda = name.startswith("cuda")
        _check(self._library.peers_open(name.encode(), stream, ctypes.byref(self._handle)))
        weakref.finalize(self, self._library.peers_close, self._handle).atexit = False
        self.description: str = self._library.peers_describe(self._handle).decode()

    def prepare(
        self,
        operation: str,
        format: str,
        values: Tensor,
        narrow: Sequence[Tensor],
        given_scale: float | None = None,
    ) -> Call:
        """Binds `quantize`, `dequantize`, `encode` or `decode` to its buffers.

        `narrow` is the codes, then the scales and the global scale if the format has them.
        """
        return self._prepare(operation, format, values.shape, (values, *narrow), given_scale)

    def prepare_matmul(self, scheme: str, x: Tensor, weights: Sequence[Tensor], y: Tensor) -> Call:
        """`weights` is the codes, the scales and any global scale. x and y have one type."""
        no_global_scale = [x[:0]] * (3 - len(weights))
        shape, tensors = (y.shape[1], x.shape[1]), (x, *weights, *no_global_scale, y)
        return self._prepare("matmul", scheme, shape, tensors, None)

    def _prepare(
        self,
        operation: str,
        format: str,
        shape: Sequence[int],
        tensors: Sequence[Tensor],
        given_scale: float | None,
    ) -> Call:
        if not all(each.is_contiguous() and each.is_cuda == self._is_cuda for each in tensors):
            raise BridgeError("expected contiguous tensors on the engine's device")
        dtype = next(name for name, dtype in DTYPES.items() if dtype == tensors[0].dtype)
        names = (name.encode() for name in (operation, format, dtype))
        buffers = tuple(_Buffer(each.data_ptr(), each.nbytes) for each in tensors)
        request, handle = (
            _Request(*names, *shape, given_scale or 0, buffers),
            ctypes.c_void_p(),
        )
        _check(
            self._library.peers_prepare(self._handle, ctypes.byref(request), ctypes.byref(handle))
        )
        return Call(self._library, handle, *tensors)
