"""Measures cases in processes of their own: one after another, or several together."""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from kb.bench.entrant import GpuFault, describe
from kb_bench.cases import Json
from kb_bench.models import summary
from kb_bench.models.cases import Case
from kb_bench.models.contenders import CONTENDERS, Contender
from kb_bench.models.job import Job, first_call
from kb_bench.models.measure import measure
from kb_bench.models.turns import Turns

T = TypeVar("T")
_environment_lock = threading.Lock()


def in_new_process(function: Callable[[Job, Any, Path], T], job: Job, who: Any, cache: Path) -> T:
    """No cache in memory flatters it, and a fault on the GPU ends no other case."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        # Without ptxas, the driver assembles kb's kernels and has a cache of its own.
        # The other folder has kb's traces.
        folders = dict.fromkeys(("CUDA_CACHE_PATH", "XDG_CACHE_HOME"), str(cache))
        with _environment_lock, mock.patch.dict(os.environ, folders):
            future = pool.submit(function, job, who, cache)
        return future.result()


def _measure_past_faults(job: Job, contenders: Sequence[Contender], cache: Path) -> Json:
    try:
        return in_new_process(measure, job, contenders, cache)
    except GpuFault as fault:
        row = _measure_past_faults(job, [x for x in contenders if x.name != fault.culprit], cache)
        entry = {"status": "error", "message": f"the GPU faulted: {fault}"}
        row["contenders"][fault.culprit] = entry
        return row


def measure_case(job: Job, contenders: Sequence[Contender]) -> Json:
    row: Json = {"format_version": summary.FORMAT_VERSION, "name": job.case.name}
    row |= {"small": job.small, "contenders": {}}
    with tempfile.TemporaryDirectory(prefix="kb-models-") as cache:
        try:
            row |= _measure_past_faults(job, contenders, Path(cache))
            entry = row["contenders"].get("kb", {})
            if "compile_s" in entry and isinstance(job.case, Case):
                again = in_new_process(first_call, job, CONTENDERS["kb"], Path(cache))
                entry["warm_compile_s"] = again["compile_s"]
        except Exception as error:
            row["message"] = describe(error)
    return row


def measure_together(
    jobs: Sequence[Job], contenders: Sequence[Contender], lock: Path | None, timeout_s: float
) -> Iterator[Json]:
    """Give each row when it is done. ShuffleNet's comes again, with kb's first calls."""
    names, kb = [job.case.name for job in jobs], CONTENDERS["kb"]
    cores = max(1, (os.cpu_count() or 1) // len(jobs))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(cores))
    with (
        tempfile.TemporaryDirectory(prefix="kb-models-") as folder,
        ThreadPoolExecutor(3 * len(jobs)) as threads,
    ):

        def run(work: Callable[[Job], Json], job: Job, name: str, after: list[str]) -> Json:
            turns = Turns(Path(folder), name, after, lock, timeout_s + job.budget_s)
            try:
                return work(replace(job, turns=turns))
            finally:
                turns.mark("ready")
                turns.mark("done")

        def whole(job: Job) -> Json:
            return measure_case(job, contenders)

        def retake(job: Job) -> Json:
            cache = Path(folder, job.case.name)
            cache.mkdir(exist_ok=True)
            return in_new_process(first_call, job, kb, cache)

        ready, done = ([f"{name}.{event}" for name in names] for event in ("ready", "done"))
        measured = [threads.submit(run, whole, job, job.case.name, ready) for job in jobs]
        # These start now too, so that they have imported PyTorch when their turn comes.
        retakes = {
            name: (
                threads.submit(run, retake, job, f"{name}-cold", done),
                threads.submit(run, retake, job, f"{name}-warm", [*done, f"{name}-cold.done"]),
            )
            for name, job in zip(names, jobs, strict=True)
            if isinstance(job.case, Case) and job.case.trains and kb in contenders
        }
        rows = {}
        for future in as_completed(measured):
            row = future.result()
            rows[row["name"]] = row
            yield row
        for name, (cold, warm) in retakes.items():
            if error := cold.exception() or warm.exception():
                print(f"warning: kb's first call of {name} failed: {error}", file=sys.stderr)
            elif "errors" in (entry := rows[name]["contenders"].get("kb", {})):
                entry |= cold.result() | {"warm_compile_s": warm.result()["compile_s"]}
                yield rows[name]
