"""Times calls of whole models as KernelBench does, with kb's timer."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch

import kb
from kb.bench import gpu, harness
from kb.results.text import Json
from kb.results.writing import SAMPLES, WARMUPS

#: Each contender's samples come in so many blocks.
ROUNDS = 5


def time_calls(calls: Sequence[Callable[[], object]], rounds: int = ROUNDS) -> list[list[float]]:
    """Return each call's samples in microseconds. The host's time counts.

    The calls take turns, so that a drift of the clocks meets them all. They do so in blocks, so
    that none is timed with the CPU's caches full of another one.
    """
    samples_us: list[list[float]] = [[] for _ in calls]
    # The compilers leave so many objects that one full collection outlasts all the samples.
    gc.disable()
    try:
        for _ in range(rounds):
            for call, times_us in zip(calls, samples_us, strict=True):
                block_us = [
                    harness.time_us([call], warmups=0, samples=1)[0]
                    for _ in range(WARMUPS + SAMPLES // ROUNDS)
                ]
                times_us.extend(block_us[WARMUPS:])
    finally:
        gc.enable()
    return samples_us


@contextmanager
def inductor_times_under(lock: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Inductor keeps the kernels that it times fastest, so those times must be true."""
    from torch._inductor.runtime.benchmarking import benchmarker

    measure = benchmarker.benchmark_gpu

    def measure_alone(call: Callable[[], object], *args: Any, **kwargs: Any) -> Any:
        # A first call may compile for many seconds, which the other processes must not wait for.
        call()
        with lock(), mock.patch.object(benchmarker, "benchmark_gpu", measure):
            return measure(call, *args, **kwargs)

    with mock.patch.object(benchmarker, "benchmark_gpu", measure_alone):
        yield


def environment(on_gpu: bool) -> Json:
    facts: Json = {"device": "sim", "torch": str(torch.__version__), "kb": kb.__version__}
    if on_gpu:
        card = torch.cuda.get_device_properties(gpu.ordinal())
        facts |= {"device": card.name, "arch": f"sm_{card.major}{card.minor}"}
        facts |= {"memory_bytes": card.total_memory, "cuda": torch.version.cuda}
    return facts
