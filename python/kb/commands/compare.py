"""Compare two sets of KernelIndex records, and fail on a regression.

The exit status is 1 if a case is missing, newly fails, or is slower beyond both the confidence
intervals and the threshold; 2 if a file is unusable; and otherwise 0.
"""

import argparse
import math
import sys
from dataclasses import asdict, fields
from pathlib import Path

from kb.results.tables import FORMATS, Column, format_rows, printable

_TABLE = [
    Column("name", "case"),
    Column("verdict"),
    Column("old_us", "old us", ".2f"),
    Column("new_us", "new us", ".2f"),
    Column("change_percent", "change", "{:+.1f}%"),
    Column("config_changes", "config"),
    Column("notes"),
]
_CHANGES_IN_TABLE = 6


def _percent(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} must be a percentage of 0 or more, such as 3%")
    if 0 < value < 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"write {value:g}% or {value * 100:g}% for {text!r}")
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for side in ("old", "new"):
        parser.add_argument(
            side, metavar=side.upper(), type=Path, help="a file or a folder of records, or -"
        )
    parser.add_argument(
        "--threshold",
        type=_percent,
        default=3.0,
        metavar="PERCENT",
        help="the change in time that still counts as the same (default: 3%%)",
    )
    parser.add_argument("--format", choices=FORMATS, default="table")


def run(args: argparse.Namespace) -> int:
    from kb.results.compare import REGRESSIONS, Comparison, compare, summary
    from kb.results.records import read_records

    found = compare(
        read_records(args.old), read_records(args.new), threshold_percent=args.threshold
    )
    rows = [{**asdict(row), "format_version": 1} for row in found]
    columns = [Column(field.name) for field in fields(Comparison)]
    if args.format == "table":
        columns = _TABLE
        for row in rows:
            if (more := len(row["config_changes"]) - _CHANGES_IN_TABLE) > 1:
                row["config_changes"][_CHANGES_IN_TABLE:] = [f"and {more} more"]
    sys.stdout.write(format_rows(rows, columns, args.format))
    for line in summary(found):
        print(printable(line), file=sys.stdout if args.format == "table" else sys.stderr)
    return int(any(row.verdict in REGRESSIONS for row in found))
