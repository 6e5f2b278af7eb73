"""Write out the modules that the loader hands to the driver, assemble them, and check budgets.

Needs NVIDIA's `ptxas` and `nvdisasm`, but no GPU: `pip install -r scripts/requirements.txt`. The
variable PTXAS names another `ptxas`. The budgets are in tests/write_modules/budget.rs.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import sass

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "modules"
# Their modules are sm_100f's under another header.
REPEATS = ("sm_110f", "sm_120f")
BATCH = 40


@dataclass(frozen=True)
class Budget:
    elements: int | None
    accesses: dict[str, int]
    loop_weights: int | None
    bytes_in_flight: int | None
    instructions: float | None
    registers: int
    stack_bytes: int
    opcodes: list[str]

    def per_element(self, kernel: sass.Kernel) -> float | None:
        if self.loop_weights:
            return len(sass.inner_loop(kernel.code)) / self.loop_weights
        return sass.main_path(kernel.code, self.accesses) / self.elements if self.elements else None

    def faults(self, kernel: sass.Kernel, per_element: float | None) -> list[str]:
        uses_local = kernel.has("^(LDL|STL)")
        checks = {
            "spills": kernel.spill_bytes > 0,
            f"uses more than {self.stack_bytes} bytes of local memory": (
                kernel.stack_bytes > self.stack_bytes or (uses_local and not self.stack_bytes)
            ),
            **{f"has no {pattern}": not kernel.has(pattern) for pattern in self.opcodes},
            f"uses more than {self.registers} registers": kernel.registers > self.registers,
            f"takes more than {self.instructions} instructions an element": (
                self.instructions is not None and (per_element or 0) > self.instructions
            ),
            f"has fewer than {self.bytes_in_flight} bytes in flight": (
                self.bytes_in_flight is not None
                and sass.bytes_in_flight(sass.inner_loop(kernel.code)) < self.bytes_in_flight
            ),
        }
        return [fault for fault, is_found in checks.items() if is_found]


def write_modules() -> dict[str, Budget]:
    shutil.rmtree(FOLDER, ignore_errors=True)
    command = ["cargo", "test", "--quiet", "--test=write_modules", "--", str(FOLDER)]
    if subprocess.run(command, cwd=ROOT, check=False).returncode != 0:
        sys.exit("the modules could not be written")
    budgets = json.loads((FOLDER / "budgets.json").read_text())
    return {name: Budget(**budget) for name, budget in budgets.items()}


def sample(names: list[str]) -> list[str]:
    """All of Hopper's from bf16, which the documented counts are of, and a few of the others.

    Those have each kernel on each tier, from each type, and with each word that its keys hold. On
    Blackwell they have each format too, since its conversions are the hardware's.
    """
    chosen: list[str] = []
    seen: set[tuple[str, ...]] = set()
    # In a mixed order a module tends to have several new traits, so that fewer are needed.
    for name in random.Random(0).sample(names, len(names)):
        tier, kernel, values, *words = re.split("[/-]", name)
        traits: set[tuple[str, ...]] = {(kernel, tier)}
        traits |= {(kernel, word) for word in [values, *words]}
        if tier not in REPEATS:
            traits |= {(kernel, tier, "f32" if values == "f32" else "16 bits")}
        if tier == "sm_100f":
            traits |= {(kernel, tier, format) for format in words[:1]}
        if not traits <= seen or (tier, values) == ("sm_90", "bf16"):
            chosen.append(name)
            seen |= traits
    return sorted(chosen)


def assemble_all(names: list[str]) -> Iterator[sass.Kernel]:
    batches = []
    for _, of_tier in itertools.groupby(names, lambda name: name.split("/")[0]):
        paths = [FOLDER / f"{name}.ptx" for name in of_tier]
        batches += [paths[first : first + BATCH] for first in range(0, len(paths), BATCH)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernels in pool.map(sass.assemble_each, batches):
            yield from kernels


def cell(figure: float | None) -> str:
    return " " * 9 if figure is None else f"{figure:9.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only",
        nargs="?",
        type=re.compile,
        help="a regular expression, such as sm_90/.*-f32, or . for all; without it, a sample",
    )
    only = parser.parse_args().only
    budgets = write_modules()
    names = [name for name in budgets if only.search(name)] if only else sample(list(budgets))
    if not names:
        sys.exit(f"that matches no module in {FOLDER}")

    print(f"{'module':84}registers     SASS /element   budget")
    failed = 0
    for name, kernel in zip(names, assemble_all(names), strict=True):
        budget = budgets[name]
        per_element = budget.per_element(kernel)
        costs = cell(per_element) + cell(budget.instructions)
        faults = budget.faults(kernel, per_element)
        print(f"{name:84}{kernel.registers:9}{len(kernel.code):9}{costs}", *faults, sep="  ")
        failed += bool(faults)
    print(f"{len(names) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
