"""Draws the JSON of tests/models/accuracy.py and llama_cpp_check.py as one SVG."""

import argparse
import json
from pathlib import Path

from figures import BLUE, GREY, ORANGE, figure

# Each panel's title, the calibrated points that a line joins, and the peers' points by name.
PANELS = {
    "transformers": (
        "A folder, with its embedding in bf16",
        ["calibrated", "--bits 5", "--bits 6"],
        {"amax": "llmcompressor's rule", "GPTQ": "llmcompressor's GPTQ"},
    ),
    "llama.cpp": (
        "A GGUF file, in llama.cpp",
        ["calibrated", "--bits 4.6", "--bits 5.5"],
        {"IQ4_XS": "IQ4_XS", "Q4_K_M": "Q4_K_M"},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    engines = json.loads(arguments.points.read_text())
    with figure(arguments.out, 7.5, 3.4) as drawn:
        panels = drawn.subplots(1, len(PANELS), sharey=True)
        for axes, (engine, (title, ours, peers)) in zip(panels, PANELS.items(), strict=True):
            points = {label: (size / 1e6, kl) for label, (size, kl) in engines[engine].items()}
            axes.plot(*zip(*(points[label] for label in ours), strict=True), color=BLUE)
            marks = [(label, label.replace("calib", "mxcast, calib"), BLUE) for label in ours]
            marks += [("search", "mxcast, no calibration", GREY)]
            marks += [(label, name, ORANGE) for label, name in peers.items()]
            for label, name, colour in marks:
                axes.plot(*points[label], "o", color=colour)
                offset = (-12, -13) if label in ours[1:] else (6, 2)
                axes.annotate(name, points[label], offset, textcoords="offset points", color=colour)
            least = points["calibrated"][0]
            axes.set(title=title, xlabel="MB", xlim=(least - 4, least + 32))
        panels[0].set(ylabel="KL divergence", ylim=(0, 1.1 * panels[0].get_ylim()[1]))


if __name__ == "__main__":
    main()
