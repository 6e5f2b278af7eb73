"""Assembles PTX with NVIDIA's `ptxas`, and counts the instructions of the result."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_guarded: bool
    target: int | None
    registers: tuple[int, ...]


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
            # Turing alone writes out the default scope of an access.
            found.append((parts[1] or "", parts[2].removesuffix(".SYS"), parts[3]))
    while found[-1][1] == "NOP":
        found.pop()
    code = []
    for guard, opcode, operands in found[:-1]:
        # On Ampere a call of a local label is a jump that leaves a loop.
        label = re.search(r"\.L_\w+", operands) if opcode.startswith(("BRA", "CALL")) else None
        is_guarded = bool(guard) or re.match(r"\s*!?U?P\d", operands) is not None
        is_guarded |= opcode.startswith("BRA.DIV")
        registers = tuple(map(int, re.findall(r"\bR(\d+)", operands)))
        code.append(Instruction(opcode, is_guarded, labels[label[0]] if label else None, registers))
    return code


def main_path(code: list[Instruction], work: dict[str, int] | None = None) -> int:
    """The length of the shortest path to an exit that does the work.

    That is, for each pattern in `work`, at least so many instructions whose opcodes match it. It is
    how a path is made to take each turn of a loop.
    """
    work = work or {}
    counts = [[bool(re.fullmatch(pattern, each.opcode)) for pattern in work] for each in code]
    start = (0, tuple(work.values()))
    queue, seen = deque([(start, 1)]), {start}
    while queue:
        (at, left), length = queue.popleft()
        instruction = code[at]
        if any(counts[at]):
            left = tuple(max(count - done, 0) for count, done in zip(left, counts[at], strict=True))
        if instruction.opcode == "EXIT" and not any(left):
            return length
        following = [] if instruction.target is None else [instruction.target]
        if instruction.is_guarded or not instruction.opcode.startswith(("BRA", "EXIT", "RET")):
            following.append(at + 1)
        for state in {(position, left) for position in following if position < len(code)} - seen:
            seen.add(state)
            queue.append((state, length + 1))
    sys.exit(f"a kernel has no path to an exit with {work}")


def inner_loop(code: list[Instruction]) -> list[Instruction]:
    """The one loop that multiplies."""
    loops = (code[last.target : at + 1] for at, last in enumerate(code) if last.target is not None)
    (found,) = (
        loop for loop in loops if any(re.match("IDP|[IH]MMA", each.opcode) for each in loop)
    )
    return found


def bytes_in_flight(loop: list[Instruction]) -> int:
    """The most bytes that a thread has asked for and not yet used. Only guarded loads of vectors
    count, which in a product are those of the codes."""
    waiting: list[range] = []
    most = 0
    for instruction in loop * 2:
        waiting = [load for load in waiting if set(load).isdisjoint(instruction.registers)]
        if instruction.is_guarded and (bits := re.match(r"LDG\.E\.(64|128)", instruction.opcode)):
            first = instruction.registers[0]
            waiting.append(range(first, first + int(bits[1]) // 32))
        most = max(most, 4 * sum(map(len, waiting)))
    return most


def joined(modules: list[Path]) -> tuple[str, list[str]]:
    """Modules of one target and one kernel each as one, and their kernels' names, now distinct."""
    header, bodies, names = "", [], []
    for number, module in enumerate(modules):
        header, body = re.split(r"(?m)^(?=\.global|\.visible)", module.read_text(), maxsplit=1)
        (name,) = re.findall(r"\.entry (\w+)", body)
        names.append(f"{name}_{number}")
        # A kernel's tables are named after it.
        bodies.append(re.sub(rf"\b{name}(?=\(|_table)", names[-1], body))
    return header + "".join(bodies), names


def assemble(ptx: str, target: str) -> dict[str, Kernel]:
    """A module's kernels by name. The tools start slowly, so it pays to give them many."""
    with tempfile.TemporaryDirectory() as scratch:
        source, cubin = Path(scratch, "module.ptx"), Path(scratch, "module.cubin")
        source.write_text(ptx)
        report = run("ptxas", "--verbose", f"--gpu-name={target}", source, "-o", cubin)
        listing = run("nvdisasm", "--print-code", "--no-dataflow", cubin)
    sections = re.split(r"\n\.text\.(\w+):\n", listing)
    sass = dict(zip(sections[1::2], sections[2::2], strict=True))
    pattern = r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg"
    return {
        name: Kernel(int(used), int(stack), int(spill), instructions(sass[name]))
        for name, stack, spill, used in re.findall(pattern, report, re.DOTALL)
    }


def assemble_each(modules: list[Path]) -> list[Kernel]:
    ptx, names = joined(modules)
    (target,) = re.findall(r"\.target (\w+)", ptx)
    kernels = assemble(ptx, target)
    return [kernels[name] for name in names]
