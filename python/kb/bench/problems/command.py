"""Turns the flags into jobs, and the outcomes into rows, records and a report."""

import argparse
import contextlib
import hashlib
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from kb._files import write_new, write_whole
from kb._install import require
from kb._native import count_gpus
from kb.bench import gpu
from kb.bench.benchmark import require_known
from kb.bench.entrant import Row
from kb.bench.problems import files, pool
from kb.bench.problems.job import Job
from kb.bench.rows import has_problem, render
from kb.errors import InvalidError
from kb.results import page, writing
from kb.results.entries import lines_of, of_benchmark
from kb.results.shares import SHARE_FORMAT, shares_of
from kb.results.tables import Column, format_rows, printable
from kb.results.text import Json, text_at

_CONTENDERS = ("eager", "compile", "kb")
_METRICS = ("latency", "speedup", "accuracy")


def _jobs(args: argparse.Namespace, on_gpu: bool) -> list[Job]:
    baseline = args.baseline or "eager"
    # Where nothing is timed, torch.compile has nothing to show.
    chosen = {"eager", baseline, *(args.only or (_CONTENDERS if on_gpu else ["kb"]))}
    require_known("implementation", chosen, _CONTENDERS)
    contenders = tuple(name for name in _CONTENDERS if name in chosen)
    settings = contenders, baseline, args.precision or "fp32", args.budget, args.timeout or 600
    jobs = []
    for name, path in files.find(list(map(Path, [args.script, *args.arguments]))).items():
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        jobs.append(Job(name, path, *settings, on_gpu, digest, bool(args.quick)))
    return jobs


def _finished(out: Path) -> dict[str, list[Row]]:
    """Each problem's rows are one file, which is there whole or not at all."""
    paths = sorted(out.glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns)
    found = (lines_of(path, []) for path in paths)
    return {text_at(rows[0], "problem"): rows for rows in found if rows}


def _save(job: Job, outcome: Json, out: Path) -> None:
    for row in outcome["rows"]:
        if record := outcome["records"].get(row["implementation"]):
            title = f"{job.name} {row['implementation']}"
            row["record"] = writing.write(record, out / "records", title)
    write_new(out, job.name, ".jsonl", render(outcome["rows"], None, "jsonl"))


def _show(rows: Sequence[Row], args: argparse.Namespace) -> None:
    print(render(rows, args.metrics or _METRICS, args.format), end="")
    entries = list(of_benchmark(rows))
    if args.format == "table" and (shares := shares_of(entries)):
        columns = [Column(key, spec=SHARE_FORMAT) for key in shares[0]]
        print("\n" + format_rows(shares, columns), end="")
    if args.out:
        write_whole(args.out / "report.html", page.render(entries, "kb bench"))


def run(args: argparse.Namespace) -> int:
    if find_spec("torch") is None:
        require("torch")
    if args.resume and not args.out:
        raise InvalidError("--resume needs --out, the folder of the earlier run")
    require_known("metric", args.metrics or (), _METRICS)
    gpus = count_gpus() if gpu.is_usable() else 0
    jobs = _jobs(args, on_gpu=gpus > 0)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    done = _finished(args.out) if args.resume else {}
    left = [job for job in jobs if job.key not in done]

    # The workers are in groups of their own, so only this process can end them.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with contextlib.closing(pool.run_all(left, args.workers or max(gpus, 1), gpus)) as outcomes:
            for count, (job, outcome) in enumerate(outcomes, len(jobs) - len(left) + 1):
                if args.out:
                    _save(job, outcome, args.out)
                done[job.key] = outcome["rows"]
                status = outcome["rows"][-1]["status"]
                print(f"[{count}/{len(jobs)}] {printable(job.name)}: {status}", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    rows = [row for job in jobs for row in done[job.key]]
    _show(rows, args)
    return int(any(map(has_problem, rows)))
