"""Assemble every shipped PTX module, print what each kernel costs, and enforce the budgets.

Needs NVIDIA's `ptxas` and `nvdisasm`, but no GPU: `pip install -r scripts/requirements.txt`.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

PTX_FOLDER = Path(__file__).resolve().parent.parent / "host" / "ptx"
MAX_REGISTERS = 64
GENERAL_FAMILIES = ("general", "rows", "columns")


# SASS instructions an element on the main path, for the sm_90 kernels of bf16.
BUDGETS = {
    "quantize": 11,
    "dequantize": 9,
    "encode": 11,
    "quantize_stochastic": 25,
    "quantize_nvfp4": 27,
    "dequantize_nvfp4": 11,
}


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_guarded: bool
    target: int | None


@dataclass(frozen=True)
class Kernel:
    family: str
    value: str
    target: str
    name: str
    registers: int
    local_bytes: int
    code: list[Instruction]

    @property
    def per_element(self) -> float:
        """A dense kernel's main path, or all of a general one, over a thread's elements."""
        if self.family in GENERAL_FAMILIES:
            return len(self.code) / 8
        return (
            main_path(self.code, "STG.E.128" if self.family.startswith("dequantize") else "STG")
            / 32
        )

    def faults(self) -> list[str]:
        found = []
        opcodes = [instruction.opcode for instruction in self.code]
        if self.local_bytes or any(opcode.startswith(("LDL", "STL")) for opcode in opcodes):
            found.append("spills or uses local memory")
        if self.name != "scales" and not any(".128" in opcode for opcode in opcodes):
            found.append("has no 128-bit access")
        if self.target == "sm_90" and self.registers > MAX_REGISTERS:
            found.append(f"uses more than {MAX_REGISTERS} registers")
        if (self.value, self.target) == ("bf16", "sm_90"):
            if self.per_element > BUDGETS[self.family]:
                found.append(f"takes more than {BUDGETS[self.family]} instructions an element")
        return found


def main_path(code: list[Instruction], store: str) -> int:
    """The length of the shortest path that makes every store whose opcode starts with `store`."""
    stores = frozenset(at for at, found in enumerate(code) if found.opcode.startswith(store))
    frontier, seen, length = {(0, stores)}, set(), 0
    while frontier and stores:
        length += 1
        seen |= frontier
        reached = set()
        for at, left in frontier:
            instruction, left = code[at], left - {at}
            if instruction.opcode == "EXIT" and not left:
                return length
            if instruction.target is not None:
                reached.add((instruction.target, left))
            if instruction.is_guarded or instruction.opcode not in ("EXIT", "BRA"):
                reached.add((at + 1, left))
        frontier = reached - seen
    sys.exit("a kernel has no path through all of its stores")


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


def assemble(ptx: Path, scratch: Path) -> list[Kernel]:
    family, value, target, _ = ptx.name.split(".")
    cubin = scratch / "module.cubin"
    report = run("ptxas", "--verbose", f"--gpu-name={target}", ptx, "--output-file", cubin)
    sections = re.split(r"\n\.text\.(\w+):\n", run("nvdisasm", "--print-code", cubin))
    sass = dict(zip(sections[1::2], sections[2::2], strict=True))
    properties = re.findall(
        r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg",
        report,
        re.DOTALL,
    )
    if not properties or len(properties) != ptx.read_text().count(".entry "):
        sys.exit(f"{ptx.name}: ptxas did not report every kernel:\n{report}")
    return [
        Kernel(
            family,
            value,
            target,
            name,
            int(registers),
            int(stack) + int(spill),
            instructions(sass[name]),
        )
        for name, stack, spill, registers in sorted(properties)
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        modules = sorted(PTX_FOLDER.glob("*.ptx"))
        kernels = [kernel for ptx in modules for kernel in assemble(ptx, Path(scratch))]
    if not kernels:
        sys.exit(f"no PTX in {PTX_FOLDER}")
    print(f"{'family':21}{'type':6}{'target':8}{'kernel':20}{'registers':>10}{'SASS/element':>14}")
    for kernel in kernels:
        names = f"{kernel.family:21}{kernel.value:6}{kernel.target:8}{kernel.name:20}"
        costs = f"{kernel.registers:10}{kernel.per_element:14.2f}"
        print(names + costs, *kernel.faults(), sep="  ")
    failed = sum(bool(kernel.faults()) for kernel in kernels)
    print(f"{len(kernels) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
