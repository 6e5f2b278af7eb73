"""Check that the packed and block routines cost a user's kernel about what they cost mxcast's own.

Run `build-user-kernels.sh target/user-kernels` first. It needs the same tools as `check_ptx.py`.
"""

import re
import sys
from pathlib import Path

import sass
from check_ptx import FOLDER, Modules

BUILDS = FOLDER.with_name("user-kernels")
# How many instructions a user's kernel may take, over mxcast's dense kernel for the same scheme.
MOST_RATIO = 1.15
# A user's target, and mxcast's for the same GPU.
TIERS = {"sm_90a": "sm_90", "sm_100a": "sm_100a"}
# A kernel of tests/kernel, and that dense kernel's key, each without its type.
KERNELS = {
    "mxfp8_e4m3": "quantize_dense-{}-e4m3fn-1x32",
    "mxfp6_e2m3": "quantize_dense-{}-e2m3-1x32",
    "mxfp4": "quantize_dense-{}-e2m1-1x32",
    "nvfp4_torchao": "quantize_dense-{}-e2m1-nvfp4_torchao-1x16",
    "nvfp4_compressed_tensors": "quantize_dense-{}-e2m1-nvfp4_compressed_tensors-1x16",
    "fp8_tensor": "quantize_dense-{}-e4m3fn-scaled",
    "from_mxfp8_e4m3": "dequantize_dense-{}-e4m3fn-1x32",
    "from_mxfp6_e2m3": "dequantize_dense-{}-e2m3-1x32",
    "from_mxfp4": "dequantize_dense-{}-e2m1-1x32",
}
TYPES = ("f32", "bf16")
# The most instructions for each output of the example's fused kernels, whose threads take 16.
FUSED = {"rms_norm_to_fp8": 21.0, "silu_mul_to_nvfp4": 25.0}
# They have no launch bounds, and a thread block of 1024 leaves each thread so many registers.
MOST_REGISTERS = 64
# The most instructions an element for some kernels of tests/kernel without `nvptx`, on sm_90.
PORTABLE = dict.fromkeys(("mxfp8_e4m3_f32", "mxfp6_e2m3_f32", "mxfp4_f32"), 18.0)


def assemble(path: Path, names: list[str], target: str) -> dict[str, sass.Kernel]:
    if not path.exists():
        sys.exit(f"{path} is missing: see {Path(__file__).name}")
    header, *entries = re.split(r"(?m)^(?=\.visible \.entry)", path.read_text())
    wanted = [entry for entry in entries if entry.split("(")[0].split()[-1] in names]
    return sass.assemble(header + "".join(wanted), target)


def count(kernel: sass.Kernel, elements: int) -> float:
    return sass.main_path(kernel.code, {"STG.*": 1}) / elements


def report(name: str, kernel: sass.Kernel, elements: int, most: float, own: str = "") -> bool:
    passes = count(kernel, elements) <= most and kernel.stack_bytes == 0
    figures = f"{kernel.registers:9}{count(kernel, elements):9.2f}{own:>9}{most:9.2f}"
    print(f"{name:44}{figures}{'' if passes else '  over its budget, or uses local memory'}")
    return passes


def main() -> int:
    print(f"{'kernel':44}registers /element   mxcast   budget")
    modules, results = Modules(), []
    for target, tier in TIERS.items():
        keys = {
            f"{name}_{kind}": modules.write(f"{tier}/{key.format(kind)}")
            for name, key in KERNELS.items()
            for kind in TYPES
        }
        users = assemble(BUILDS / f"tests-{target}.ptx", list(keys), target)
        for name, dense in zip(keys, sass.assemble_each(list(keys.values())), strict=True):
            own = count(dense, 32)
            line = f"{target}/{name}"
            results.append(report(line, users[name], 32, MOST_RATIO * own, f"{own:.2f}"))
        fused = assemble(BUILDS / f"example-{target}.ptx", list(FUSED), target)
        results += [report(f"{target}/{name}", fused[name], 16, FUSED[name]) for name in FUSED]
    # The other targets have no budget, but `ptxas` must accept the instructions that they get.
    for target in ("sm_75", "sm_80", "sm_90", "compute_100", "compute_120f"):
        names = [f"{name}_bf16" for name in KERNELS]
        assemble(BUILDS / f"tests-{target}.ptx", names, target.replace("compute", "sm"))
    for path in sorted(BUILDS.glob("example-*.ptx")):
        target = path.stem.removeprefix("example-").replace("compute", "sm")
        for name, kernel in assemble(path, list(FUSED), target).items():
            results.append(kernel.registers <= MOST_REGISTERS)
            if not results[-1]:
                print(f"{path.stem}/{name} takes {kernel.registers} registers")
    portable = assemble(BUILDS / "tests-portable.ptx", list(PORTABLE), "sm_90")
    for name, most in PORTABLE.items():
        results.append(report(f"portable/{name}", portable[name], 32, most))
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
