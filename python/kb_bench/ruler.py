"""The one way in which kb and every peer are timed.

A contender runs once over each of several copies of the buffers, all captured in one CUDA
graph. The L2 is evicted before each replay, contenders take turns, and the median counts.
"""

import gc
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch

# Several times the largest L2, so that a copy has left the cache before it is used again.
REPLAY_BYTES = 512 << 20
EVICTION_BYTES = 256 << 20
MIN_COPIES, MAX_COPIES = 8, 100
WARMUPS, SAMPLES = 2, 15


@dataclass
class Trial:
    """`start` enqueues `runs` runs. `results` keeps what they returned, and so their memory."""

    start: Callable[[], object]
    runs: int
    results: list[object]


def count_copies(traffic_bytes: int, footprint_bytes: int, free_bytes: int) -> int:
    """`footprint_bytes` is what one copy takes for all contenders together."""
    wanted = min(max(REPLAY_BYTES // max(traffic_bytes, 1), MIN_COPIES), MAX_COPIES)
    return max(1, min(wanted, free_bytes // 2 // max(footprint_bytes, 1)))


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@cache
def _eviction_buffer() -> torch.Tensor:
    return torch.ones(EVICTION_BYTES // 4, device="cuda")


def capture(calls: Sequence[Callable[[], object]]) -> Trial:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        # Compiling, loading and cuBLAS's workspace all happen in a first call.
        calls[0]()
        torch.cuda.synchronize()
        # `torch.cuda.graph` would also empty the allocator's cache each time, which is slow.
        graph.capture_begin()
        # Collecting an earlier case's graph or Program now would spoil the capture.
        gc.disable()
        try:
            results = [call() for call in calls]
        finally:
            gc.enable()
            graph.capture_end()
    return Trial(graph.replay, len(calls), results)


def uncaptured(call: Callable[[], object]) -> Trial:
    """For work that waits for the host. Its time includes the gaps between its launches."""
    return Trial(call, 1, [call()])


def time_us(trials: Sequence[Trial], samples: int = SAMPLES, warmups: int = WARMUPS) -> list[float]:
    """Return the median time of one run of each trial."""
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times_us: list[list[float]] = [[] for _ in trials]
    for _ in range(warmups + samples):
        for trial, trial_us in zip(trials, times_us, strict=True):
            # Only reading leaves no dirty lines for the timed work to write back.
            _eviction_buffer().sum()
            begin.record()
            trial.start()
            end.record()
            end.synchronize()
            trial_us.append(begin.elapsed_time(end) * 1000 / trial.runs)
    return [statistics.median(trial_us[warmups:]) for trial_us in times_us]
