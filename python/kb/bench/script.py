"""`kb bench`: runs a script, and every benchmark that it builds."""

import argparse
import contextlib
import runpy
import sys
import traceback
from pathlib import Path

from kb._files import write_new
from kb.bench.benchmark import require_known
from kb.bench.rows import has_problem, render
from kb.bench.session import Session
from kb.errors import Error, InvalidError


def _run_script(path: Path, arguments: list[str], command: Session) -> None:
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    # A script's own output must not end up among the rows.
    with command.active(), contextlib.redirect_stdout(sys.stderr):
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as exit:
            if exit.code:
                raise InvalidError(f"{path} exited with {exit.code!r}") from None
        if not command.benchmarks:
            raise InvalidError(f"{path} builds no kb.Benchmark")
        _check_names(command)
        for benchmark in command.benchmarks:
            if not benchmark._has_run:
                benchmark.run()


def _check_names(command: Session) -> None:
    names = [name for each in command.benchmarks for name in each._implementations]
    require_known("implementation", filter(None, [*(command.only or ()), command.baseline]), names)
    metrics = [name for each in command.benchmarks for name in each._metric_names()]
    require_known("metric", command.metrics or (), metrics)


def run(args: argparse.Namespace) -> int:
    script, out = Path(args.script), args.out and args.out.absolute()
    if not script.is_file():
        raise InvalidError(f"{script}: there is no such file")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    command = Session(args.only, args.baseline, args.metrics)
    try:
        _run_script(script, args.arguments, command)
    except Error:
        raise
    except Exception:
        traceback.print_exc()
        return 2
    finally:
        if command.rows and out:
            write_new(out, script.stem, ".jsonl", render(command.rows, None, "jsonl"))
        if command.rows:
            print(render(command.rows, list(dict.fromkeys(command.shown)), args.format), end="")
    return int(any(map(has_problem, command.rows)))
