"""What the benchmarks record, as JSON. It needs only the standard library."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

OURS, COPY = "mxcast", "copy"


@dataclass
class Result:
    """One conversion at one size. Times are medians in seconds a call, by contender."""

    operation: str
    format: str
    rows: int
    cols: int
    # Read plus written, by the conversion and by a copy of its values.
    bytes: int
    copy_bytes: int
    # Calls back to back, and on a GPU the same calls replayed from a CUDA graph.
    seconds: dict[str, float] = field(default_factory=dict)
    graph_seconds: dict[str, float] = field(default_factory=dict)
    # How many of the bytes of mxcast's output that were checked each peer has otherwise.
    checked_bytes: int = 0
    differing_bytes: dict[str, int] = field(default_factory=dict)
    # With any of these, the times are not to be quoted.
    problems: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.operation} {self.format}"

    @property
    def size(self) -> str:
        return f"{self.rows}x{self.cols}"

    @property
    def copy_rate(self) -> float:
        """Bytes a second on the GPU, by whichever way of timing favours the copy."""
        return self.copy_bytes / min(self.seconds[COPY], self.graph_seconds[COPY])

    def share_of_copy(self, contender: str) -> float:
        return self.bytes / self.graph_seconds[contender] / self.copy_rate


def peers(times: dict[str, float]) -> list[str]:
    """The contenders other than mxcast and the copy, fastest first."""
    return sorted(times.keys() - {OURS, COPY}, key=lambda name: (times[name], name))


@dataclass
class Report:
    """One run of gpu.py or cpu.py."""

    benchmark: str
    machine: str
    dtype: str
    versions: dict[str, str]
    results: list[Result] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        return cls(**{**fields, "results": [Result(**each) for each in fields["results"]]})

    def save(self, path: Path | None) -> None:
        """Replaces the file in one step, so that a run that is killed leaves it whole."""
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(path.name + ".part")
            draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
            draft.replace(path)

    @property
    def software(self) -> str:
        return ", ".join(" ".join(each) for each in self.versions.items())

    @property
    def problems(self) -> list[str]:
        return [f"{r.name} {r.size}: {problem}" for r in self.results for problem in r.problems]


def summary(error: BaseException) -> str:
    """An exception as one short line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
