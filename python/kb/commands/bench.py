"""Run the benchmarks that a Python script builds with kb.Benchmark.

    kb bench softmax.py --only kb,triton --baseline torch --metrics latency,gbps

The exit status is 1 if an implementation was wrong or raised. docs/benchmarks.md has more.
"""

import argparse
from pathlib import Path
from typing import Any


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"is '{text}', must be names with commas between them")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", metavar="SCRIPT.py")
    add("arguments", nargs="*", metavar="ARGUMENT", help="for the script; put -- before its name")
    several: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    add("--only", **several, help="run these implementations, and the baseline")
    add("--baseline", metavar="NAME", help="compare with this implementation")
    add("--metrics", **several, help="latency, speedup, gbps, tflops, floor, accuracy, or yours")
    add("--format", choices=("table", "csv", "jsonl"), default="table")
    add("--out", type=Path, metavar="DIR", help="also write the rows there, for kb report")


def run(args: argparse.Namespace) -> int:
    from kb.bench import script

    return script.run(args)
