"""ggml's matrix product on one thread, from its plain blocks or its repacked ones."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# The values of `enum ggml_type`.
F32, TYPES = 0, {"mxfp4": 39, "nvfp4": 40}
CONTEXT_BYTES = 1 << 22


class _InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


class GgmlCpu:
    """libggml-cpu, and through it libggml-base."""

    def __init__(self, folder: Path) -> None:
        self._library = ctypes.CDLL(str(folder.resolve() / "libggml-cpu.so"))
        self.version: str = self.call("version", result=c_char_p).decode()
        self.backend = self.call("backend_cpu_init")
        self.call("backend_cpu_set_n_threads", self.backend, 1)
        self.plain = self.call("backend_cpu_buffer_type")
        registry = self.call("backend_cpu_reg")
        find = self.call(
            "backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts"
        )
        device = self.call("backend_reg_dev_get", registry, c_size_t(0))
        extras = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(find.value)(device)
        self.repacking: c_void_p | None = None
        for extra in map(c_void_p, extras):
            if not extra:
                break
            if self.call("backend_buft_name", extra, result=c_char_p) == b"CPU_REPACK":
                self.repacking = extra

    def call(self, name: str, *arguments: object, result: Any = c_void_p) -> Any:
        function = getattr(self._library, f"ggml_{name}")
        function.restype = result
        value = function(*arguments)
        return c_void_p(value) if result is c_void_p else value


class Product:
    """`y = x Wᵀ` for one W, which ggml copies, and any x."""

    def __init__(
        self, ggml: GgmlCpu, scheme: str, blocks: Tensor, cols: int, repacks: bool
    ) -> None:
        self._ggml, self._outputs = ggml, len(blocks)
        context = self._context()
        self._weights = self._matrix(context, TYPES[scheme], self._outputs, cols)
        self._buffer = self._allocate(context, ggml.repacking if repacks else ggml.plain)
        self._copy("set", self._weights, blocks)

    def free(self) -> None:
        self._ggml.call("backend_buffer_free", self._buffer)

    def bind(self, x: Tensor) -> None:
        call, context = self._ggml.call, self._context()
        theirs = self._matrix(context, F32, *x.shape)
        self._y, self._graph = (
            call("mul_mat", context, self._weights, theirs),
            call("new_graph", context),
        )
        call("build_forward_expand", self._graph, self._y)
        self._allocate(context, self._ggml.plain)
        self._copy("set", theirs, x)
        self._rows = len(x)

    def __call__(self) -> None:
        if self._ggml.call("backend_graph_compute", self._ggml.backend, self._graph, result=c_int):
            raise RuntimeError("ggml's product failed")

    def result(self) -> Tensor:
        y = torch.empty(self._rows, self._outputs)
        self._copy("get", self._y, y)
        return y

    def _context(self) -> Any:
        return self._ggml.call("init", _InitParams(CONTEXT_BYTES, None, True))

    def _matrix(self, context: Any, kind: int, rows: int, cols: int) -> Any:
        return self._ggml.call("new_tensor_2d", context, kind, c_int64(cols), c_int64(rows))

    def _allocate(self, context: Any, buffer_type: Any) -> Any:
        return self._ggml.call("backend_alloc_ctx_tensors_from_buft", context, buffer_type)

    def _copy(self, way: str, theirs: Any, ours: Tensor) -> None:
        span = c_void_p(ours.data_ptr()), c_size_t(0), c_size_t(ours.nbytes)
        self._ggml.call(f"backend_tensor_{way}", theirs, *span)
