"""What gpu.py needs of a GPU, and a stand-in for machines that have none."""

from pathlib import Path

import torch
from bridge import Engine
from timing import Work, wall_clock


class Host:
    """Runs the GPU benchmark's logic on the CPU. Its times mean nothing."""

    type = "cpu"

    def __init__(self, library: Path | None) -> None:
        self.name, self.engine = "a dry run on the CPU", Engine("cpu", library)

    def synchronize(self) -> None:
        pass

    def tidy(self) -> None:
        pass

    def capture(self, work: Work) -> Work:
        return work

    def time_calls(self, work: Work) -> float:
        return wall_clock(work)

    def time_replay(self, work: Work) -> float:
        return wall_clock(work)


class Cuda:
    """The first GPU. PyTorch and mxcast share one stream, not the default, which cannot capture."""

    type = "cuda"

    def __init__(self, library: Path | None) -> None:
        self._stream = torch.cuda.Stream()
        torch.cuda.set_stream(self._stream)
        self.name: str = torch.cuda.get_device_name()
        self.engine = Engine("cuda:0", library, self._stream.cuda_stream)
        self._sweep = torch.ones(1 << 26, device="cuda")
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self._failed_graphs: list[torch.cuda.CUDAGraph] = []

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def tidy(self) -> None:
        """Frees the memory of dropped graphs, which PyTorch cannot do during a later capture."""
        if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] // 3:
            torch.cuda.empty_cache()

    def capture(self, work: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        self.synchronize()
        # After a failed capture, PyTorch's allocator may still refer to the graph.
        self._failed_graphs.append(graph)
        graph.capture_begin()
        try:
            work()
        finally:
            graph.capture_end()
        replay: Work = self._failed_graphs.pop().replay
        return replay

    def time_calls(self, work: Work) -> float:
        """Starts on an idle GPU, so that launching counts."""
        self._evict()
        self.synchronize()
        return self._between_events(work)

    def time_replay(self, work: Work) -> float:
        """Launches while the GPU is busy, so that launching does not count."""
        for _ in range(4):
            self._evict()
        return self._between_events(work)

    def _evict(self) -> None:
        """Reads several times the L2. Writing would leave it dirty, at the next kernel's cost."""
        self._sweep.sum()

    def _between_events(self, work: Work) -> float:
        start, end = self._events
        start.record(self._stream)
        work()
        end.record(self._stream)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


Device = Host | Cuda
