"""Compile rustc's LLVM IR to PTX with NVIDIA's libnvvm, which is the back end of rust-cuda.

It needs the `nvidia-nvvm` package of scripts/requirements.txt. libnvvm reads current IR only for
compute_100 and later.
"""

import argparse
import ctypes
import re
import sys
import sysconfig
from pathlib import Path

LIBRARY = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "lib", "libnvvm.so.4")
DATA_LAYOUT = (
    "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128"
    "-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
)
# What `CudaBuilder::fma_contraction(false)` passes. libdevice is not linked, as with
# `override_libm(false)`.
OPTIONS = ["-fma=0"]


def as_nvvm_ir(ir: str) -> str:
    """With NVVM's data layout and version, and with no target of rustc's choosing."""
    ir = re.sub(r'target datalayout = ".*"', f'target datalayout = "{DATA_LAYOUT}"', ir)
    ir = re.sub(r' "target-(cpu|features)"="[^"]*"', "", ir)
    return ir + "\n!nvvmir.version = !{!1000000}\n!1000000 = !{i32 2, i32 0}\n"


def compile_ir(ir: bytes, architecture: str) -> bytes:
    nvvm, program = ctypes.CDLL(str(LIBRARY)), ctypes.c_void_p()

    def output(name: str) -> bytes:
        size = ctypes.c_size_t()
        nvvm[f"nvvmGet{name}Size"](program, ctypes.byref(size))
        nvvm[f"nvvmGet{name}"](program, text := ctypes.create_string_buffer(size.value))
        return text.value

    words = [word.encode() for word in [f"-arch={architecture}", *OPTIONS]]
    if (
        nvvm.nvvmCreateProgram(ctypes.byref(program))
        or nvvm.nvvmAddModuleToProgram(program, ir, ctypes.c_size_t(len(ir)), b"kernels")
        or nvvm.nvvmCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*words))
    ):
        sys.exit(f"libnvvm failed:\n{output('ProgramLog').decode()}")
    return output("CompiledResult")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", help="such as compute_100a")
    parser.add_argument("ir", type=Path, help="from --emit=llvm-ir; the PTX goes beside it")
    args = parser.parse_args()
    ptx = compile_ir(as_nvvm_ir(args.ir.read_text()).encode(), args.architecture)
    args.ir.with_suffix(".ptx").write_bytes(ptx)


if __name__ == "__main__":
    main()
