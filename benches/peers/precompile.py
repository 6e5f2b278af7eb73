"""Runs `torch.compile` on many cases at once.

Worker processes fill Inductor's cache on disk, and this process loads each case from there.
Inductor keeps the least time of many when it tunes a kernel, so the workers can share the GPU.
"""

import functools
import multiprocessing
import sys
import time
from collections.abc import Callable

import torch
import torch._dynamo.config
import torch._inductor.config
from cases import Case
from results import summary
from schemes import DEQUANTIZE_OPTIONS, QUANTIZE_OPTIONS, Tensors

Compiled = Callable[..., Tensors]


def _compile(case: Case, device: str, tune: bool) -> Compiled:
    # The cache's keys must be the same in every process. They hold the thread count, and a pickle
    # that names the first module with a `torch` attribute, which in a worker is `__mp_main__`.
    sys.modules.pop("__mp_main__", None)
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1
    # To Dynamo, every case is one of two functions.
    torch._dynamo.config.recompile_limit = 10_000
    torch._dynamo.config.accumulated_recompile_limit = 10_000
    options = DEQUANTIZE_OPTIONS if case.widens else QUANTIZE_OPTIONS
    function: Compiled = torch.compile(
        case.plain(),
        fullgraph=True,
        dynamic=False,
        options={**options, "coordinate_descent_tuning": tune},
    )
    if case.widens:
        function(*case.empty_parts(device))
    else:
        function(case.empty_values(device), *case.given(device))
    return function


def _fill_cache(device: str, tune: bool, case: Case) -> tuple[Case, str | None]:
    try:
        _compile(case, device, tune)
        torch.cuda.empty_cache()
    except Exception as error:
        return case, summary(error)
    return case, None


def compile_all(
    cases: list[Case], device: str, *, tune: bool, workers: int, limit: float
) -> dict[Case, Compiled | str]:
    """Each case's compiled function, or why it has none. It gives up after `limit` seconds."""
    deadline = time.monotonic() + limit
    compiled: dict[Case, Compiled | str] = dict.fromkeys(cases, f"not done in {limit:g} s")
    if not cases:
        return compiled
    # A forked process cannot use CUDA.
    with multiprocessing.get_context("spawn").Pool(min(workers, len(cases))) as pool:
        finished = pool.imap_unordered(functools.partial(_fill_cache, device, tune), cases)
        for _ in cases:
            try:
                case, failure = finished.next(max(deadline - time.monotonic(), 0))
            except multiprocessing.TimeoutError:
                break
            try:
                compiled[case] = failure or _compile(case, device, tune)
            except Exception as error:
                compiled[case] = summary(error)
            if time.monotonic() > deadline:
                break
    return compiled


def cache_misses() -> int:
    """How many functions this process had to compile itself."""
    return int(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
