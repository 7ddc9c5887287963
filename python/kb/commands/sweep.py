"""Spread kb-run's cases over this machine's GPUs, or over those of a Ray cluster.

    kb sweep cases/demo/* --tune --out results
    kb sweep trace.csv --tune --ray auto

Each case is reported once. Those of a lost worker run again. docs/sweeps.md has more.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

_SWITCHES = (
    "shrink signed tf32 sim-reverse check-only all-configs tune retune no-cache no-shipped explain"
)
_WITH_VALUES = (
    "case preset op max-work seed arch protocol max-configs budget config search search-seed jobs"
)


def _at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < 1e9:
            raise argparse.ArgumentTypeError(f"is {text}, must be from {least} to a billion")
        return kind(text)

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="case files, traces and graphs")
    add("--ray", metavar="auto|HOST:PORT", help="use this cluster, which must be running")
    add("--device", choices=("auto", "cuda", "sim"), default="auto", help="GPUs if there are any")
    add("--workers", type=_at_least(1, int), metavar="N", help="run at most N cases at once")
    add("--retries", type=_at_least(0, int), default=2, metavar="N", help="of a lost case (2)")
    add(
        "--timeout",
        type=_at_least(1, float),
        default=3600,
        metavar="SECONDS",
        help="a worker that reports no case for so long is lost (3600)",
    )

    add = parser.add_argument_group("as in kb-run").add_argument
    add("--format", choices=("table", "csv", "jsonl"), default="table")
    add("--out", type=Path, metavar="DIR")
    add("--save-programs", type=Path, metavar="DIR")
    add("--db", metavar="PATH|none")
    add("--define", action="append", default=[], metavar="FILE.kb")
    parser.set_defaults(flags=[])
    for name in _SWITCHES.split():
        add(f"--{name}", dest="flags", action="append_const", const=f"--{name}")
    for name in _WITH_VALUES.split():
        spell = partial("--{}={}".format, name)
        add(f"--{name}", dest="flags", action="append", type=spell, metavar="X")


def run(args: argparse.Namespace) -> int:
    from kb.sweep.command import sweep

    return sweep(args)
