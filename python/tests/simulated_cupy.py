"""As much of CuPy as mxcast uses, on whatever libcuda.so.1 is: in the tests, the PTX simulator."""

import contextlib
import ctypes
import types
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

DRIVER = ctypes.CDLL("libcuda.so.1")
DLPACK_CUDA, DLPACK_UINT = 2, 1
# Nothing is freed, so a capsule needs no destructor.
EXPORTED = []


def call(name, *arguments):
    if code := getattr(DRIVER, name)(*arguments):
        raise RuntimeError(f"{name} gave {code}")


def make(name, *arguments):
    made = c_uint64()
    call(name, byref(made), *arguments)
    return made.value


call("cuInit", 0)
call("cuCtxSetCurrent", c_void_p(make("cuDevicePrimaryCtxRetain", 0)))
STREAM = types.SimpleNamespace(ptr=make("cuStreamCreate", 0))
cuda = types.SimpleNamespace(get_current_stream=lambda: STREAM)

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ManagedTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    ]


class ndarray:
    """`base` mirrors an allocation on the host, and the view `host` of it keeps the geometry."""

    device = contextlib.nullcontext()

    def __init__(self, address, base, host):
        self.address, self.base, self.host = address, base, host
        self.shape, self.strides = host.shape, host.strides
        self.dtype, self.itemsize = host.dtype, host.itemsize

    def transfer(self, name, order):
        if self.base.size:
            sides = [c_uint64(self.address), c_void_p(self.base.ctypes.data)][::order]
            call(name, *sides, c_size_t(self.base.nbytes))

    def get(self):
        self.transfer("cuMemcpyDtoH_v2", -1)
        return self.host.copy()

    def copy(self, order):
        return array(self.get())

    def view(self, dtype):
        return ndarray(self.address, self.base, self.host.view(dtype))

    def __getitem__(self, index):
        return ndarray(self.address, self.base, self.host[index])

    def __setitem__(self, index, other):
        self.get()
        self.host[index] = other.get()
        self.transfer("cuMemcpyHtoD_v2", 1)

    def __dlpack__(self, stream):
        axes = c_int64 * len(self.shape)
        tensor = ManagedTensor(
            *(self.address, DLPACK_CUDA, 0, len(self.shape), DLPACK_UINT, 8 * self.itemsize, 1),
            shape=axes(*self.shape),
            strides=axes(*(stride // self.itemsize for stride in self.strides)),
            byte_offset=self.host.ctypes.data - self.base.ctypes.data,
        )
        EXPORTED.append(tensor)
        return new_capsule(ctypes.addressof(tensor), b"dltensor", None)


def empty(shape, dtype):
    host = np.empty(shape, dtype)
    return ndarray(make("cuMemAlloc_v2", c_size_t(max(host.nbytes, 1))), host, host)


def array(values, dtype=None):
    values = np.asarray(values, dtype)
    made = empty(values.shape, values.dtype)
    made.host[...] = values
    made.transfer("cuMemcpyHtoD_v2", 1)
    return made


def full(shape, value, dtype):
    return array(np.full(shape, value, dtype))
