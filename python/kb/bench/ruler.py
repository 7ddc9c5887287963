"""The one way in which kb and every peer are timed.

A contender runs once over each of several copies of the buffers, all captured in one CUDA
graph. The L2 is evicted before each replay, contenders take turns, and the median counts.
"""

import contextlib
import gc
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch

from kb.bench import gpu

# Several times the largest L2, so that a copy has left the cache before it is used again.
REPLAY_BYTES = 512 << 20
EVICTION_BYTES = 256 << 20
MIN_COPIES, MAX_COPIES = 8, 100
WARMUPS, SAMPLES = 2, 15

# PyTorch's allocator may go on asking a capture that failed whether an allocation is its own.
_unended: list[torch.cuda.CUDAGraph] = []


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
    return torch.ones(EVICTION_BYTES // 4, device=gpu.DEVICE)


def evict_l2() -> None:
    """Only reading leaves no dirty lines for the timed work to write back."""
    _eviction_buffer().sum()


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
            _unended.append(graph)
            graph.capture_end()
            _unended.pop()
    return Trial(graph.replay, len(calls), results)


def recover_from_capture() -> None:
    """A failed capture leaves its stream unusable, and PyTorch's generator in capture mode."""
    _capture_stream.cache_clear()
    word = torch.empty(1, device=gpu.DEVICE)
    # Whatever launches next reports the capture's error once more.
    with contextlib.suppress(RuntimeError):
        word.zero_()
    capture([word.zero_])


def waits_for_host(call: Callable[[], object]) -> bool:
    """Capturing such a call would fail, and leave its stream unusable."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def uncaptured(call: Callable[[], object]) -> Trial:
    """For work that waits for the host. Its time includes the gaps between its launches."""
    return Trial(call, 1, [call()])


def time_us(trials: Sequence[Trial], samples: int = SAMPLES, warmups: int = WARMUPS) -> list[float]:
    """Return the median time of one run of each trial."""
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times_us: list[list[float]] = [[] for _ in trials]
    for _ in range(warmups + samples):
        for trial, trial_us in zip(trials, times_us, strict=True):
            evict_l2()
            begin.record()
            trial.start()
            end.record()
            end.synchronize()
            trial_us.append(begin.elapsed_time(end) * 1000 / trial.runs)
    return [statistics.median(trial_us[warmups:]) for trial_us in times_us]
