"""Figures for the manual, whose page may be light or dark."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The page shows through, so each colour is one that stands out on white and on near-black.
INK, GREY, BLUE, ORANGE = "#747d88", "#9aa3ad", "#2b7de9", "#d9730d"
STYLE = {
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], INK),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "font.size": 9,
    # Text stays text, and the same figure gives the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "mxcast",
}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """A matplotlib figure of so many inches, which is then saved."""
    import matplotlib.figure

    with matplotlib.rc_context(STYLE):
        drawn = matplotlib.figure.Figure((width, height), layout="constrained")
        yield drawn
        drawn.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
