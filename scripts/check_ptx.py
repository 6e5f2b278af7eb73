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


@dataclass(frozen=True)
class Kernel:
    module: str
    target: str
    name: str
    registers: int
    local_bytes: int
    opcodes: list[str]

    @property
    def per_element(self) -> float:
        """Counts every instruction once, rare paths included, over a thread's elements."""
        return len(self.opcodes) / (8 if self.module == "general" else 32)

    @property
    def budget(self) -> float | None:
        if self.target != "sm_90" or not self.module.endswith("_bf16"):
            return None
        return 12

    def faults(self) -> list[str]:
        found = []
        if self.local_bytes or any(op.startswith(("LDL", "STL")) for op in self.opcodes):
            found.append("spills or uses local memory")
        if self.registers > MAX_REGISTERS:
            found.append(f"uses more than {MAX_REGISTERS} registers")
        if self.budget is not None and self.per_element > self.budget:
            found.append(f"takes more than {self.budget} instructions an element")
        if self.module != "general" and not any(".128" in op for op in self.opcodes):
            found.append("has no 128-bit access")
        return found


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


def opcodes(sass: str) -> list[str]:
    """The instructions of one function, without the padding and self-loop that end it."""
    found = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", sass)
    while found[-1] == "NOP":
        found.pop()
    return found[:-1]


def assemble(ptx: Path, scratch: Path) -> list[Kernel]:
    module, target, _ = ptx.name.split(".")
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
        Kernel(module, target, name, int(registers), int(stack) + int(spill), opcodes(sass[name]))
        for name, stack, spill, registers in sorted(properties)
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        modules = sorted(PTX_FOLDER.glob("*.ptx"))
        kernels = [kernel for ptx in modules for kernel in assemble(ptx, Path(scratch))]
    if not kernels:
        sys.exit(f"no PTX in {PTX_FOLDER}")
    print(f"{'module':24}{'target':8}{'kernel':18}{'registers':>10}{'SASS/element':>14}")
    for kernel in kernels:
        names = f"{kernel.module:24}{kernel.target:8}{kernel.name:18}"
        costs = f"{kernel.registers:10}{kernel.per_element:14.2f}"
        print(names + costs, *kernel.faults(), sep="  ")
    failed = sum(bool(kernel.faults()) for kernel in kernels)
    print(f"{len(kernels) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
