"""Run a script's kb.Benchmark, or problems in KernelBench's format.

    kb bench softmax.py --only kb,triton --baseline torch --metrics latency,gbps
    kb bench KernelBench/level1 --out results --resume

A problem is a Python file with Model, get_inputs and get_init_inputs. It is code, and is run.
The exit status is 1 if an implementation was wrong or raised. docs/benchmarks.md has more.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kb.errors import InvalidError


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"is '{text}', must be names with commas between them")
    return names


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < 1e6:
            raise argparse.ArgumentTypeError(f"is {text}, must be above 0 and below a million")
        return value

    return number


#: Each is None unless it is given.
_FOR_PROBLEMS = ("workers", "timeout", "resume", "precision", "budget", "quick")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", metavar="PATH", help="a script, a problem, or a folder of problems")
    add(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="more problems; or the script's own, with -- before its name",
    )
    several: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    add("--only", **several, help="run these implementations, and the baseline")
    add("--baseline", metavar="NAME", help="compare with this implementation")
    add("--metrics", **several, help="latency, speedup, gbps, tflops, floor, accuracy, or yours")
    add("--format", choices=("table", "csv", "jsonl"), default="table")
    add("--out", type=Path, metavar="DIR", help="also write the rows there, for kb report")
    add = parser.add_argument_group("for problems").add_argument
    add("--workers", type=_positive(int), metavar="N", help="by default one for each GPU")
    add("--timeout", type=_positive(float), metavar="S", help="for each problem; by default 600")
    add("--resume", action="store_true", default=None, help="skip the problems that --out has")
    add("--precision", choices=("fp32", "fp16", "bf16"), help="by default fp32")
    add("--budget", type=_positive(float), metavar="S", help="tune each of kb's programs so long")
    add("--quick", action="store_true", default=None, help="check less, and time 20 calls")


def run(args: argparse.Namespace) -> int:
    from kb.bench import script
    from kb.bench.problems import command, files

    if files.holds_problems(Path(args.script)):
        return command.run(args)
    for name in _FOR_PROBLEMS:
        if getattr(args, name) is not None:
            raise InvalidError(
                f"--{name} is for problems, and {args.script} is no folder, nor a file with "
                "Model, get_inputs and get_init_inputs"
            )
    return script.run(args)
