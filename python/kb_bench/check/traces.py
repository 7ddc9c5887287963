"""Runs rows of traces, shrunk, against kb's own reference."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kb_bench import trace
from kb_bench.cases import Json
from kb_bench.check.results import kb_run, past_crashes


def _stems(lines: Sequence[Json]) -> Iterator[str]:
    """The names that kb-run gives to the cases' files."""
    uses: Counter[str] = Counter()
    for line in lines:
        stem = re.sub("[^A-Za-z0-9-]", "_", line["name"][:120])
        uses[stem.lower()] += 1
        yield stem if uses[stem.lower()] == 1 else f"{stem}-{uses[stem.lower()]}"


def _run(
    max_work: float, flags: Sequence[str], dump: Path | None, rows: Sequence[trace.Row]
) -> tuple[dict[int, Json], str]:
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
    return {places[line["line"]]: line for line in lines}, crash


def run(
    rows: Sequence[trace.Row], max_work: float, *flags: str, dump: Path | None = None
) -> list[Json]:
    """A result for each row. With `dump`, its field of that name is the folder of its tensors.

    A row that cannot be shrunk to `max_work` gets 30 times as much, and then 900 times.
    """
    lines: list[Json] = [{"status": "skipped"} for _ in rows]
    for factor in (1, 30, 900):
        left = [place for place, line in enumerate(lines) if line["status"] == "skipped"]
        again = past_crashes(partial(_run, max_work * factor, flags, dump), [rows[i] for i in left])
        for place, line in zip(left, again, strict=True):
            row = rows[place]
            lines[place] = {"name": f"{row.op} {row.args}", **line, "op": row.op}
    return lines
