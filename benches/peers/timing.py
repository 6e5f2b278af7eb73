"""How contenders are timed."""

import ctypes
import platform
import statistics
import time
from collections.abc import Callable, Mapping

Work = Callable[[], object]


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks, so that peers which allocate their output get warm buffers."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)


def wall_clock(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def alternate(
    contenders: Mapping[str, Work], clock: Callable[[Work], float], rounds: int
) -> dict[str, float]:
    """Each one's median time. They take turns, so that a change in the machine's speed hits all."""
    turns = [{name: clock(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}
