"""Three kinds of text on which models are judged. Calibration and its tuning have seen none."""

import json
from pathlib import Path

HERE = Path(__file__).parent
# About a thousand tokens of each.
TEXTS = {
    "prose": (HERE / "passages.txt").read_text(),
    "licence": " ".join((HERE.parents[1] / "LICENSE-APACHE").read_text().split())[:5000],
    "code": (HERE.parent / "golden/tools/oracle.py").read_text()[:3300],
}


def record(path, engine, points):
    """Puts one engine's points, each a label with its bytes and divergence, in the plot's file."""
    if path is not None:
        known = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(known | {engine: points}, indent=1) + "\n")
