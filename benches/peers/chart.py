"""Draws the JSON of gpu.py and cpu.py as one SVG. It needs only the standard library."""

import argparse
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

from results import COPY, OURS, Report, Result, peers

# The page shows through, so each colour is one that stands out on white and on near-black.
INK, OUR_COLOUR, PEER_COLOUR = "#747d88", "#2b7de9", "#9aa3ad"
WIDTH, MARGIN, LABELS = 920, 12, 184
PANEL = (WIDTH - 2 * MARGIN - LABELS) // 2
# The rest of a panel is for the label of its longest bar.
LONGEST_BAR = PANEL - 124
BAR, BAR_PITCH, GROUP_GAP = 10, 13, 8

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


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{style and " "}{style}>{escape(content)}</text>'


def bars(x: float, y: float, rates: dict[str, float], fastest: float) -> list[str]:
    shapes = []
    for index, (name, rate) in enumerate(rates.items()):
        top, length = y + index * BAR_PITCH, max(LONGEST_BAR * rate / fastest, 1)
        colour = OUR_COLOUR if name == OURS else PEER_COLOUR
        style = f'fill="{OUR_COLOUR}" font-weight="600"' if name == OURS else ""
        shapes += [
            f'<rect x="{x:g}" y="{top:g}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>',
            text(x + length + 5, top + BAR - 1, f"{rate:,.0f} {name}", style),
        ]
    return shapes


def draw(section: Section, y: float) -> tuple[list[str], float]:
    """Returns the shapes, and where they end."""
    columns = {name: MARGIN + LABELS + index * PANEL for index, name in enumerate(DIRECTIONS)}
    shapes = [
        text(MARGIN, y + 16, section.heading, 'font-size="16" font-weight="600"'),
        text(MARGIN, y + 34, section.note, 'font-size="12"'),
        *(text(x, y + 58, name, 'font-size="13" font-weight="600"') for name, x in columns.items()),
    ]
    y += 68
    fastest = max(max(each.values()) for row in section.rates.values() for each in row.values())
    for format, row in section.rates.items():
        label = LABEL_OF.get(format, format)
        shapes.append(text(MARGIN, y + BAR, label, 'font-size="12"'))
        for direction, rates in row.items():
            shapes += bars(columns[direction], y, rates, fastest)
        y += BAR_PITCH * max(map(len, row.values())) + GROUP_GAP
    return shapes, y


def svg(sections: list[Section]) -> str:
    shapes, y = [], 0.0
    for each in sections:
        drawn, y = draw(each, y + MARGIN)
        shapes += drawn
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y:.0f}" '
        f'viewBox="0 0 {WIDTH} {y:.0f}" role="img" fill="{INK}" font-size="11" '
        'font-family="Helvetica, Arial, sans-serif">'
    )
    title = "<title>mxcast beside its peers; longer bars are faster</title>"
    return "\n".join([head, title, *shapes, "</svg>\n"])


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
    args.out.write_text(svg(sections), encoding="utf-8")


if __name__ == "__main__":
    main()
