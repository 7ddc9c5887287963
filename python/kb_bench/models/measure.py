"""Measures all contenders on one case, in one process."""

import contextlib
import gc
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import torch
from torch import Tensor, nn

from kb.bench import gpu
from kb.bench.entrant import GpuFault, describe
from kb.bench.events import environment, time_calls
from kb.results.writing import WARMUPS
from kb_bench.cases import Json
from kb_bench.models.cases import Case, relative_error, sample
from kb_bench.models.contenders import CONTENDERS, Contender
from kb_bench.models.job import FIRST_CALL_TIMES, Job, Started, protocol

#: A result may be this many times as far from the reference as eager PyTorch's is.
ERROR_FACTOR = 2


def running_statistics(model: nn.Module) -> Tensor:
    return torch.cat([x.double().flatten() for x in model.buffers()])


def _reference(job: Job) -> tuple[Tensor, Tensor | None]:
    """Return a sample of the result, and the running statistics if the case is to check them."""
    exact, inputs = job.build(is_exact=True)
    with job.alone():
        want = sample(job.bind(exact, exact, inputs)()).clone()
        has_statistics = isinstance(job.case, Case) and job.case.trains
        return want, running_statistics(exact) if has_statistics else None


def _errors(started: Started, want: Tensor, moments: Tensor | None, records_graph: bool) -> Json:
    errors = {"output": relative_error(started.output, want)}
    if moments is not None:
        errors["statistics"] = relative_error(running_statistics(started.model), moments)
    if records_graph:
        # The second call records the graph, whose replays take nothing from the allocator.
        started.rewind()
        started.facts["peak_bytes"] = _peak_bytes(started.call)
    # Only later calls replay a CUDA graph, and those are what is timed.
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(WARMUPS - 1):
            # The next result gets this memory, and must not find the right answer in it.
            started.call().fill_(math.nan)
        started.rewind()
        errors["later_output"] = relative_error(sample(started.call()), want)
    started.rewind()
    return errors


def _verdict(errors: Json, eager: Json, tolerance: float) -> Json:
    for key, error in errors.items():
        if not error <= max(ERROR_FACTOR * eager[key], tolerance):
            message = f"the error of its {key.replace('_', ' ')} is {error:.2e}"
            message += f", and eager's {eager[key]:.2e}"
            return {"status": "failed", "errors": errors, "message": message}
    return {"status": "passed", "errors": errors}


def _host_us(call: Callable[[], object]) -> float:
    """Return how long a call takes to return, without waiting for its kernels."""
    times_s = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - start)
    return statistics.median(times_s) * 1e6


def _peak_bytes(call: Callable[[], object]) -> int:
    """Return what a call takes from PyTorch's allocator, beyond the weights and the inputs."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


def busy_time(spans: Sequence[tuple[float, float]]) -> float:
    """How long any of them lasts. A dependent launch starts before its predecessor ends."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _kernels(call: Callable[[], object]) -> Json:
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    ranges = [x.time_range for x in profile.events() if x.device_type.name == "CUDA"]
    spans_us = [(x.start, x.end) for x in ranges]
    return {"launches": len(ranges), "kernels_us": busy_time(spans_us)} if ranges else {}


def measure_on_gpu(running: dict[str, Started]) -> None:
    calls = [started.call for started in running.values()]
    for (name, started), samples_us in zip(running.items(), time_calls(calls), strict=True):
        facts, contender = started.facts, CONTENDERS[name]
        facts |= {"latency_us": statistics.mean(samples_us), "samples_us": samples_us}
        facts["host_us"] = _host_us(started.call)
        if not contender.replays:
            started.rewind()
            facts["peak_bytes"] = _peak_bytes(started.call) + facts.get("workspace_bytes", 0)
    # Last, since the profiler slows every launch that follows it.
    for started in running.values():
        try:
            started.facts |= _kernels(started.call)
        except RuntimeError as error:
            print(f"warning: the profiler failed: {error}", file=sys.stderr)


def measure(job: Job, contenders: Sequence[Contender], cache: Path) -> Json:
    """Eager PyTorch must come first. A contender stops the others only by a `GpuFault`."""
    entries: dict[str, Json] = {}
    running: dict[str, Started] = {}
    taken = list(filter(job.takes, contenders))
    late = [x for x in taken if job.turns and x.is_kb and x.tunes]

    def release_memory() -> None:
        """Other processes may need what this one has cached."""
        if job.on_gpu:
            gc.collect()
            torch.cuda.empty_cache()

    def enter(contender: Contender) -> None:
        print(f"{job.case.name}: {contender.name}", file=sys.stderr, flush=True)
        try:
            started = job.start(contender, cache)
            with job.alone():
                errors = _errors(started, want, moments, job.on_gpu and contender.replays)
                job.synchronize()
            release_memory()
        except Exception as error:
            if not running:
                raise
            traceback.print_exc()
            if gpu.has_faulted():
                raise GpuFault(contender.name, describe(error)) from None
            entries[contender.name] = {"status": "error", "message": describe(error)}
            return
        eager = entries.get("eager", {"errors": errors})["errors"]
        started.facts |= _verdict(errors, eager, job.case.tolerance)
        running[contender.name], entries[contender.name] = started, started.facts

    with protocol():
        with job.turns.compiling() if job.turns else contextlib.nullcontext():
            want, moments = _reference(job)
            release_memory()
            for contender in taken:
                if contender not in late:
                    enter(contender)
        if job.turns:
            for entry in entries.values():
                entry |= {f"shared_{x}": entry.pop(x) for x in FIRST_CALL_TIMES if x in entry}
            job.turns.take()
        for contender in late:
            enter(contender)
        if job.on_gpu:
            measure_on_gpu(running)
    return {
        "observed_at": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "environment": environment(job.on_gpu),
        **running["eager"].signature,
        "contenders": {x.name: entries[x.name] for x in taken},
    }
