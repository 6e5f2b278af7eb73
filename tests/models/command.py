"""Runs mxcast, and reads what it reports."""

import json
import re
import subprocess

FOLDER_SCHEMES = [
    "mxfp4",
    "mxfp6_e2m3",
    "mxfp8_e4m3",
    "nvfp4",
    "fp8_tensor",
    "fp8_row",
    "fp8_128x128",
]


class NothingToQuantize(Exception):
    """mxcast keeps every tensor of the model, and so writes nothing."""


class Mxcast:
    def __init__(self, binary):
        self.binary = binary

    def run(self, *arguments):
        """The JSON report, with what went to stderr under "messages"."""
        command = [self.binary, *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            kind = NothingToQuantize if "nothing to quantize" in done.stderr else RuntimeError
            raise kind(done.stderr.strip())
        return json.loads(done.stdout) | {"messages": done.stderr}

    def quantize(self, source, output, *options):
        """A choice that an engine would misread is refused, and then made with it left out."""
        command = ["quantize", source, output, "--force", *options]
        try:
            return self.run(*command)
        except RuntimeError as error:
            if not (way_on := re.search(r"pass (--for \S+)$", str(error))):
                raise
            return self.run(*command, *way_on[1].split()) | {"refused": str(error)}

    def dequantize(self, quantized):
        output = quantized.with_name(f"{quantized.name}-decoded")
        self.run("dequantize", quantized, output, "--force")
        return output


def refusal(report, engine):
    """Why mxcast says that an engine will not run its output, or None."""
    (verdict,) = (entry for entry in report["engines"] if entry["name"] == engine)
    if verdict["loads"]:
        return None
    warnings = [line for line in report["messages"].splitlines() if line.startswith("warning:")]
    is_told = any(engine in line and verdict["reason"] in line for line in warnings)
    if not is_told and "refused" not in report:
        raise RuntimeError(f"the report says that {engine} will fail, but no warning does")
    return verdict["reason"]
