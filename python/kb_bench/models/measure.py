"""Measures all contenders on one case, in one process."""

import contextlib
import itertools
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
from kb.bench.arrays import dtype_text
from kb.bench.entrant import GpuFault, describe
from kb.bench.events import environment, time_calls
from kb.results.writing import WARMUPS
from kb_bench.cases import Json
from kb_bench.models.contenders import CONTENDERS, Contender
from kb_bench.models.job import FIRST_CALL_TIMES, Job, Started, protocol

#: A result may be this many times as far from the float64 one as eager PyTorch's is.
ERROR_FACTOR = 2


def relative_error(got: Tensor, want: Tensor) -> float:
    """In the root of the mean square, which unlike a maximum hardly varies from run to run."""
    return float((got.double() - want).norm() / want.norm())


def running_statistics(model: nn.Module) -> Tensor:
    return torch.cat([x.double().flatten() for x in model.buffers()])


def _errors(job: Job, started: Started, exact: nn.Module, want: Tensor) -> Json:
    errors = {"output": relative_error(started.output, want)}
    if job.case.trains:
        errors["statistics"] = relative_error(*map(running_statistics, (started.model, exact)))
    # Only later calls replay a CUDA graph, and those are what is timed.
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(WARMUPS - 1):
            # The next result gets this memory, and must not find the right answer in it.
            started.call().fill_(math.nan)
        errors["later_output"] = relative_error(started.call(), want)
    return errors


def _verdict(errors: Json, eager: Json) -> Json:
    for key, error in errors.items():
        if not error <= ERROR_FACTOR * eager[key]:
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


def _kernels(call: Callable[[], object]) -> Json:
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    times_us = [x.device_time for x in profile.events() if x.device_type.name == "CUDA"]
    return {"launches": len(times_us), "kernels_us": sum(times_us)} if times_us else {}


def measure_on_gpu(running: dict[str, Started]) -> None:
    calls = [started.call for started in running.values()]
    for (name, started), samples_us in zip(running.items(), time_calls(calls), strict=True):
        facts, contender = started.facts, CONTENDERS[name]
        facts |= {"latency_us": statistics.mean(samples_us), "samples_us": samples_us}
        facts["host_us"] = _host_us(started.call)
        # A mode that replays a CUDA graph has a pool of its own, which would go uncounted.
        if contender.is_kb or contender.mode == "default":
            facts["peak_bytes"] = _peak_bytes(started.call) + facts.get("workspace_bytes", 0)
    # Last, since the profiler slows every launch that follows it.
    for started in running.values():
        try:
            started.facts |= _kernels(started.call)
        except RuntimeError as error:
            print(f"warning: the profiler failed: {error}", file=sys.stderr)


def _describe(tensor: Tensor) -> Json:
    return {"dtype": dtype_text(tensor), "shape": list(tensor.shape)}


def measure(job: Job, contenders: Sequence[Contender], cache: Path) -> Json:
    """Eager PyTorch must come first. A contender stops the others only by a `GpuFault`."""
    entries: dict[str, Json] = {}
    running: dict[str, Started] = {}
    taken = list(filter(job.takes, contenders))
    late = [x for x in taken if job.turns and x.is_kb and x.tunes]

    def enter(contender: Contender) -> None:
        print(f"{job.case.name}: {contender.name}", file=sys.stderr, flush=True)
        try:
            started = job.start(contender, cache)
            with job.alone():
                errors = _errors(job, started, exact, want)
                job.synchronize()
        except Exception as error:
            if not running:
                raise
            traceback.print_exc()
            if gpu.has_faulted():
                raise GpuFault(contender.name, describe(error)) from None
            entries[contender.name] = {"status": "error", "message": describe(error)}
            return
        eager = entries.get("eager", {"errors": errors})["errors"]
        started.facts |= _verdict(errors, eager)
        running[contender.name], entries[contender.name] = started, started.facts

    with protocol():
        with job.turns.compiling() if job.turns else contextlib.nullcontext():
            exact, inputs = job.build()
            with job.alone():
                want = exact.double()(*(x.double() if x.is_floating_point() else x for x in inputs))
            for contender in taken:
                if contender not in late:
                    enter(contender)
        if job.turns:
            for entry, key in itertools.product(entries.values(), FIRST_CALL_TIMES):
                entry.pop(key, None)
            job.turns.take()
        for contender in late:
            enter(contender)
        if job.on_gpu:
            measure_on_gpu(running)
    return {
        "observed_at": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "environment": environment(job.on_gpu),
        "inputs": [_describe(x) for x in inputs],
        "output": _describe(running["eager"].output),
        "contenders": {x.name: entries[x.name] for x in taken},
    }
