"""One problem in a process of its own: `python -m kb.bench.problems.worker FOLDER LOCKS`.

FOLDER has the job, and gets the step at hand and then the outcome.
"""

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
from kb.bench import events
from kb.bench.entrant import describe
from kb.bench.problems.job import Job
from kb.bench.problems.measure import Race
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


def measure(job: Job, turns: Turns, announce: Callable[[str], object]) -> Json:
    """Return the rows, and the records by contender."""
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=64):
        race = Race(job, announce)
        with kb.torch.observe() as report, warnings.catch_warnings():
            warnings.simplefilter("ignore", kb.torch.FallbackWarning)
            race.check()
        race.note_kb(report)
        if job.on_gpu:
            torch.cuda.empty_cache()
            turns.take_gpu()
            race.time()
    facts = events.environment(job.on_gpu)
    for row in race.rows:
        row["device"] = facts["device"]
    return {"rows": race.rows, "records": _records(job, race, facts)}


def main(folder: Path, locks: Path) -> None:
    job: Job = pickle.loads((folder / "job").read_bytes())
    turns = Turns(locks, job.timeout_s)
    try:
        outcome = measure(job, turns, (folder / "step").write_text)
    except BaseException as error:
        is_memory = isinstance(error, torch.OutOfMemoryError | MemoryError)
        outcome = {"error": describe(error), "out_of_memory": is_memory}
    write_whole(folder / "outcome", json.dumps(outcome))
    # A problem's threads and handlers must not keep the GPU.
    os._exit(0)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
