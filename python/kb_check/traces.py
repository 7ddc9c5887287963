"""Runs rows of traces, shrunk, against kb's own reference."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kb_bench import trace
from kb_bench.cases import Json
from kb_check.results import kb_run


def _stems(lines: Sequence[Json]) -> Iterator[str]:
    """The names that kb-run gives to the cases' files."""
    uses: Counter[str] = Counter()
    for line in lines:
        stem = re.sub("[^A-Za-z0-9-]", "_", line["name"][:120])
        uses[stem.lower()] += 1
        yield stem if uses[stem.lower()] == 1 else f"{stem}-{uses[stem.lower()]}"


def _run(
    rows: Sequence[trace.Row], max_work: float, *flags: str, dump: Path | None = None
) -> list[Json]:
    """A result for each row, in order. After a crash, it halves what is left.

    With `dump`, a result's field of that name is the folder of its tensors.
    """
    if not rows:
        return []
    with tempfile.TemporaryDirectory(prefix="kb-check-") as folder:
        path = Path(folder, "rows.txt")
        path.write_text(trace.as_text(rows))
        arguments = [str(path), "--shrink", "--max-work", f"{max_work:.0f}", *flags]
        own_dump = tempfile.mkdtemp(dir=dump) if dump else ""
        lines, crash = kb_run([*arguments, "--dump", own_dump] if dump else arguments)
        places = {row.line: place for place, row in enumerate(trace.read(path))}
    if dump:
        for line, stem in zip(lines, _stems(lines), strict=True):
            line["dump"] = f"{own_dump}/{stem}"
    results = {places[line["line"]]: line for line in lines}
    left = [place for place in range(len(rows)) if place not in results]
    if crash and len(rows) > 1:
        for half in (left[: len(left) // 2], left[len(left) // 2 :]):
            again = _run([rows[place] for place in half], max_work, *flags, dump=dump)
            results.update(zip(half, again, strict=True))
    missing = {"status": "error", "message": crash or "no result"}
    return [
        {"name": f"{row.op} {row.args}", **results.get(place, missing), "op": row.op}
        for place, row in enumerate(rows)
    ]


def run(
    rows: Sequence[trace.Row], max_work: float, *flags: str, dump: Path | None = None
) -> list[Json]:
    """A row that cannot be shrunk to `max_work` gets 30 times as much, and then 900 times."""
    lines = _run(rows, max_work, *flags, dump=dump)
    for factor in (30, 900):
        left = [place for place, line in enumerate(lines) if line["status"] == "skipped"]
        again = _run([rows[place] for place in left], max_work * factor, *flags, dump=dump)
        for place, line in zip(left, again, strict=True):
            lines[place] = line
    return lines
