"""Converting checkpoints, as the command does."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import _native

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Flags(TypedDict, total=False):
    """The flags of `mxcast quantize` and `mxcast dequantize`. `engines` is `--for`."""

    scheme_for: Mapping[str, str] | Sequence[str] | None
    scale_rule: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    calibration: str | os.PathLike[str] | None
    bits: float | None
    activations: str | None
    engines: str | Sequence[str] | None
    requantize: bool
    allow_non_finite: bool
    dtype: str | None
    force: bool
    dry_run: bool
    device: str | None
    threads: int | None


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    scheme: str | None,
    *,
    progress: Callable[[str, int, int], object] | None = None,
    **flags: Unpack[Flags],
) -> dict[str, Any]:
    """Does `mxcast quantize`, or with no scheme `mxcast dequantize`, and returns its JSON report.

    Ctrl-C stops it. A conversion that stops or fails leaves no output.

    Args:
        source: A file, a model's folder, or a Hugging Face id.
        progress: Called now and then with what is being done, and its bytes so far and in all. By
            default, a terminal gets the command's bar.
        flags: The command's, with underscores: `force=True`, `scale_rule="amax"`. A list repeats a
            flag, `scheme_for` takes a dict from globs to schemes, and `engines` is `--for`.

    Raises:
        ValueError: For a mistake in the arguments.
        RuntimeError: If the conversion fails.
    """
    words = (
        ["mxcast", "dequantize"] if scheme is None else ["mxcast", "quantize", f"--scheme={scheme}"]
    )
    for name, value in flags.items():
        if name not in Flags.__optional_keys__:
            raise TypeError(f"convert() got an unexpected keyword argument {name!r}")
        words.extend(
            words_of("--for" if name == "engines" else f"--{name.replace('_', '-')}", value)
        )
    words.extend(["--json", "--", os.fspath(source), os.fspath(output)])
    report: dict[str, Any] = json.loads(_native.convert(words, progress))
    return report


def words_of(flag: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{flag}={key}={each}" for key, each in value.items())
    elif isinstance(value, list | tuple):
        yield from (f"{flag}={each}" for each in value)
    elif value is True:
        yield flag
    elif value is not None and value is not False:
        yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
