"""Write one HTML page of the results in a folder.

It reads what `kb-run --out DIR` and `kb bench --out DIR` write, the lines of
`kb-run --format jsonl`, and any KernelIndex records. The exit status is 1 if a damaged file
was left out, and 2 if there is nothing to show.
"""

import argparse
import sys
from pathlib import Path

from kb._files import write_whole
from kb.errors import InvalidError
from kb.results.tables import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="DIR", type=Path, nargs="+", help="a folder or a file")
    parser.add_argument(
        "--out", "-o", type=Path, metavar="FILE", help="by default report.html in the first folder"
    )
    parser.add_argument("--title", default="kb results")


def run(args: argparse.Namespace) -> int:
    from kb.results.entries import read_entries
    from kb.results.page import render

    problems: list[str] = []
    entries = read_entries(args.paths, problems)
    for problem in problems:
        print(f"kb: warning: {printable(problem)}", file=sys.stderr)
    if not entries:
        raise InvalidError(
            f"{', '.join(map(str, args.paths))}: holds no results; `kb-run --out DIR` writes them"
        )
    first = args.paths[0]
    out = args.out or (first if first.is_dir() else first.parent) / "report.html"
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, render(entries, args.title, problems))
    print(printable(str(out)))
    return int(bool(problems))
