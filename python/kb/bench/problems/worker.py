"""Measures problems in a process of its own: `python -m kb.bench.problems.worker LOCKS`.

Each line of its input is a folder that has a job, and gets the step at hand and then the outcome.
"""

import contextlib
import gc
import io
import json
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import torch

import kb.torch
from kb._files import write_whole
from kb.bench import events, gpu
from kb.bench.entrant import describe
from kb.bench.problems.job import Job
from kb.bench.problems.measure import Race
from kb.bench.problems.problem import Problem
from kb.bench.problems.turns import Turns
from kb.results import writing
from kb.results.records import digest
from kb.results.text import Json


def _records(job: Job, race: Race, facts: Json) -> dict[str, Json]:
    operation, workload = writing.signature(*race.tensors)
    artifact = {"uri": f"file:{job.path.name}", "digest": f"sha256:{job.digest}"}
    operation |= {
        "family": "model",
        "semantics": {"mutation": "none", "determinism": "unspecified"},
        "reference": {"language": "python", "artifact": artifact},
    }
    spec = writing.document("OperationSpec", job.name, operation)
    workload["operationSpecDigest"] = digest(spec)
    workload["correctness"] = {"comparator": "relative_to_eager"}
    case = writing.document("WorkloadCase", job.name, workload)
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    records = {}
    for row in race.rows:
        name, entry = row["implementation"], {"status": row["status"]}
        if name in race.samples_us:
            entry["samples_us"] = race.samples_us[name]
        if row["status"] in ("passed", "failed", "error"):
            title = "torch.compile default" if name == "compile" else name
            run = writing.Run(job.name, title, name == "kb", now, entry)
            records[name] = writing.record(run, spec, case, facts, harness="kb bench")
    return records


def _reserve(problem: Problem, turns: Turns) -> None:
    # The rest is for the workers' own contexts.
    usable_bytes = 0.88 * torch.cuda.get_device_properties(0).total_memory
    turns.reserve(2 + (problem.peak_bytes() >> 30), int(usable_bytes) >> 30)


def measure(job: Job, turns: Turns, announce: Callable[[str], object]) -> Json:
    """Return the rows, and the records by contender."""
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=64):
        announce("loading it")
        problem = Problem(job.path, gpu.DEVICE if job.on_gpu else "cpu", job.precision)
        if job.on_gpu:
            _reserve(problem, turns)
            turns.share_host()
        race = Race(job, problem, turns, announce)
        with kb.torch.observe() as report, warnings.catch_warnings():
            warnings.simplefilter("ignore", kb.torch.FallbackWarning)
            race.check()
        race.note_kb(report)
        if job.on_gpu:
            if not job.is_quick:
                turns.take_host()
            race.time()
    facts = events.environment(job.on_gpu)
    for row in race.rows:
        row["device"] = facts["device"]
    # Records name KernelBench's protocol.
    return {"rows": race.rows, "records": {} if job.is_quick else _records(job, race, facts)}


def _serve(folder: Path, locks: Path) -> None:
    job: Job = pickle.loads((folder / "job").read_bytes())
    with contextlib.closing(Turns(locks, job.timeout_s)) as turns:
        try:
            outcome = measure(job, turns, (folder / "step").write_text)
            if job.is_quick:
                torch.compiler.reset()
                gc.collect()
                torch.cuda.empty_cache()
        except BaseException as error:
            is_memory = isinstance(error, torch.OutOfMemoryError | MemoryError)
            outcome = {"error": describe(error), "out_of_memory": is_memory}
        write_whole(folder / "outcome", json.dumps(outcome))
        # A problem's threads and handlers must not keep the GPU.
        if not job.keeps_worker(outcome):
            os._exit(0)


def main(locks: Path) -> None:
    # A problem that reads its input must not take the next job.
    folders, sys.stdin = sys.stdin, io.StringIO()
    for line in folders:
        _serve(Path(json.loads(line)), locks)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
