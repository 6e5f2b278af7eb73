"""Draws the JSON of gpu.py and cpu.py as one SVG."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from figures import BLUE, GREY, figure
from results import COPY, OURS, Report, Result, peers

INCHES_A_BAR = 0.14
DIRECTIONS = {"Quantize": ("quantize", "encode"), "Dequantize": ("dequantize", "decode")}
LABEL_OF = {"e4m3fn": "e4m3fn cast"}


@dataclass(frozen=True)
class Section:
    """One report's largest size. Rates are by format, then direction, then contender."""

    heading: str
    note: str
    rates: dict[str, dict[str, dict[str, float]]]


def rates_of(result: Result, is_gpu: bool) -> dict[str, float]:
    if is_gpu:
        times, amount = result.graph_seconds, result.bytes / 1e9
    else:
        times, amount = result.seconds, result.rows * result.cols / 1e6
    return {name: amount / times[name] for name in (OURS, *peers(times))}


def section(report: Report) -> Section:
    if report.benchmark not in ("gpu", "cpu") or not report.results:
        raise ValueError("it has no timings of gpu.py on a GPU, or of cpu.py")
    size = max(report.results, key=lambda result: result.rows * result.cols).size
    results = [result for result in report.results if result.size == size]
    if spoilt := [result.name for result in results if result.problems]:
        raise ValueError(f"it records problems with {', '.join(spoilt)} at {size}")

    is_gpu = report.benchmark == "gpu"
    rates: dict[str, dict[str, dict[str, float]]] = {}
    for result in results:
        direction = next(key for key, names in DIRECTIONS.items() if result.operation in names)
        rates.setdefault(result.format, {})[direction] = rates_of(result, is_gpu)
    if is_gpu:
        heading = f"{report.machine}: GB/s, read plus written"
        copies = [result.copy_rate / 1e9 for result in results]
    else:
        heading = f"{report.machine}, one thread: million elements a second"
        copies = [result.rows * result.cols / result.seconds[COPY] / 1e6 for result in results]
    copy = sorted(copies)[len(copies) // 2]
    note = f"{size} {report.dtype}; a plain copy reaches {copy:,.0f}. {report.software}."
    return Section(heading, note, rates)


def slots_of(section: Section) -> list[int]:
    """The bars of each format, and a gap."""
    return [max(map(len, row.values())) + 1 for row in section.rates.values()]


def draw(section: Section, area: Any) -> None:
    area.suptitle(f"{section.heading}\n{section.note}", x=0.01, ha="left", fontsize=9, wrap=True)
    slots = slots_of(section)
    tops = [sum(slots[:index]) for index in range(len(slots))]
    for axes, direction in zip(
        area.subplots(1, 2, sharex=True, sharey=True), DIRECTIONS, strict=True
    ):
        for top, row in zip(tops, section.rates.values(), strict=True):
            for place, (name, rate) in enumerate(row.get(direction, {}).items()):
                bar = axes.barh(top + place, rate, color=BLUE if name == OURS else GREY)
                axes.bar_label(bar, [f"{rate:,.0f} {name}"], padding=3, fontsize=8)
        axes.set_yticks(tops, [LABEL_OF.get(format, format) for format in section.rates])
        axes.set(title=direction, ylim=(sum(slots) - 1, -1))
        axes.margins(x=0.35)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, metavar="JSON", help="drawn in this order")
    parser.add_argument("--out", type=Path, required=True, metavar="SVG")
    args = parser.parse_args()
    sections = []
    for path in args.reports:
        try:
            sections.append(section(Report.load(path)))
        except (KeyError, TypeError):
            sys.exit(f"{path}: it is not what gpu.py or cpu.py writes")
        except (OSError, ValueError) as error:
            sys.exit(f"{path}: {error}")
    heights = [1 + INCHES_A_BAR * sum(slots_of(each)) for each in sections]
    with figure(args.out, 9.5, sum(heights)) as whole:
        areas = whole.subfigures(len(sections), squeeze=False, height_ratios=heights)
        for each, (area,) in zip(sections, areas, strict=True):
            draw(each, area)


if __name__ == "__main__":
    main()
