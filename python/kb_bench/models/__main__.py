"""Whole networks under kb, beside eager PyTorch and the modes of torch.compile.

python -m kb_bench.models warm --out results
python -m kb_bench.models run --out results
python -m kb_bench.models summary results
python -m kb_bench.models part lengths
python -m kb_bench.models graph resnet18_b1 > resnet18.mlir
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import kb.torch  # Before PyTorch, so that its absence gives the line that installs it.
from kb._install import require
from kb.errors import InvalidError
from kb_bench import precompile, report
from kb_bench.arguments import UNFINISHED, among, new_parser, positive, run_command
from kb_bench.cases import Json
from kb_bench.commands import untuned
from kb_bench.models import losses, records, sizes, summary
from kb_bench.models.cases import ALL_CASES, CASES, LARGE_CASES
from kb_bench.models.contenders import CONTENDERS, Contender
from kb_bench.models.job import Job, warm
from kb_bench.models.processes import measure_case, measure_together

RESULTS = "results.jsonl"
_PARTS = sizes.PARTS | losses.PARTS


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kb_bench.models", __doc__)
    commands = parser.add_subparsers(required=True)

    def command(function: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        added = commands.add_parser(function.__name__.lstrip("_"), help=function.__doc__)
        added.set_defaults(command=function)
        return added

    warming, running, graph, part = map(command, (_warm, _run, _graph, _part))
    for each in (warming, running, part):
        each.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    for each in (warming, running, graph, part):
        each.add_argument("--small", action="store_true", help="sizes for the simulator")
    for each in (warming, running):
        each.add_argument("--out", type=Path, required=True, help="a folder for the results")
        for flag, known in (("--cases", ALL_CASES), ("--contenders", CONTENDERS)):
            each.add_argument(flag, type=among(known), default=list(known), help=",".join(known))
        each.add_argument(
            "--large",
            action="store_const",
            dest="cases",
            const=["shufflenet", *LARGE_CASES],
            help="take ShuffleNet and the cases from transformers and timm",
        )
        each.set_defaults(cases=list(CASES))
    warming.add_argument("--jobs", type=int, default=os.cpu_count(), help="parallel processes")
    warming.set_defaults(budget=1)
    running.add_argument("--budget", type=float, default=30, help="seconds of tuning a case")
    running.add_argument("--resume", action="store_true", help="skip the cases that went well")
    running.add_argument("--minutes", type=float, help="start no case after so many")
    running.add_argument("--jobs", type=positive, default=1, help="cases that compile at once")
    running.add_argument("--lock", type=Path, help="a file to hold an exclusive flock on to time")
    running.add_argument(
        "--timeout",
        type=positive,
        default=300,
        help="with --jobs or --lock: seconds that a step may take",
    )
    graph.add_argument("case", choices=CASES)
    part.add_argument("name", choices=_PARTS)
    summing = command(_summary)
    summing.add_argument("out", type=Path)
    summing.add_argument("--markdown", action="store_true", help="print a line for each case")
    return parser


def _require_device(args: argparse.Namespace) -> None:
    import torch

    if args.device == "cuda" and not torch.cuda.is_available():
        raise InvalidError("PyTorch sees no GPU; `--device cpu --small` checks on the simulator")


def _jobs(args: argparse.Namespace) -> list[Job]:
    _require_device(args)
    for name in LARGE_CASES.keys() & args.cases:
        require(LARGE_CASES[name].package)
    args.out.mkdir(parents=True, exist_ok=True)
    return [Job(ALL_CASES[x], args.device, args.small, args.budget, args.out) for x in args.cases]


def _warm(args: argparse.Namespace) -> int:
    """compile torch.compile's modes in parallel, so that `run` finds them cached"""
    peers = [x for x in map(CONTENDERS.__getitem__, args.contenders) if x.backend == "inductor"]
    jobs, slowest_first = _jobs(args), sorted(peers, key=lambda x: not x.tunes)
    tasks = [partial(warm, job, x) for x in slowest_first for job in jobs if job.takes(x)]
    precompile.run(tasks, args.jobs)
    return 0


def _is_done(row: Json | None, job: Job, contenders: Sequence[Contender]) -> bool:
    """Contenders are compared only within one run, so one that is missing repeats them all."""
    return (
        row is not None
        and not summary.has_problems(row)
        and (row["small"], "arch" in row["environment"]) == (job.small, job.on_gpu)
        and all(x.name in row["contenders"] for x in filter(job.takes, contenders))
    )


def _save(row: Json, out: Path) -> None:
    path = out / RESULTS
    is_cut_short = path.exists() and path.read_bytes()[-1:] not in b"\n"
    with path.open("a") as file:
        file.write("\n" * is_cut_short + json.dumps(row) + "\n")
    if row["contenders"] and row["name"] in CASES:
        records.write(row, out / "records")
    print(summary.render([row]), file=sys.stderr, flush=True)


def _run(args: argparse.Namespace) -> int:
    """check and time each case, and append its results as soon as it is done"""
    jobs, path, start = _jobs(args), args.out / RESULTS, time.monotonic()
    rows = summary.read(path) if args.resume and path.exists() else {}
    contenders = [x for x in CONTENDERS.values() if x.name in args.contenders or not x.backend]
    due = [job for job in jobs if not _is_done(rows.get(job.case.name), job, contenders)]
    if args.lock:
        # A bad path must not come to light only when all has been compiled.
        args.lock.touch()
    status = 0
    for first in range(0, len(due), args.jobs):
        group = due[first : first + args.jobs]
        if args.minutes is not None and time.monotonic() - start > args.minutes * 60:
            names = ", ".join(job.case.name for job in group)
            print(f"no time for {names}; go on with --resume", file=sys.stderr)
            status = UNFINISHED
            continue
        for row in (
            measure_together(group, contenders, args.lock, args.timeout)
            if args.jobs > 1 or args.lock
            else [measure_case(group[0], contenders)]
        ):
            rows[row["name"]] = row
            _save(row, args.out)
    rows = {name: rows[name] for name in ALL_CASES if name in rows}
    print(summary.render(rows.values()), end="")
    return 1 if any(map(summary.has_problems, rows.values())) else status


def _summary(args: argparse.Namespace) -> int:
    """print the results as a table"""
    rows = list(summary.read(args.out / RESULTS).values())
    print(summary.markdown(rows) if args.markdown else summary.render(rows), end="")
    return 0


def _part(args: argparse.Namespace) -> int:
    """print a measure of sizes that vary, or a network's loss in training, as Markdown"""
    import torch

    _require_device(args)
    torch.manual_seed(0)
    with untuned(), torch.no_grad():
        table = _PARTS[args.name](args.device, args.small)
    print(report.render_table(table, markdown=True))
    return 1 if any(line[-1].startswith("FAILED") for line in table) else 0


def _graph(args: argparse.Namespace) -> int:
    """print a case as a graph file for kb-run"""
    case = CASES[args.case]
    model, inputs = case.build(args.small)
    print(kb.torch.export(model, *inputs, freeze=not case.trains).mlir())
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("kb_bench.models", _parser().parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
