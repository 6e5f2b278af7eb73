"""Assemble every shipped PTX module, print what each kernel costs, and enforce the budgets.

Needs NVIDIA's `ptxas` and `nvdisasm`, but no GPU: `pip install -r scripts/requirements.txt`.
The sector figures come from the simulator, by way of `cargo test`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PTX_FOLDER = ROOT / "host" / "ptx"
DENSE = re.compile(r"(quantize|encode|dequantize)_(?!patches)")
DENSE_ELEMENTS = 32

# SASS instructions an element on the main path, for the dense sm_90 kernels of bf16. The first
# pattern that matches a kernel's name counts.
BUDGETS = {
    "quantize_stochastic_fp4": 18,
    "quantize_stochastic_.*": 25,
    "quantize_e(4m3fn|5m2)": 6,
    "quantize_(fp4|e2m3|e3m2)": 9,
    "quantize_multiplier": 13,
    "quantize_divisor": 17,
    "quantize_.*": 11,
    "encode_.*": 10,
    # Only casts use these.
    "dequantize_(fnuz|int4|e8m0fnu|e5m3fnu)": 13,
    "dequantize_.*": 6,
}


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_guarded: bool
    target: int | None


@dataclass(frozen=True)
class Kernel:
    built_for: str
    target: str
    value: str
    name: str
    registers: int
    stack_bytes: int
    spill_bytes: int
    code: list[Instruction]

    @property
    def per_element(self) -> float | None:
        """The main path of a dense kernel, over a thread's elements."""
        return main_path(self.code) / DENSE_ELEMENTS if DENSE.match(self.name) else None

    @property
    def budget(self) -> float | None:
        if (self.built_for, self.value) != ("sm_90", "bf16") or not DENSE.match(self.name):
            return None
        return next(most for name, most in BUDGETS.items() if re.fullmatch(name, self.name))

    @property
    def most_registers(self) -> int:
        if self.built_for == "sm_90":
            return 80 if self.name.startswith("tiles") and self.value == "f32" else 64
        # What lets its largest thread block launch.
        return 255 if self.name.startswith("tiles_stochastic") else 128

    @property
    def most_stack_bytes(self) -> int:
        """libm reduces a huge angle in local memory."""
        return 1024 if self.value == "math" and "look_up" not in self.name else 0

    @property
    def needs_vectors(self) -> bool:
        if self.value == "math":
            return self.name == "math_look_up_bytes"
        return self.name != "general_scales"

    def faults(self) -> list[str]:
        found = []
        opcodes = [instruction.opcode for instruction in self.code]
        uses_local = any(opcode.startswith(("LDL", "STL")) for opcode in opcodes)
        if self.spill_bytes:
            found.append("spills")
        if self.stack_bytes > self.most_stack_bytes or (uses_local and not self.most_stack_bytes):
            found.append(f"uses more than {self.most_stack_bytes} bytes of local memory")
        if self.needs_vectors and not any(".128" in opcode for opcode in opcodes):
            found.append("has no 128-bit access")
        if self.registers > self.most_registers:
            found.append(f"uses more than {self.most_registers} registers")
        if self.budget and self.per_element and self.per_element > self.budget:
            found.append(f"takes more than {self.budget} instructions an element")
        return found


def main_path(code: list[Instruction]) -> int:
    """The length of the shortest path to an exit. A dense kernel has no early one."""
    frontier, seen, length = {0}, set(), 0
    while frontier:
        length += 1
        seen |= frontier
        reached = set()
        for at in frontier:
            instruction = code[at]
            if instruction.opcode == "EXIT":
                return length
            if instruction.target is not None:
                reached.add(instruction.target)
            if instruction.is_guarded or instruction.opcode != "BRA":
                reached.add(at + 1)
        frontier = reached - seen
    sys.exit("a kernel has no path to an exit")


