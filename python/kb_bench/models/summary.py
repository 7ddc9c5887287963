"""Reads the results, and shows them as a table."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from kb.errors import InvalidError
from kb.results.tables import Column, format_rows
from kb_bench import report
from kb_bench.cases import Json
from kb_bench.models.cases import ALL_CASES, LARGE_CASES
from kb_bench.models.contenders import CONTENDERS

FORMAT_VERSION = 1
_COLUMNS = [
    Column("case"),
    Column("contender"),
    Column("status"),
    Column("latency_us", "time us", ".1f"),
    Column("speed", "speed", "{:.2f}x"),
    Column("host_us", "host us", ".0f"),
    Column("kernels_us", "kernels us", ".0f"),
    Column("launches"),
    Column("peak_mib", "peak MiB", ".1f"),
    Column("output", "error", ".2e"),
    Column("statistics", "of statistics", ".2e"),
    Column("first_call_s", "first call s", ".1f"),
    Column("compile_s", "kb's part", ".2f"),
    Column("warm_compile_s", "warm", ".2f"),
    Column("left", "left in PyTorch"),
    Column("message"),
]


def read(path: Path) -> dict[str, Json]:
    """Return the last row of each case. A line that was cut short counts as not measured."""
    rows = {}
    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if not isinstance(row, dict) or row.get("format_version") != FORMAT_VERSION:
            raise InvalidError(f"{path}:{number}: 'format_version' must be {FORMAT_VERSION}")
        rows[row["name"]] = row
    return rows


def speeds(row: Json) -> dict[str, float]:
    """Against the fastest baseline, however far from the reference its result is."""
    times = {name: x["latency_us"] for name, x in row["contenders"].items() if "latency_us" in x}
    baselines = [us for name, us in times.items() if CONTENDERS[name].is_baseline]
    return {name: min(baselines) / us for name, us in times.items()}


def has_problems(row: Json) -> bool:
    """A peer's wrong result is shown, and is not kb's problem."""
    return "message" in row or any(
        entry["status"] == "error" or (entry["status"] == "failed" and CONTENDERS[name].is_kb)
        for name, entry in row["contenders"].items()
    )


def render(rows: Iterable[Json]) -> str:
    lines: list[Json] = []
    in_inference, devices = defaultdict(list), set()
    for row in rows:
        if "message" in row:
            lines.append({"case": row["name"], "status": "error", "message": row["message"]})
        speed = speeds(row)
        for name, entry in row["contenders"].items():
            devices.add(row["environment"]["device"])
            line = {"case": row["name"], "contender": name, **entry, **entry.get("errors", {})}
            line |= {"speed": speed.get(name), "left": list(entry.get("left_in_pytorch", ()))}
            line["peak_mib"] = entry["peak_bytes"] / 2**20 if "peak_bytes" in entry else None
            line["message"] = entry.get("message", "").partition("\n")[0][:100]
            lines.append(line)
            if name in speed and entry["status"] == "passed" and not ALL_CASES[row["name"]].trains:
                in_inference[name].append(speed[name])
    means = [
        f"{name}: {statistics.geometric_mean(values):.2f}x in geometric mean over "
        f"{len(values)} inference cases\n"
        for name, values in in_inference.items()
        if not CONTENDERS[name].is_baseline
    ]
    return f"device: {', '.join(sorted(devices))}\n{format_rows(lines, _COLUMNS)}{''.join(means)}"


def markdown(rows: Sequence[Json]) -> str:
    """A line for each case. A cell of several figures has them in the contenders' order."""
    names = [name for name in CONTENDERS if any(name in row["contenders"] for row in rows)]
    table = [["case", *names, "speed-up", "launches", "peak MiB", "first call s", "check"]]
    means, notes = defaultdict(list), []
    for row in rows:
        entries = [row["contenders"].get(name, {}) for name in names]
        own, speed = row["contenders"].get("kb", {}), speeds(row).get("kb")
        if speed and own["status"] == "passed":
            learns = row["name"] in LARGE_CASES and LARGE_CASES[row["name"]].trains
            means["training" if learns else "forward"].append(speed)
        first_calls = (x.get("first_call_s", x.get("shared_first_call_s")) for x in entries)
        groups = [
            *([_figure(x.get("latency_us"))] for x in entries),
            [_figure(speed, "{:.2f}x")],
            [_figure(x.get("launches")) for x in entries],
            [_figure(x.get("peak_bytes"), unit=2**20) for x in entries],
            [_figure(None if row["small"] else x, "{:.1f}") for x in first_calls],
        ]
        table.append([row["name"], *map(", ".join, groups), own.get("status", "error")])
        for name, entry in {"all": row, **row["contenders"]}.items():
            left = [f"{operator} stays in PyTorch" for operator in entry.get("left_in_pytorch", ())]
            for note in filter(None, [entry.get("message"), *left]):
                notes.append(f"{row['name']}: {name}: {note[:240]}")
    for kind, values in means.items():
        mean = statistics.geometric_mean(values)
        notes.append(f"kb: {mean:.2f}x in geometric mean over {len(values)} {kind} cases")
    bullets = "".join(f"\n- {report.escape_markdown(note)}" for note in notes)
    return f"Times in microseconds.\n\n{report.render_table(table, markdown=True)}\n{bullets}\n"


def _figure(value: float | None, template: str = "{:.0f}", unit: int = 1) -> str:
    return "-" if value is None else template.format(value / unit)
