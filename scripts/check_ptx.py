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
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sass

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "modules"
# Their modules are sm_100a's under another header.
REPEATS = ("sm_100f", "sm_110f", "sm_120a", "sm_120f")
BATCH = 40
# More modules than this would take gigabytes, so each is deleted once it is assembled.
MOST_KEPT = 5000


@dataclass(frozen=True)
class Budget:
    template: str
    options: int
    elements: int | None
    accesses: dict[str, int]
    loop_weights: int | None
    bytes_in_flight: int | None
    instructions: float | None
    registers: int
    spill_bytes: int
    stack_bytes: int
    opcodes: list[str]

    def per_element(self, kernel: sass.Kernel) -> float | None:
        if self.loop_weights:
            return len(sass.inner_loop(kernel.code)) / self.loop_weights
        return sass.main_path(kernel.code, self.accesses) / self.elements if self.elements else None

    def faults(self, kernel: sass.Kernel, per_element: float | None) -> list[str]:
        uses_local, stack_bytes = kernel.has("^(LDL|STL)"), self.stack_bytes + self.spill_bytes
        checks = {
            f"spills {kernel.spill_bytes} bytes": kernel.spill_bytes > self.spill_bytes,
            f"uses more than {stack_bytes} bytes of local memory": (
                kernel.stack_bytes > stack_bytes or (uses_local and not stack_bytes)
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


class Modules:
    """Each module's budget under its name, and the program that writes out any of them."""

    def __init__(self) -> None:
        shutil.rmtree(FOLDER, ignore_errors=True)
        command = ["cargo", "test", "--quiet", "--test=write_modules", "--", str(FOLDER)]
        pipe = subprocess.PIPE
        writer = subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True, bufsize=1)
        assert writer.stdin and writer.stdout
        self.names, self.answers, self.lock = writer.stdin, writer.stdout, threading.Lock()
        self.budgets = {name: Budget(**each) for name, each in json.loads(self.answer()).items()}

    def answer(self) -> str:
        return self.answers.readline().rstrip() or sys.exit("the modules could not be written")

    def write(self, name: str) -> Path:
        with self.lock:
            print(name, file=self.names)
            return Path(self.answer())


def heaviest(budgets: dict[str, Budget]) -> list[str]:
    """For each target and template, the module with the most options."""
    in_order = sorted(budgets, key=lambda name: (budgets[name].options, len(name), name))
    return list({(name.split("/")[0], budgets[name].template): name for name in in_order}.values())


def sample(budgets: dict[str, Budget]) -> list[str]:
    """The heaviest modules, those with a budget of instructions, and a few of the others.

    Between them they have each kernel on each target, from each type, and with each word that its
    keys hold. On Blackwell they have each format too, since its conversions are the hardware's.
    """
    certain = heaviest(budgets)
    certain += [name for name, budget in budgets.items() if budget.instructions]
    chosen, seen = set(certain), set[tuple[str, ...]]()
    # In a mixed order a module tends to have several new traits, so that fewer are needed.
    for name in certain + random.Random(0).sample(list(budgets), len(budgets)):
        target, kernel, values, *words = re.split("[/-]", name)
        traits: set[tuple[str, ...]] = {(kernel, target)}
        traits |= {(kernel, word) for word in [values, *words]}
        if target not in REPEATS:
            traits |= {(kernel, target, "f32" if values == "f32" else "16 bits")}
        if target == "sm_100a":
            traits |= {(kernel, target, format) for format in words[:1]}
        if not traits <= seen:
            chosen.add(name)
            seen |= traits
    return sorted(chosen)


def assemble_all(modules: Modules, names: list[str]) -> Iterator[sass.Kernel]:
    def assemble(batch: list[str]) -> list[sass.Kernel]:
        paths = [modules.write(name) for name in batch]
        kernels = sass.assemble_each(paths)
        for path in paths if len(names) > MOST_KEPT else []:
            path.unlink()
        return kernels

    batches = []
    for _, group in itertools.groupby(names, lambda name: name.split("/")[0]):
        of_target = list(group)
        batches += [of_target[first : first + BATCH] for first in range(0, len(of_target), BATCH)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernels in pool.map(assemble, batches):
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
    add = partial(parser.add_argument, action="store_true")
    add("--heaviest", help="only each template's module with the most options")
    add("--no-budgets", help="only check that ptxas takes the modules")
    add("--quiet", help="print only the modules that fail")
    args, modules = parser.parse_args(), Modules()
    budgets = modules.budgets
    names = heaviest(budgets) if args.heaviest else list(budgets) if args.only else sample(budgets)
    names = sorted(name for name in names if not args.only or args.only.search(name))
    if not names:
        sys.exit("that matches no module's name")

    print(f"{'module':84}registers     SASS /element   budget")
    failed = 0
    for name, kernel in zip(names, assemble_all(modules, names), strict=True):
        budget = budgets[name]
        per_element = budget.per_element(kernel)
        costs = cell(per_element) + cell(budget.instructions)
        faults = [] if args.no_budgets else budget.faults(kernel, per_element)
        if faults or not args.quiet:
            print(f"{name:84}{kernel.registers:9}{len(kernel.code):9}{costs}", *faults, sep="  ")
        failed += bool(faults)
    print(f"{len(names) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
