"""Assembles PTX with NVIDIA's `ptxas`, and counts the instructions of the result."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_guarded: bool
    target: int | None


@dataclass(frozen=True)
class Kernel:
    registers: int
    stack_bytes: int
    spill_bytes: int
    code: list[Instruction]

    def has(self, pattern: str) -> bool:
        return any(re.search(pattern, instruction.opcode) for instruction in self.code)


def run(tool: str, *arguments: str | Path) -> str:
    """Runs one of NVIDIA's tools: from its variable, such as PTXAS, its PyPI package, or PATH."""
    packaged = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    path = os.environ.get(tool.upper()) or shutil.which(tool, path=packaged) or shutil.which(tool)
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
        is_guarded |= opcode.startswith("BRA.DIV")
        code.append(Instruction(opcode, is_guarded, labels[label[0]] if label else None))
    return code


def main_path(code: list[Instruction]) -> int:
    """The length of the shortest path to an exit."""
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


def assemble(module: Path) -> tuple[dict[str, Kernel], float]:
    """A module's kernels by name, and the seconds that `ptxas` took."""
    target = re.findall(r"\.target (\w+)", module.read_text())[0]
    with tempfile.TemporaryDirectory() as scratch:
        cubin, start = Path(scratch, "module.cubin"), time.perf_counter()
        report = run("ptxas", "--verbose", f"--gpu-name={target}", module, "-o", cubin)
        seconds = time.perf_counter() - start
        sections = re.split(r"\n\.text\.(\w+):\n", run("nvdisasm", "--print-code", cubin))
    sass = dict(zip(sections[1::2], sections[2::2], strict=True))
    pattern = r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg"
    kernels = {
        name: Kernel(int(used), int(stack), int(spill), instructions(sass[name]))
        for name, stack, spill, used in re.findall(pattern, report, re.DOTALL)
    }
    return kernels, seconds
