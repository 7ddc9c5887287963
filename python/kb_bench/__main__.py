"""The benchmark's command line.

python -m kb_bench table gemm --work work/

or step by step:

kb-run FILE --tune --format jsonl --save-programs tuned > tuned.jsonl
python -m kb_bench run tuned=tuned.jsonl --out results.jsonl
python -m kb_bench summary results.jsonl
"""

import argparse
import math
import os
import random
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from kb._install import require
from kb.bench import gpu
from kb.bench.rows import has_problem, render
from kb.bench.session import Session
from kb.errors import InvalidError
from kb.results.tables import printable
from kb_bench import cub, report, tables, trace
from kb_bench.arguments import among, new_parser, positive, run_command
from kb_bench.cases import Case, Json, load_cases, parse_labelled, sample
from kb_bench.commands import untuned

PEERS = ("eager", "static", "compile", "cub", "cublas", "cudnn", "triton")


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kb_bench", __doc__)
    commands = parser.add_subparsers(required=True)

    table = commands.add_parser("table", help="take the figures of tables in the docs")
    table.set_defaults(command=_table)
    table.add_argument("names", nargs="+", choices=tables.NAMES, metavar="|".join(tables.NAMES))
    table.add_argument("--work", type=Path, required=True, help="the folder that keeps progress")
    table.add_argument("--data", type=Path, default=Path(), help="holds bmm.csv and traces/")
    table.add_argument("--seconds", type=positive, default=570, help="stop then, to go on later")

    calls = commands.add_parser("calls", help="time a suite of calls under kb's PyTorch backend")
    calls.set_defaults(command=_calls)
    calls.add_argument("suite", choices=tables.SUITES)
    calls.add_argument("--out", type=Path, required=True, help="a JSON Lines file to go on with")
    for command in (table, calls):
        command.add_argument("--small", action="store_true", help="sizes for the simulator")

    run = commands.add_parser("run", help="time kb and its peers on a GPU")
    run.set_defaults(command=_run)
    run.add_argument("runs", nargs="+", metavar="LABEL=FILE", help="kb-run's lines")
    run.add_argument("--out", type=Path, required=True, help="a JSON Lines file to append to")
    run.add_argument("--resume", action="store_true", help="skip the cases that --out has")
    run.add_argument("--peers", type=among(PEERS), default=PEERS, help=",".join(PEERS))
    run.add_argument(
        "--compile-first", type=positive, metavar="N", help="limit that peer to N trace rows"
    )
    run.add_argument("--sample", type=positive, metavar="N", help="draw N of the cases")
    run.add_argument("--seed", type=int, default=0, help="for --sample")
    run.add_argument("--cub-library", type=Path, help="from build-cub, so that nvcc need not run")
    run.add_argument("--jobs", type=int, default=os.cpu_count(), help="workers that compile peers")

    summary = commands.add_parser("summary", help="print results as Markdown")
    summary.set_defaults(command=_summary)
    summary.add_argument("results", type=Path, nargs="+")
    summary.add_argument("--text", action="store_true", help="print plain text instead")
    summary.add_argument("--first", type=positive, metavar="N", help="take N cases of each file")
    for command in (run, summary):
        command.add_argument("--brief", action="store_true", help="leave out the table of cases")
        command.add_argument("--together", action="store_true", help="sum up across operators")

    draw = commands.add_parser("sample", help="print distinct rows of traces in a random order")
    draw.set_defaults(command=_sample)
    draw.add_argument("traces", type=Path, nargs="+", help="files, or folders of them")
    draw.add_argument("--rows", type=positive, metavar="N", help="how many; by default all")
    draw.add_argument("--seed", type=int, default=0)
    draw.add_argument("--op", type=trace.names, default=[], help="only these operators")
    draw.add_argument("--without", nargs="+", choices=trace.KINDS, default=[], help="kinds of rows")
    draw.add_argument("--not-in", type=Path, nargs="+", default=[], metavar="TRACE")
    draw.add_argument("--max-bytes", type=float, default=math.inf, help="of a row's inputs")

    build = commands.add_parser("build-cub", help="compile the CUB peer; needs no GPU")
    build.set_defaults(command=_build_cub)
    build.add_argument("library", type=Path)
    build.add_argument("--arch", default="sm_90a")
    return parser


