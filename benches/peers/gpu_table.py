"""A GPU report as a table, with a row for each conversion and a column for each size."""

from results import COPY, OURS, Report, Result, peers

LEGEND = """\
mxcast's microseconds a call, and the fastest peer's time over that (x): replayed from a graph,
and called back to back. Then, at the last size: mxcast's GB/s, its share of the copy's bandwidth
and the peer's, and the most bytes in a million that a peer has otherwise."""
NAME_WIDTH, SIZE_WIDTH = 35, 26


def _pair(times: dict[str, float], contender: str) -> str:
    rivals = peers(times) if contender == OURS else []
    time = f"{times[contender] * 1e6:.1f}" if times else "-"
    ratio = f"{times[rivals[0]] / times[OURS]:.2f}" if rivals else "-"
    return f"{time:>7} {ratio:>5}"


def _line(name: str, cells: list[str], end: str) -> str:
    return "|".join([name.ljust(NAME_WIDTH), *(cell.center(SIZE_WIDTH) for cell in cells), end])


def _cells(row: list[Result | None], contender: str) -> list[str]:
    return [
        _pair(r.graph_seconds, contender) + _pair(r.seconds, contender) if r else "" for r in row
    ]


def _bandwidth(result: Result | None) -> str:
    if not result or not result.graph_seconds:
        return ""
    rate, rivals = result.bytes / result.graph_seconds[OURS] / 1e9, peers(result.graph_seconds)
    peer = f"{result.share_of_copy(rivals[0]):.2f}" if rivals else "-"
    ppm = max(result.differing_bytes.values()) / result.checked_bytes * 1e6
    return f"{rate:6.0f} {result.share_of_copy(OURS):5.2f} {peer:>5} {ppm:5.0f}"


def table(report: Report) -> str:
    by_size = sorted(report.results, key=lambda result: result.rows * result.cols)
    sizes = list(dict.fromkeys(result.size for result in by_size))
    found = {(result.name, result.size): result for result in report.results}
    lines = [
        f"{report.machine}; {report.software}; {report.dtype}",
        LEGEND,
        _line("", sizes, ""),
        _line("", ["  graph     x  calls     x"] * len(sizes), "  GB/s share  peer   ppm"),
    ]
    for name in dict.fromkeys(result.name for result in report.results):
        row = [found.get((name, size)) for size in sizes]
        flag = " PROBLEM" if any(result and result.problems for result in row) else ""
        lines.append(_line(name, _cells(row, OURS), _bandwidth(row[-1]) + flag))
    timed = {result.size: result for result in report.results if result.graph_seconds}
    row = [timed.get(size) for size in sizes]
    rate = f"{row[-1].copy_rate / 1e9:6.0f}" if row[-1] else ""
    return "\n".join([*lines, _line(COPY, _cells(row, COPY), rate)])
