"""Runs kb-run on the simulator, and counts its results by operator."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from kb_bench.cases import InputError, Json

BUILD = Path(os.environ.get("KB_BUILD", Path(__file__).resolve().parents[2] / "build")).absolute()
KB_RUN = BUILD / "bin" / "kb-run"
STATUSES = ("passed", "failed", "error", "unsupported", "skipped")


def kb_run(arguments: Sequence[str | Path]) -> tuple[list[Json], str]:
    """Return the lines, and what kb-run last said if it crashed."""
    flags = ["--device", "sim", "--check-only", "--db", "none", "--format", "jsonl"]
    command = [str(word) for word in (KB_RUN, *flags, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 2:
        raise InputError(done.stderr.strip()[-1000:])
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.endswith("}")]
    for row in rows:
        row["message"] = row["message"].split(f"'{row['name']}': ", 1)[-1]
    if done.returncode in (0, 1):
        return rows, ""
    return rows, f"kb-run ended with status {done.returncode}: {done.stderr.strip()[:400]}"


def parameter_names() -> dict[str, list[str]]:
    """Of each operator that kb lists, such as "aten.bmm"."""
    listed = subprocess.run([KB_RUN, "--list-ops"], capture_output=True, text=True, check=True)
    calls = (line.partition(")")[0].partition("(") for line in listed.stdout.splitlines())
    return {op: [name.strip(" ?.*") for name in names.split(",")] for op, _, names in calls}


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
