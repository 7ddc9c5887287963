"""Turns the benchmark's rows into tables, as plain text or Markdown."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from pathlib import Path

from kb.bench.rows import FORMAT_VERSION, has_problem
from kb.errors import InvalidError
from kb_bench.cases import Json, read_lines

_GROUPS = ("kb", "peers", "streams")

Table = list[list[str]]
TimeOf = Callable[[Json], float | None]


def read_rows(paths: Iterable[Path]) -> list[Json]:
    """One for each case, with the loader's rows by group and name. Its last measurement counts."""
    rows: dict[tuple[str, str], Json] = {}
    for path in paths:
        for place, line in read_lines(path):
            try:
                key = line["file"], line["input"]
                if line["format_version"] != FORMAT_VERSION:
                    raise KeyError
                if line["baseline"]:
                    rows[key] = {"file": key[0], "name": key[1], "op": line["benchmark"]}
                    rows[key] |= {"calls": line["calls"], **{group: {} for group in _GROUPS}}
                rows[key][line["group"]][line["implementation"]] = line
                rows[key] |= {field: line.get(field) for field in ("floor_us", "stream_us")}
            except (KeyError, TypeError):
                message = f"{place}: not a result of kb_bench run, of version {FORMAT_VERSION}"
                raise InvalidError(message) from None
    return list(rows.values())


def _gpu_us(entry: Json) -> float | None:
    return None if entry.get("timer") == "host" else entry.get("latency_us")


def _time_of(group: str, name: str) -> TimeOf:
    return lambda row: _gpu_us(row[group].get(name, {}))


def _best_peer_us(row: Json) -> float | None:
    return min(filter(None, (_time_of("peers", name)(row) for name in row["peers"])), default=None)


_floor_us: TimeOf = itemgetter("floor_us")


def _ratio(over: TimeOf, under: TimeOf, row: Json) -> float | None:
    above, below = over(row), under(row)
    return above / below if above and below else None


def _names(rows: Sequence[Json], group: str) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row[group]))


def _short_name(row: Json) -> str:
    name: str = row["name"]
    return name if len(name) <= 56 else f"{name[:36]}..{name[-18:]}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _cell(entry: Json) -> str:
    if entry and has_problem(entry):
        return str(entry["status"]).upper()
    return _number(_gpu_us(entry)) + ("*" if entry.get("timer") == "events" else "")


def case_table(rows: Sequence[Json]) -> Table:
    """Times in microseconds, then the ratios of the first run of kb."""
    columns = [(group, name) for group in ("kb", "peers") for name in _names(rows, group)]
    first = _time_of(*columns[0])
    streams = _names(rows, "streams")
    table = [["case", *(name for _, name in columns), "floor", *streams, "speed-up", "/floor"]]
    for row in rows:
        figures = (
            _floor_us(row),
            *(_time_of("streams", name)(row) for name in streams),
            _ratio(_best_peer_us, first, row),
            _ratio(first, _floor_us, row),
        )
        cells = (_cell(row[group].get(name, {})) for group, name in columns)
        table.append([_short_name(row), *cells, *map(_number, figures)])
    return table


def _ratio_line(
    title: str, rows: Sequence[Json], over: TimeOf, under: TimeOf, *, is_speedup: bool
) -> Table:
    """One line, or none if no case has both times."""
    ratios = [(ratio, row) for row in rows if (ratio := _ratio(over, under, row))]
    if not ratios:
        return []
    logs = [math.log(ratio) for ratio, _ in ratios]
    means = statistics.fmean(logs), statistics.fmean(logs, [row["calls"] for _, row in ratios])
    worst, worst_row = (min if is_speedup else max)(ratios, key=lambda pair: pair[0])
    figures = (f"{value:.3f}" for value in (*map(math.exp, means), worst))
    return [[title, f"{len(ratios)}/{len(rows)}", *figures, _short_name(worst_row)]]


def summary_table(rows: Sequence[Json]) -> Table:
    labels, peers = _names(rows, "kb"), _names(rows, "peers")
    rivals = {name: _time_of("peers", name) for name in peers}
    if len(peers) > 1:
        rivals["the best peer"] = _best_peer_us
    table = [["ratio", "cases", "geomean", "by calls", "worst", "worst case"]]
    for label in labels:
        own = _time_of("kb", label)
        for name, rival in rivals.items():
            title = f"{label}: speed-up over {name}"
            table += _ratio_line(title, rows, rival, own, is_speedup=True)
        table += _ratio_line(f"{label} / floor", rows, own, _floor_us, is_speedup=False)
        if label != labels[0]:
            first = _time_of("kb", labels[0])
            table += _ratio_line(f"{label} / {labels[0]}", rows, own, first, is_speedup=False)
    streams = itemgetter("stream_us"), _time_of("streams", "neg")
    return table + _ratio_line("kb's stream / torch.neg", rows, *streams, is_speedup=False)


def problems(row: Json) -> list[str]:
    entries = [(f"{g} {name}: ", entry) for g in _GROUPS for name, entry in row[g].items()]
    return [
        f"{_short_name(row)}: {who}{entry['status']}: {' '.join(entry['message'].split())[:240]}"
        for who, entry in entries
        if has_problem(entry)
    ]


def _notes(rows: Sequence[Json]) -> list[str]:
    notes = []
    for label in _names(rows, "kb"):
        times_s = [s for row in rows if (s := row["kb"].get(label, {}).get("compile_s"))]
        if times_s:
            notes.append(f"{label}: the median compile time is {statistics.median(times_s):.3f} s")
    if any(
        entry.get("timer") == "events" for row in rows for g in _GROUPS for entry in row[g].values()
    ):
        notes.append(
            "A time with * cannot be captured in a graph, so events around one call measured it"
        )
    unchecked = sum(all(e["status"] != "passed" for e in row["peers"].values()) for row in rows)
    if unchecked:
        notes.append(f"Cases that only kb-run checked, as no peer computes them: {unchecked}")
    return notes + [problem for row in rows for problem in problems(row)]


def escape_markdown(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*_[]<>|&" else c for c in " ".join(text.split()))


def render_table(table: Table, markdown: bool) -> str:
    if markdown:
        lines = [[escape_markdown(cell) for cell in line] for line in table]
        lines.insert(1, ["---", *["---:"] * (len(table[0]) - 1)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        " ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in table
    )


def render(
    rows: Sequence[Json], *, markdown: bool, with_cases: bool = True, together: bool = False
) -> str:
    """A section for each operator, or one for all `together`."""
    sections: dict[str, list[Json]] = {}
    for row in rows:
        sections.setdefault("All operators" if together else row["op"], []).append(row)
    escape: Callable[[str], str] = escape_markdown if markdown else str
    blocks = []
    for op, section in sections.items():
        blocks.append("### " + escape(op))
        if with_cases:
            blocks += ["Times in microseconds.", render_table(case_table(section), markdown)]
        blocks.append(render_table(summary_table(section), markdown))
        blocks.append("\n".join(f"- {escape(note)}" for note in _notes(section)))
    return "\n\n".join(filter(None, blocks))
