"""Measures the tuner: its rate, its quality, and a whole trace cold and warm.

python -m kb_bench.tuning run bmm.csv --out tuning.json --work tuning/
python -m kb_bench.tuning plot tuning.json --out docs/images/tuning.svg

Parts:
  short   the guided search on a few shapes, for --short seconds each
  random  random search on the same shapes for as long, for the plot
  long    the guided search on the same shapes, for --long seconds each
  all     every row at --budget from an empty database, and then again
  triton  Triton's autotuner on one shape, with an empty cache

Flags after "--" go to kb-run. A run adds its parts to those that --out has.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kb import InvalidError, tool_path
from kb._files import write_whole
from kb_bench.arguments import among, new_parser, run_command
from kb_bench.cases import Json
from kb_bench.trace import as_text, distinct
from kb_bench.tuning_plot import draw

FORMAT_VERSION = 1
PARTS = ("short", "random", "long", "all", "triton")
_KEPT = ("name", "device", "status", "config", "latency_us", "floor_us", "compile_s", "tuning")


def sample_trace(path: Path, count: int) -> str:
    """The trace with only `count` of its distinct calls, evenly spaced through it."""
    rows = distinct([path])
    count = min(count, len(rows))
    return as_text([rows[(2 * i + 1) * len(rows) // (2 * count)] for i in range(count)])


def _tune(args: argparse.Namespace, name: str, trace: Path, *flags: str, db: str = "") -> Json:
    """Run kb-run once. Its database is new, unless `db` names an earlier run's."""
    database = args.work / f"{db or name}.db"
    if not db:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{database}{suffix}").unlink(missing_ok=True)
    kb_run = args.kb_run or tool_path("kb-run")
    command = [kb_run, trace, "--tune", "--no-shipped", "--format=jsonl", "--db", database]
    lines = args.work / f"{name}.jsonl"
    started = time.monotonic()
    with lines.open("w") as out:
        status = subprocess.run([*command, *flags, *args.flags], stdout=out, check=False).returncode
    wall_s = time.monotonic() - started
    rows = [json.loads(line) for line in lines.read_text().splitlines()]
    if status not in (0, 1) or not rows:
        raise RuntimeError(f"{name}: kb-run ended with status {status} after {len(rows)} cases")
    return {"wall_s": wall_s, "rows": [{k: row[k] for k in _KEPT if k in row} for row in rows]}


