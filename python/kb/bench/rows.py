"""A benchmark's rows, and how they are shown."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from kb.bench.entrant import Row
from kb.bench.inputs import Input
from kb.results.tables import Column, format_rows, printable

#: Rises when a field changes its meaning or goes away.
FORMAT_VERSION = 1

#: From a row, its input and the implementation's results, to a number or a text.
Metric = Callable[[Row, Input, Sequence[Any]], Any]

BUILT_IN = {
    "latency": Column("latency_us", "time us", ".2f"),
    "speedup": Column("speedup", "speed-up", "{:.2f}x"),
    "gbps": Column("gb_per_s", "GB/s", ".1f"),
    "tflops": Column("tflop_per_s", "TFLOP/s", ".3g"),
    "floor": Column("floor_share", "floor", ".0%"),
    "accuracy": Column("max_error", "max error", ".2g"),
}


def new_row(
    benchmark: str, input: Input, implementation: str, is_baseline: bool, status: str, message: str
) -> Row:
    unknown = "device timer latency_us speedup gb_per_s tflop_per_s floor_us floor_share max_error"
    return {
        "format_version": FORMAT_VERSION,
        "benchmark": benchmark,
        "input": input.name,
        "implementation": implementation,
        "baseline": is_baseline,
        "status": status,
        "message": message,
        **dict.fromkeys([*unknown.split(), "bytes", "flops"]),
        "calls": input.calls,
        "metrics": {},
    }


def add_rates(row: Row, baseline: Row) -> None:
    if not (time_us := row["latency_us"]):
        return
    row["gb_per_s"] = row["bytes"] / time_us / 1e3
    if baseline["latency_us"]:
        row["speedup"] = baseline["latency_us"] / time_us
    if row["flops"]:
        row["tflop_per_s"] = row["flops"] / time_us / 1e6
    if row["floor_us"] and row["timer"] != "host":
        row["floor_share"] = row["floor_us"] / time_us


def has_problem(row: Row) -> bool:
    return row["status"] in ("failed", "error")


def _means(rows: Sequence[Row]) -> str:
    speedups: dict[str, list[float]] = {}
    for row in rows:
        if row["speedup"] and not row["baseline"]:
            speedups.setdefault(row["implementation"], []).append(row["speedup"])
    return "".join(
        f"{printable(name)}: {statistics.geometric_mean(values):.2f}x the baseline's speed, "
        f"in geometric mean over {len(values)} inputs\n"
        for name, values in speedups.items()
        if len(values) > 1
    )


def render(rows: Sequence[Row], metrics: Sequence[str] | None, format: str) -> str:
    """`metrics` are the columns to show, by default all. A table is split by benchmark."""
    own = {name: Column(name) for row in rows for name in row["metrics"]}
    known = BUILT_IN | own
    columns = [
        *map(Column, ("input", "implementation", "status")),
        *(known[name] for name in (known if metrics is None else metrics) if name in known),
        *map(Column, ("timer", "message")),
    ]
    if format == "jsonl":
        return format_rows(rows, (), format)
    flat = [row | row["metrics"] for row in rows]
    if format == "csv":
        return format_rows(flat, [Column("benchmark"), *columns, Column("baseline")], format)
    sections: dict[str, list[Row]] = {}
    for row in flat:
        brief = row["message"].partition("\n")[0]
        sections.setdefault(row["benchmark"], []).append(row | {"message": brief})
    return "\n".join(
        f"{printable(name)}\n{format_rows(section, columns, format)}"
        + (_means(section) if BUILT_IN["speedup"] in columns else "")
        for name, section in sections.items()
    )
