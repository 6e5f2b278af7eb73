"""Converting checkpoints, by running the command."""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

USAGE_STATUS = 2


def convert(
    source: str | os.PathLike[str], output: str | os.PathLike[str], scheme: str | None, **flags: Any
) -> dict[str, Any]:
    """Runs `mxcast quantize`, or with no scheme `mxcast dequantize`, and returns its JSON report.

    Args:
        source: A file, a model's folder, or a Hugging Face id.
        flags: The command's, with underscores: `force=True`, `scale_rule="amax"`. A list repeats a
            flag, and `scheme_for` takes a dict from globs to schemes.

    Raises:
        ValueError: For a mistake in the arguments.
        RuntimeError: If the conversion fails, in which case it leaves no output.
    """
    command = ["dequantize"] if scheme is None else ["quantize", f"--scheme={scheme}"]
    for name, value in flags.items():
        command.extend(words_of("--" + name.replace("_", "-"), value))
    command.extend(["--json", "--", os.fspath(source), os.fspath(output)])
    # In a process of its own, the command can tidy up on a signal as it does in a shell.
    done = subprocess.run(
        [sys.executable, "-m", "mxcast", *command], capture_output=True, encoding="utf-8"
    )
    remarks, _, error = ("\n" + done.stderr).partition("\nerror: ")
    for line in filter(None, remarks.splitlines()):
        warnings.warn(line.removeprefix("warning: "), stacklevel=2)
    if done.returncode:
        cause = error.split("\n\n")[0].strip() or f"the command's status was {done.returncode}"
        raise (ValueError if done.returncode == USAGE_STATUS else RuntimeError)(cause)
    report: dict[str, Any] = json.loads(done.stdout)
    return report


def words_of(flag: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{flag}={key}={each}" for key, each in value.items())
    elif isinstance(value, list | tuple):
        yield from (f"{flag}={each}" for each in value)
    elif value is True:
        yield flag
    elif value is not None and value is not False:
        yield f"{flag}={value}"
