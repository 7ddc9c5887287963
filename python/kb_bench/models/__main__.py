"""Whole networks under kb, beside eager PyTorch and the modes of torch.compile.

python -m kb_bench.models warm --out results
python -m kb_bench.models run --out results
python -m kb_bench.models summary results
python -m kb_bench.models graph resnet18_b1 > resnet18.mlir
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import kb.torch  # Before PyTorch, so that its absence gives the line that installs it.
from kb.bench.entrant import GpuFault, describe
from kb.errors import InvalidError
from kb_bench import precompile
from kb_bench.arguments import UNFINISHED, among
from kb_bench.cases import Json
from kb_bench.models import records, summary
from kb_bench.models.cases import CASES
from kb_bench.models.contenders import CONTENDERS, Contender
from kb_bench.models.job import Job, compile_seconds, warm
from kb_bench.models.measure import measure

T = TypeVar("T")
RESULTS = "results.jsonl"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kb_bench.models", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(function: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        added = commands.add_parser(function.__name__.lstrip("_"), help=function.__doc__)
        added.set_defaults(command=function)
        return added

    warming, running, graph = command(_warm), command(_run), command(_graph)
    for each in (warming, running, graph):
        each.add_argument("--small", action="store_true", help="sizes for the simulator")
    for each in (warming, running):
        each.add_argument("--out", type=Path, required=True, help="a folder for the results")
        each.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
        for flag, known in (("--cases", CASES), ("--contenders", CONTENDERS)):
            each.add_argument(flag, type=among(known), default=list(known), help=",".join(known))
    warming.add_argument("--jobs", type=int, default=os.cpu_count(), help="parallel processes")
    warming.set_defaults(budget=1)
    running.add_argument("--budget", type=float, default=30, help="seconds of tuning a case")
    running.add_argument("--resume", action="store_true", help="skip the cases that went well")
    running.add_argument("--minutes", type=float, help="start no case after so many")
    graph.add_argument("case", choices=CASES)
    command(_summary).add_argument("out", type=Path)
    return parser


def _jobs(args: argparse.Namespace) -> list[Job]:
    import torch

    if args.device == "cuda" and not torch.cuda.is_available():
        raise InvalidError("PyTorch sees no GPU; `--device cpu --small` checks on the simulator")
    args.out.mkdir(parents=True, exist_ok=True)
    return [Job(CASES[name], args.device, args.small, args.budget, args.out) for name in args.cases]


def _warm(args: argparse.Namespace) -> int:
    """compile torch.compile's modes in parallel, so that `run` finds them cached"""
    peers = [x for x in map(CONTENDERS.__getitem__, args.contenders) if x.backend == "inductor"]
    jobs, slowest_first = _jobs(args), sorted(peers, key=lambda x: not x.tunes)
    tasks = [partial(warm, job, x) for x in slowest_first for job in jobs if job.takes(x)]
    precompile.run(tasks, args.jobs)
    return 0


def _in_new_process(function: Callable[..., T], *args: Any) -> T:
    """No cache in memory flatters it, and a fault on the GPU ends no other case."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _measure_past_faults(job: Job, contenders: Sequence[Contender], cache: Path) -> Json:
    try:
        return _in_new_process(measure, job, contenders, cache)
    except GpuFault as fault:
        row = _measure_past_faults(job, [x for x in contenders if x.name != fault.culprit], cache)
        entry = {"status": "error", "message": f"the GPU faulted: {fault}"}
        row["contenders"][fault.culprit] = entry
        return row


def _measure(job: Job, contenders: Sequence[Contender]) -> Json:
    row: Json = {"format_version": summary.FORMAT_VERSION, "name": job.case.name}
    row |= {"small": job.small, "contenders": {}}
    with (
        tempfile.TemporaryDirectory(prefix="kb-models-") as cache,
        # Without ptxas, the driver assembles kb's kernels and has a cache of its own.
        mock.patch.dict(os.environ, CUDA_CACHE_PATH=cache),
    ):
        try:
            row |= _measure_past_faults(job, contenders, Path(cache))
            if "compile_s" in (entry := row["contenders"].get("kb", {})):
                again = _in_new_process(compile_seconds, job, CONTENDERS["kb"], Path(cache))
                entry["warm_compile_s"] = again
        except Exception as error:
            row["message"] = describe(error)
    return row


def _is_done(row: Json | None, job: Job, contenders: Sequence[Contender]) -> bool:
    """Contenders are compared only within one run, so one that is missing repeats them all."""
    return (
        row is not None
        and not summary.has_problems(row)
        and (row["small"], "arch" in row["environment"]) == (job.small, job.on_gpu)
        and all(x.name in row["contenders"] for x in filter(job.takes, contenders))
    )


def _run(args: argparse.Namespace) -> int:
    """check and time each case, and append its results as soon as it is done"""
    jobs, path, start = _jobs(args), args.out / RESULTS, time.monotonic()
    rows = summary.read(path) if args.resume and path.exists() else {}
    contenders = [x for x in CONTENDERS.values() if x.name in args.contenders or not x.backend]
    status = 0
    for job in jobs:
        if _is_done(rows.get(job.case.name), job, contenders):
            continue
        if args.minutes is not None and time.monotonic() - start > args.minutes * 60:
            print(f"no time for {job.case.name}; go on with --resume", file=sys.stderr)
            status = UNFINISHED
            continue
        row = rows[job.case.name] = _measure(job, contenders)
        is_cut_short = path.exists() and path.read_bytes()[-1:] not in b"\n"
        with path.open("a") as file:
            file.write("\n" * is_cut_short + json.dumps(row) + "\n")
        if row["contenders"]:
            records.write(row, args.out / "records")
        print(summary.render([row]), file=sys.stderr, flush=True)
    print(summary.render(rows.values()), end="")
    return 1 if any(map(summary.has_problems, rows.values())) else status


def _summary(args: argparse.Namespace) -> int:
    """print the results as a table"""
    print(summary.render(summary.read(args.out / RESULTS).values()), end="")
    return 0


def _graph(args: argparse.Namespace) -> int:
    """print a case as a graph file for kb-run"""
    case = CASES[args.case]
    model, inputs = case.build(args.small)
    print(kb.torch.export(model, *inputs, freeze=not case.trains).mlir())
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return int(args.command(args))
    except (kb.Error, OSError) as error:
        print(f"kb_bench.models: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
