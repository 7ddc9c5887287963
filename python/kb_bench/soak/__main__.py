"""Checks kb at length on a GPU. The exit status is 1 if anything failed or ran out of time.

python3 -m kb_bench.soak
python3 -m kb_bench.soak graphs --seed 2000
python3 -m kb_bench.soak graphs repeats --device sim --graphs 20 --runs 3
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from kb import InvalidError, tool_path
from kb_bench.arguments import new_parser, positive, run_command
from kb_bench.commands import Command, run_all
from kb_bench.soak.parts import PARTS, TIMED, Soak, UnavailableError
from kb_bench.soak.tally import Tally

_SHOWN_PROBLEMS = 10


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kb_bench.soak", __doc__)
    parser.epilog = "\n".join(f"{name:10} {part.__doc__}" for name, part in PARTS.items())
    parser.set_defaults(command=_soak)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="those below; by default all")
    add("--device", default="cuda", help="cuda, cuda:N or sim")
    add("--kb-run", type=Path, help="by default the one beside this package")
    add("--out", type=Path, default=Path("soak"), help="the folder for cases, results and logs")
    add("--seed", type=int, default=0, help="of the first graph, the inputs and the configs")
    add("--graphs", type=positive, default=2000)
    add("--elements", type=positive, help="in a graph's tensors; 2^20, or 2^12 if simulated")
    add("--configs", type=positive, default=4, help="for each edge case, beside the default")
    add("--runs", type=positive, default=1000, help="on each stream")
    jobs = max((os.cpu_count() or 1) // 2, 1)
    add("--jobs", type=positive, default=jobs, help="commands at once; one for two cores")
    add("--seconds", type=positive, default=1800, help="for all parts together")
    return parser


def _run_parts(soak: Soak, names: Sequence[str], jobs: int, deadline: float) -> list[Tally]:
    """Their commands share the GPU. Each part is reported when its last has ended."""
    tallies, start = {name: Tally() for name in names}, time.monotonic()
    part_of: dict[Command, str] = {}
    for name in names:
        try:
            part_of |= dict.fromkeys(PARTS[name](soak), name)
        except UnavailableError as reason:
            print(f"{name}: skipped, since {reason}", flush=True)
    for command, status in run_all(list(part_of), jobs, deadline):
        name = part_of.pop(command)
        tally = tallies[name]
        tally.add(command, status)
        if name not in part_of.values():
            for problem in tally.problems[:_SHOWN_PROBLEMS]:
                print(problem)
            counts = f"{tally.passed} passed, {len(tally.problems)} failed"
            print(f"{name}: {counts} (after {time.monotonic() - start:.0f} s)", flush=True)
    return list(tallies.values())


def _soak(args: argparse.Namespace) -> int:
    if unknown := [name for name in args.parts if name not in PARTS]:
        raise InvalidError(f"the part is '{unknown[0]}', must be one of {', '.join(PARTS)}")
    if args.seed < 0:
        raise InvalidError(f"--seed is {args.seed}, must be 0 or more")
    soak = Soak(
        kb_run=(args.kb_run or tool_path("kb-run")).absolute(),
        device=args.device,
        out=args.out.absolute(),
        seed=args.seed,
        graphs=args.graphs,
        most_elements=args.elements or (2**12 if args.device == "sim" else 2**20),
        configs=args.configs,
        runs=args.runs,
    )
    names, deadline = list(dict.fromkeys(args.parts or PARTS)), time.monotonic() + args.seconds
    soak.out.mkdir(parents=True, exist_ok=True)
    tallies = _run_parts(soak, [x for x in names if x not in TIMED], args.jobs, deadline)
    tallies += _run_parts(soak, [x for x in names if x in TIMED], 1, deadline)
    passed, failed = sum(x.passed for x in tallies), sum(len(x.problems) for x in tallies)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("kb_bench.soak", _parser().parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
