"""The order in which contenders are timed."""

import statistics
import time
from collections.abc import Callable, Mapping

Work = Callable[[], object]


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