def _triton_rate() -> Json:
    """Time the first call of an autotuned matmul, which compiles and times every config."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        import torch
        import triton

        from kb_bench.triton_matmul import _kernel

        batch, m, n, k = 1024, 128, 128, 128
        a, b, c = (torch.rand((batch, m, k), dtype=torch.float16, device="cuda") for _ in range(3))

        def first_call_s(tiles: Sequence[tuple[int, int, int, int]]) -> float:
            configs = [
                triton.Config({"tile_m": tm, "tile_n": tn, "tile_k": tk}, num_stages=stages)
                for tm, tn, tk, stages in tiles
            ]
            tuned = triton.autotune(configs=configs, key=["m"])(_kernel)
            launch = tuned[lambda meta: (batch * (m // meta["tile_m"]) * (n // meta["tile_n"]),)]
            started = time.monotonic()
            launch(a, b, c, m, n, k, *a.stride(), *b.stride(), 1, 8, 1, 8, 8)
            torch.cuda.synchronize()
            return time.monotonic() - started

        # What Triton builds once for a process does not count against it.
        first_call_s([(32, 32, 32, 2), (32, 32, 64, 2)])
        sizes = (64, 128)
        tiles = [(x, y, z, s) for x in sizes for y in sizes for z in (32, 64) for s in (2, 3)]
        return {
            "version": triton.__version__,
            "configs": len(tiles),
            "seconds": first_call_s(tiles),
        }


def _run_part(args: argparse.Namespace, part: str) -> Json:
    if part == "triton":
        return {part: _triton_rate()}
    if part == "all":
        budget = f"--budget={args.budget}"
        programs = [f"--save-programs={args.work / 'programs'}"] if args.save_programs else []
        return {
            "cold": {"budget_s": args.budget, **_tune(args, "cold", args.trace, budget, *programs)},
            "warm": _tune(args, "warm", args.trace, budget, db="cold"),
        }
    shapes = args.trace
    if shapes.suffix != ".mlir":
        shapes = args.work / "shapes.txt"
        shapes.write_text(sample_trace(args.trace, args.shapes))
    budget_s = args.long if part == "long" else args.short
    flags = (
        f"--budget={budget_s}",
        f"--search={'random' if part == 'random' else 'guided'}",
        # With the same seed, the long search would only continue the short one.
        f"--search-seed={PARTS.index(part)}",
    )
    return {part: {"budget_s": budget_s, **_tune(args, part, shapes, *flags)}}


def _searches(part: Json) -> list[Json]:
    return [row["tuning"] for row in part["rows"] if "tuning" in row]


def _rate(part: Json) -> float:
    seconds = sum(search["seconds"] for search in _searches(part))
    run = sum(search["trials"] - search["duplicates"] for search in _searches(part))
    return float(run / seconds) if seconds else 0.0


def _ratio(part: Json, reference: Json) -> float | None:
    """Of the checked results' times, or the simulator's scores, in geometric mean."""

    def values(of: Json) -> dict[str, float]:
        return {
            row["name"]: value
            for row in of["rows"]
            if row["status"] == "passed"
            and (value := row.get("latency_us") or row.get("tuning", {}).get("best_score"))
        }

    ours, theirs = values(part), values(reference)
    ratios = [ours[name] / theirs[name] for name in ours if name in theirs]
    return statistics.geometric_mean(ratios) if ratios else None


def summarize(parts: Json) -> Json:
    summary: Json = {}
    for name in ("short", "cold"):
        if name in parts:
            rate = summary[f"{name}_candidates_per_s"] = _rate(parts[name])
            if triton := parts.get("triton"):
                summary[f"{name}_rate_over_triton"] = rate * triton["seconds"] / triton["configs"]
    for name, reference in (("short", "long"), ("random", "short")):
        if name in parts and reference in parts:
            summary[f"{name}_over_{reference}"] = _ratio(parts[name], parts[reference])
    if "cold" in parts:
        rows = [row for row in parts["warm"]["rows"] if "tuning" in row]
        ready_ms = [1e3 * (row["compile_s"] + row["tuning"]["seconds"]) for row in rows]
        summary |= {
            "cold_wall_s": parts["cold"]["wall_s"],
            "warm_wall_s": parts["warm"]["wall_s"],
            "warm_trials": sum(search["trials"] for search in _searches(parts["warm"])),
            "warm_median_ms_until_program": statistics.median(ready_ms) if ready_ms else None,
        }
    runs = [part for part in parts.values() if "rows" in part]
    summary["not_passed"] = sum(row["status"] != "passed" for run in runs for row in run["rows"])
    summary["failed_candidates"] = sum(len(s["failures"]) for run in runs for s in _searches(run))
    summary["drifted"] = sum(s["drifted"] for run in runs for s in _searches(run))
    return summary


def _read_parts(path: Path) -> Json:
    try:
        results = json.loads(path.read_bytes())
    except ValueError as error:
        raise InvalidError(f"{path}: not JSON: {error}") from error
    if not isinstance(results, dict) or results.get("format_version") != FORMAT_VERSION:
        raise InvalidError(f"{path}: field 'format_version' must be {FORMAT_VERSION}")
    return dict(results["parts"])


def _run(args: argparse.Namespace) -> None:
    parts = _read_parts(args.out) if args.out.exists() else {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        args.work = args.work or Path(scratch)
        args.work.mkdir(parents=True, exist_ok=True)
        for part in args.parts:
            parts |= _run_part(args, part)
            # Written after each part, so that a run that is cut short loses only one.
            results = {"summary": summarize(parts), "parts": parts}
            write_whole(args.out, json.dumps({"format_version": FORMAT_VERSION, **results}) + "\n")
    print(json.dumps(summarize(parts), indent=2))


def _plot(args: argparse.Namespace) -> None:
    svg = draw(_read_parts(args.results))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(args.out, svg)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kb_bench.tuning", __doc__)
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run", help="measure")
    run.set_defaults(command=_run)
    run.add_argument("trace", type=Path, help="or a graph file, of which all cases are tuned")
    run.add_argument("--out", type=Path, required=True, help="a JSON file")
    run.add_argument("--parts", type=among(PARTS), default=PARTS, help=",".join(PARTS))
    run.add_argument("--shapes", type=int, default=10, metavar="N")
    run.add_argument("--short", type=float, default=5, metavar="SECONDS")
    run.add_argument("--long", type=float, default=30, metavar="SECONDS")
    run.add_argument("--budget", type=float, default=4, metavar="SECONDS")
    run.add_argument("--work", type=Path, help="keep each run's database and lines here")
    run.add_argument("--save-programs", action="store_true", help="of 'all', under --work")
    run.add_argument("--kb-run", type=Path, help="by default the one beside this package")
    plot = commands.add_parser("plot", help="draw the parts 'short' and 'random'")
    plot.set_defaults(command=_plot)
    plot.add_argument("results", type=Path)
    plot.add_argument("--out", type=Path, default=Path("docs/images/tuning.svg"))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    own = words.index("--") if "--" in words else len(words)
    args = _parser().parse_args(words[:own])
    args.flags = words[own + 1 :]
    return run_command("kb_bench.tuning", args)


if __name__ == "__main__":
    sys.exit(main())