def _table(args: argparse.Namespace) -> int:
    return tables.take(args.names, args.work, args.data, args.seconds, args.small)


def _summary(args: argparse.Namespace) -> int:
    if args.first:
        rows = [row for path in args.results for row in report.read_rows([path])[: args.first]]
    else:
        rows = report.read_rows(args.results)
    print(
        report.render(
            rows, markdown=not args.text, with_cases=not args.brief, together=args.together
        )
    )
    return 0


def _sample(args: argparse.Namespace) -> int:
    known = {row.key for row in trace.distinct(args.not_in)}
    rows = [row for row in trace.distinct(args.traces) if row.key not in known]
    rows = [r for r in rows if trace.select(r.op, args.op) and r.kind not in args.without]
    small = [row for row in rows if row.input_bytes() <= args.max_bytes]
    if not small:
        raise InvalidError("no row is selected")
    random.Random(args.seed).shuffle(small)
    drawn = small[: args.rows]
    print(trace.as_text(drawn), end="")
    too_large = len(rows) - len(small)
    print(f"{len(drawn)} of {len(small)} rows; {too_large} more are too large", file=sys.stderr)
    return 0


def _build_cub(args: argparse.Namespace) -> int:
    cub.build(args.arch, args.library)
    return 0


def _run(args: argparse.Namespace) -> int:
    runs = parse_labelled(args.runs)
    if taken := runs.keys() & {*PEERS, "neg"}:
        raise InvalidError(f"the label '{min(taken)}' is a peer's name")
    cases = sample(load_cases(runs), args.sample, args.seed)
    if not cases:
        raise InvalidError("the runs hold no case")
    if args.compile_first:
        for case in [case for case in cases if case.op != "graph"][args.compile_first :]:
            case.may_compile = False
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    done = {(row["file"], row["name"]) for row in report.read_rows([args.out])}
    _measure([c for c in cases if not args.resume or (c.file, c.name) not in done], args)

    wanted = {(case.file, case.name) for case in cases}
    rows = [row for row in report.read_rows([args.out]) if (row["file"], row["name"]) in wanted]
    print(report.render(rows, markdown=False, with_cases=not args.brief, together=args.together))
    return 1 if any(map(report.problems, rows)) else 0


def _measure(cases: Sequence[Case], args: argparse.Namespace) -> None:
    # The other commands work without PyTorch.
    require("torch")
    from kb_bench import measure, precompile

    if gpu.is_usable():
        precompile.run(precompile.plan(cases, args.peers, args.cub_library), args.jobs)
    else:
        print("there is no GPU, so results are checked and not timed", file=sys.stderr)
    started = time.monotonic()
    # After a fault the peers are compiled already.
    measured = (measure.measure(case, args.peers, args.cub_library) for case in cases)
    _append(measured, args.out, restart_flags=("--resume", "--jobs=0"))
    print(f"ran {len(cases)} cases in {time.monotonic() - started:.0f} s", file=sys.stderr)


def _append(measured: Iterable[list[Json]], path: Path, restart_flags: Sequence[str] = ()) -> None:
    """`measured` must be lazy, so that each case runs in the session and is saved as it ends."""
    with Session(restart_flags=restart_flags).active() as session:
        for rows in measured:
            session.benchmarks.clear()
            with path.open("a") as out:
                out.write(render(rows, None, "jsonl"))
            for row in list(filter(has_problem, rows))[:1]:
                said = f"{row['input']}: {row['implementation']}: {row['message'][:240]}"
                print(printable(said), file=sys.stderr, flush=True)


def _calls(args: argparse.Namespace) -> int:
    require("torch")
    from kb_bench import calls

    if not (args.small or gpu.is_usable()):
        raise InvalidError("there is no GPU; `--small` checks on the simulator")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    done = {(row["file"], row["name"]) for row in report.read_rows([args.out])}
    due = [name for name in calls.SUITES[args.suite] if (args.suite, name) not in done]
    with untuned():
        _append((calls.measure(args.suite, name, args.small) for name in due), args.out)
    rows = [row for row in report.read_rows([args.out]) if row["file"] == args.suite]
    print(report.render(rows, markdown=True))
    return 1 if any(map(report.problems, rows)) else 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("kb_bench", _parser().parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
