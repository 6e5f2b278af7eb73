"""Check that the packed and block routines cost a user's kernel about what they cost mxcast's own.

Run `check_ptx.py`, which writes mxcast's modules, and `build-user-kernels.sh target/user-kernels`
first. It needs the same tools as the former.
"""

import re
import sys
from pathlib import Path

import sass
from check_ptx import FOLDER as MODULES

BUILDS = MODULES.with_name("user-kernels")
# How many instructions a user's kernel may take, over mxcast's dense kernel for the same scheme.
MOST_RATIO = 1.15
# A user's target, and mxcast's tier for the same GPU.
TIERS = {"sm_90a": "sm_90", "sm_100a": "sm_100f"}
# A kernel of tests/kernel, and the end of that dense kernel's key.
SCHEMES = {
    "mxfp8_e4m3": "e4m3fn-1x32",
    "mxfp6_e2m3": "e2m3-1x32",
    "mxfp4": "e2m1-1x32",
    "nvfp4": "e2m1-nvfp4_torchao-1x16",
    "nvfp4_compressed_tensors": "e2m1-nvfp4_compressed_tensors-1x16",
    "fp8_tensor": "e4m3fn-scaled",
}
TYPES = ("f32", "bf16")
# The most instructions for each output of the example's fused kernels, whose threads take 16.
FUSED = {"rms_norm_to_fp8": 22.0, "silu_mul_to_nvfp4": 28.0}


def assemble(path: Path, names: list[str]) -> dict[str, sass.Kernel]:
    if not path.exists():
        sys.exit(f"{path} is missing: see {Path(__file__).name}")
    header, *entries = re.split(r"(?m)^(?=\.visible \.entry)", path.read_text())
    wanted = [entry for entry in entries if entry.split("(")[0].split()[-1] in names]
    return sass.assemble(header + "".join(wanted))


def count(kernel: sass.Kernel, elements: int) -> float:
    return sass.main_path(kernel.code, {"STG.*": 1}) / elements


def report(name: str, kernel: sass.Kernel, elements: int, most: float, own: str = "") -> bool:
    passes = count(kernel, elements) <= most and kernel.stack_bytes == 0
    figures = f"{kernel.registers:9}{count(kernel, elements):9.2f}{own:>9}{most:9.2f}"
    print(f"{name:44}{figures}{'' if passes else '  over its budget, or uses local memory'}")
    return passes


def main() -> int:
    print(f"{'kernel':44}registers /element   mxcast   budget")
    results = []
    for target, tier in TIERS.items():
        keys = {
            f"{scheme}_{kind}": MODULES / tier / f"quantize_dense-{kind}-{key}.ptx"
            for scheme, key in SCHEMES.items()
            for kind in TYPES
        }
        users = assemble(BUILDS / f"tests-{target}.ptx", list(keys))
        for name, dense in zip(keys, sass.assemble_each(list(keys.values())), strict=True):
            own = count(dense, 32)
            line = f"{target}/{name}"
            results.append(report(line, users[name], 32, MOST_RATIO * own, f"{own:.2f}"))
        fused = assemble(BUILDS / f"example-{target}.ptx", list(FUSED))
        results += [report(f"{target}/{name}", fused[name], 16, FUSED[name]) for name in FUSED]
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
