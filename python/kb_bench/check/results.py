"""Runs kb-run on the simulator, and counts its results by operator."""

import json
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kb import tool_path
from kb.errors import InvalidError
from kb_bench.cases import Json, T

STATUSES = ("passed", "failed", "error", "unsupported", "skipped")


def kb_run(arguments: Sequence[str | Path]) -> tuple[list[Json], str]:
    """Return the lines, and what kb-run last said if it crashed."""
    flags = ["--device", "sim", "--check-only", "--db", "none", "--format", "jsonl"]
    command = [tool_path("kb-run"), *flags, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 2:
        raise InvalidError(done.stderr.strip()[-1000:])
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.endswith("}")]
    for row in rows:
        row["message"] = row["message"].split(f"'{row['name']}': ", 1)[-1]
    if done.returncode in (0, 1):
        return rows, ""
    return rows, f"kb-run ended with status {done.returncode}: {done.stderr.strip()[:400]}"


def past_crashes(
    run: Callable[[Sequence[T]], tuple[dict[int, Json], str]], cases: Sequence[T]
) -> list[Json]:
    """A result for each case, in order. `run` gives some by their places, and why it crashed.

    After a crash, what is left is halved until the case behind it is alone.
    """
    results, crash = run(cases) if cases else ({}, "")
    left = [place for place in range(len(cases)) if place not in results]
    if crash and len(cases) > 1:
        for half in (left[: len(left) // 2], left[len(left) // 2 :]):
            results.update(zip(half, past_crashes(run, [cases[i] for i in half]), strict=True))
    missing = {"status": "error", "message": crash or "no result"}
    return [results.get(place, missing) for place in range(len(cases))]


def problems(rows: Iterable[Json], statuses: Sequence[str] = ("failed", "error")) -> list[str]:
    return [
        f"{row['name']}: {row['status']}: {' '.join(row['message'].split())[:300]}"
        for row in rows
        if row["status"] in statuses
    ]


def count_passed(rows: Iterable[Json]) -> int:
    return sum(row["status"] == "passed" for row in rows)


def render(rows: Sequence[Json], *, verbose: bool = False) -> str:
    """Counts by operator, each failure, and the commonest reasons why cases did not run."""
    counts: dict[str, Counter[str]] = {}
    for row in rows:
        counts.setdefault(row["op"], Counter())[row["status"]] += 1
    lines = [f"{'operator':40}" + "".join(f"{status:>12}" for status in STATUSES) + "   share"]
    for op, count in [*sorted(counts.items()), ("all", sum(counts.values(), Counter[str]()))]:
        cells = "".join(f"{count[status] or '-':>12}" for status in STATUSES)
        lines.append(f"{op:40}{cells}{count['passed'] / max(count.total(), 1):8.1%}")
    total = lines.pop()
    lines += ["", *problems(rows, STATUSES[1:] if verbose else STATUSES[1:3])]
    if not verbose:
        reasons = Counter(row["message"][:160] for row in rows if row["status"] in STATUSES[3:])
        lines += [f"{count:5} did not run: {reason}" for reason, count in reasons.most_common(40)]
    return "\n".join([*lines, "", total])