def run(tool: str, *arguments: str | Path) -> str:
    """Runs one of NVIDIA's tools, from its PyPI package or else from PATH."""
    packaged = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    path = shutil.which(tool, path=packaged) or shutil.which(tool)
    if path is None:
        sys.exit(f"{tool} is missing: pip install -r scripts/requirements.txt")
    done = subprocess.run([path, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{tool} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def instructions(sass: str) -> list[Instruction]:
    """One function's instructions, without the padding and self-loop that end it."""
    labels: dict[str, int] = {}
    found: list[tuple[str, str, str]] = []
    for line in sass.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(found)
        elif parts := re.search(r"/\*[0-9a-f]{4,}\*/\s+(@!?U?P\w+\s+)?([A-Z][\w.]*)(.*);", line):
            found.append((parts[1] or "", parts[2], parts[3]))
    while found[-1][1] == "NOP":
        found.pop()
    code = []
    for guard, opcode, operands in found[:-1]:
        label = re.search(r"\.L_\w+", operands) if opcode.startswith("BRA") else None
        is_guarded = bool(guard) or re.match(r"\s*!?U?P\d", operands) is not None
        code.append(Instruction(opcode, is_guarded, labels[label[0]] if label else None))
    return code


def assemble(modules: list[Path], target: str) -> list[Kernel]:
    """Some kernels of one folder. Joining them saves starting the tools for each."""
    folder = modules[0].parent
    # What follows the common header: a kernel's tables, if it has any, and then the kernel.
    parts = [re.split(r"(?m)^(?=\.global|\.visible)", m.read_text(), maxsplit=1) for m in modules]
    header = parts[0][0]
    if target != folder.parent.name:
        header = re.sub(r"\.version .*\n\.target .*", f".version 8.8\n.target {target}", header)
    with tempfile.TemporaryDirectory() as scratch:
        ptx, cubin = Path(scratch, "all.ptx"), Path(scratch, "all.cubin")
        ptx.write_text(header + "".join(kernel for _, kernel in parts))
        report = run("ptxas", "--verbose", f"--gpu-name={target}", ptx, "--output-file", cubin)
        sections = re.split(r"\n\.text\.(\w+):\n", run("nvdisasm", "--print-code", cubin))
    sass = dict(zip(sections[1::2], sections[2::2], strict=True))
    properties = re.findall(
        r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg",
        report,
        re.DOTALL,
    )
    if len(properties) != len(modules):
        sys.exit(f"{folder}: ptxas did not report every kernel:\n{report}")
    return [
        Kernel(
            folder.parent.name,
            target,
            folder.name,
            name,
            int(used),
            int(stack),
            int(spill),
            instructions(sass[name]),
        )
        for name, stack, spill, used in sorted(properties)
    ]


def builds(folder: Path) -> list[tuple[list[Path], str]]:
    """A folder's modules for its own target, and those that a later one takes from it."""
    modules, target = sorted(folder.glob("*.ptx")), folder.parent.name
    if not modules:
        sys.exit(f"{folder} holds no module")
    if target == "sm_100f":
        return [(modules, target), (modules, "sm_120f")]
    if target == "sm_75":
        newer = PTX_FOLDER / "sm_90" / folder.name
        return [(modules, target), ([m for m in modules if not (newer / m.name).exists()], "sm_90")]
    return [(modules, target)]


def sectors() -> dict[str, float]:
    """The share of each kernel's sectors that it uses. The test fails if that is too small."""
    command = ["cargo", "test", "--quiet", "--test=kernel_use", "--", "--nocapture", "sectors"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    found = re.findall(r"(\S+)\.ptx uses ([\d.]+) of its sectors", done.stdout)
    if done.returncode != 0 or not found:
        sys.exit(f"the sector test failed:\n{done.stdout}")
    return {name: float(share) for name, share in found}


def cell(figure: float | None, width: int) -> str:
    return " " * width if figure is None else f"{figure:{width}.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="*/*", help="a glob such as sm_90/bf16")
    folders = sorted(PTX_FOLDER.glob(parser.parse_args().only))
    if not folders:
        sys.exit(f"that is no folder in {PTX_FOLDER}")
    work = [build for folder in folders for build in builds(folder)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        kernels = [k for found in pool.map(assemble, *zip(*work, strict=True)) for k in found]
    shares = sectors()
    headings = f"{'registers':>10}{'SASS/element':>14}{'budget':>8}{'sector use':>12}"
    print(f"{'kernel':48}{'target':8}{headings}")
    for kernel in kernels:
        name = f"{kernel.built_for}/{kernel.value}/{kernel.name}"
        costs = cell(kernel.per_element, 14) + cell(kernel.budget, 8) + cell(shares.get(name), 12)
        print(f"{name:48}{kernel.target:8}{kernel.registers:10}{costs}", *kernel.faults(), sep="  ")
    failed = sum(bool(kernel.faults()) for kernel in kernels)
    print(f"{len(kernels) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
