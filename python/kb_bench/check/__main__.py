"""Checks kb on the simulator. The exit status is 1 after a wrong value or an error.

python -m kb_bench.check onnx --op Softmax
python -m kb_bench.check pytorch cases/aten.txt
python -m kb_bench.check traces TRACES
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from kb._files import write_whole
from kb._install import require
from kb.errors import InvalidError
from kb_bench import trace
from kb_bench.arguments import new_parser, run_command
from kb_bench.cases import Json, sample
from kb_bench.check import onnx_tests, results, traces


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kb_bench.check", __doc__)
    commands = parser.add_subparsers(required=True, dest="oracle")
    parser.set_defaults(command=_report)
    onnx = commands.add_parser("onnx", help="run ONNX's node tests")
    pytorch = commands.add_parser("pytorch", help="compare trace rows, shrunk, with PyTorch")
    sweep = commands.add_parser("traces", help="compare trace rows, shrunk, with kb's reference")
    for command in (pytorch, sweep):
        command.add_argument("traces", type=Path, nargs="+", help="files, or folders of them")
        command.add_argument("--sample", type=int, metavar="N", help="draw N rows")
        command.add_argument("--each", type=int, metavar="N", help="draw N rows of each operator")
        command.add_argument("--seed", type=int, default=0)
        command.add_argument("--max-work", type=float, default=2e4, metavar="N")
    for command in (onnx, pytorch, sweep):
        command.add_argument("--op", type=trace.names, default=[], help="only these operators")
        command.add_argument("--verbose", action="store_true", help="list all that did not pass")
        command.add_argument("--out", type=Path, help="write each result as a line of JSON")
    return parser


def _run(args: argparse.Namespace) -> list[Json]:
    if args.oracle == "onnx":
        require("onnx")
        return onnx_tests.run(args.op)
    rows = trace.distinct(args.traces)
    rows = [r for r in rows if trace.select(r.op, args.op)]
    ops = dict.fromkeys(row.op for row in rows)
    rows = [r for op in ops for r in sample([r for r in rows if r.op == op], args.each, args.seed)]
    rows = sample(rows, args.sample, args.seed)
    if args.oracle == "traces":
        return traces.run(rows, args.max_work)
    # The other commands work without PyTorch.
    require("torch")
    from kb_bench.check import pytorch

    return pytorch.run(rows, args.max_work)


def _report(args: argparse.Namespace) -> int:
    if not (rows := _run(args)):
        raise InvalidError("nothing is selected")
    if args.out:
        write_whole(args.out, "".join(json.dumps(row) + "\n" for row in rows))
    print(results.render(rows, verbose=args.verbose))
    return 1 if results.problems(rows) else 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("kb_bench.check", _parser().parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
