"""Captures calls as one CUDA graph, through PyTorch, whose allocator must take part."""

import contextlib
import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch

from kb.bench import gpu

# PyTorch's allocator may go on asking a capture that failed whether an allocation is its own.
_unended: list[torch.cuda.CUDAGraph] = []


@dataclass
class Replay:
    """`start` enqueues `runs` runs. `results` keeps what they returned, and so their memory."""

    start: Callable[[], object]
    runs: int
    results: list[object]


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def capture(calls: Sequence[Callable[[], object]]) -> Replay:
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
    return Replay(graph.replay, len(calls), results)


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
