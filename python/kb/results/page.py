"""One HTML page that needs no other file and no network."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from itertools import starmap
from statistics import geometric_mean
from xml.etree.ElementTree import Element, tostring

from kb.results import charts
from kb.results.charts import Linked
from kb.results.entries import Entry, ratio
from kb.results.markup import Child, figure, scaled, tag
from kb.results.shares import SHARE_FORMAT, shares_of
from kb.results.text import Json, number_at, objects_at, text_at

_NEUTRAL = ("skipped", "unsupported", "unchecked")


def _section(title: str, *children: Child) -> Element:
    return tag("section", tag("h2", title), children, id=title.lower().replace(" ", "-"))


def _note(text: str) -> Element:
    return tag("p", text, class_="note")


def _status(entry: Entry) -> Element:
    style = "good" if entry.status == "passed" else "plain" if entry.status in _NEUTRAL else "bad"
    return tag("span", entry.status.replace("_", " "), class_=f"status {style}")


def _cell(value: Child | float, show: Callable[[float], str] = figure) -> Element:
    if isinstance(value, int | float):
        return tag("td", show(value), class_="number", data_value=repr(value))
    return tag("td", value)


def _table(columns: dict[str, list[Element]], **attributes: object) -> Element:
    """Empty columns are left out."""
    kept = {k: cells for k, cells in columns.items() if any(c.text or len(c) for c in cells)}
    head = (
        tag(
            "th",
            tag("button", title, type="button"),
            scope="col",
            class_="number" if any(cell.get("class") for cell in cells) else None,
        )
        for title, cells in kept.items()
    )
    body = (tag("tr", row) for row in zip(*kept.values(), strict=True))
    table = tag("table", tag("thead", tag("tr", head)), tag("tbody", body), **attributes)
    return tag("div", table, class_="scroll")


def _table_of(objects: Sequence[Json]) -> Element:
    """A column for each field, under the name that the manual gives it."""

    def cell(item: Json, key: str) -> Element:
        if isinstance(item.get(key), list):
            return _cell(", ".join(map(str, item[key])))
        number = number_at(item, key)
        return _cell(text_at(item, key) if number is None else number)

    keys = dict.fromkeys(key for item in objects for key in item)
    if "kernel" in keys:
        # It is shown with the kernel.
        keys.pop("config", None)
    return _table({key.replace("_", " "): [cell(item, key) for item in objects] for key in keys})


def _speedups_by_rival(linked: Sequence[Linked]) -> dict[str, list[tuple[Linked, float]]]:
    groups = defaultdict(list)
    for entry, link in linked:
        if entry.speedup:
            groups[f"{entry.implementation} over {entry.over}"].append(
                ((entry, link), entry.speedup)
            )
    return groups


def _tiles(linked: Sequence[Linked]) -> Iterator[Element]:
    def tile(value: str, meaning: str, style: str = "") -> Element:
        return tag("div", tag("b", value), tag("span", meaning), class_=f"tile {style}".strip())

    counts = Counter(entry.status for entry, _ in linked)
    yield tile(f"{counts.pop('passed', 0)} of {len(linked)}", "passed")
    for status, count in counts.items():
        yield tile(str(count), status.replace("_", " "), "" if status in _NEUTRAL else "bad")
    for race, rows in list(_speedups_by_rival(linked).items())[:4]:
        yield tile(f"{geometric_mean(value for _, value in rows):.2f}x", race)
    if shares := [e.floor_share for e, _ in linked if e.floor_share and e.implementation == "kb"]:
        yield tile(f"{geometric_mean(shares):.0%}", "of the floor's speed, for kb")


def _speedups(linked: Sequence[Linked]) -> Element:
    figures = []
    for race, rows in _speedups_by_rival(linked).items():
        mean = f"{race}: {geometric_mean(value for _, value in rows):.2f}x in geometric mean"
        figures.append(tag("figure", tag("figcaption", mean), charts.bars(rows, "{:.2f}x", 1)))
    if shares := [((e, link), e.floor_share) for e, link in linked if e.floor_share]:
        caption = tag("figcaption", "The floor's time over the time taken")
        figures.append(tag("figure", caption, charts.bars(shares, "{:.0%}", 1)))
    if not figures:
        return _section("Speed-ups", _note("None: these need a baseline, or a run with --tune."))
    return _section("Speed-ups", tag("div", figures, class_="figures"))


def _shares(entries: Sequence[Entry]) -> list[Element]:
    if not (rows := shares_of(entries)):
        return []
    columns = {
        title: [_cell(row.get(title), SHARE_FORMAT.format) for row in rows]
        for title in dict.fromkeys(title for row in rows for title in row)
    }
    note = "The share of all problems that kb gets right, and also runs so many times as fast."
    return [_section("Problems", _note(note), _table(columns))]


def _rooflines(linked: Sequence[Linked]) -> Element:
    by_device = defaultdict(list)
    for entry, link in linked:
        if entry.status == "passed":
            by_device[entry.device or "an unnamed device"].append((entry, link))
    figures = [
        drawn
        for device, rows in by_device.items()
        for drawn in (charts.roofline(rows, device), charts.bandwidth(rows, device))
        if drawn is not None
    ]
    note = "A thin line leads from each point to where it would lie at its floor."
    if not figures:
        note = "No result has both a time and its bytes, so this shows what each case asks for."
        for caption, spec, amounts in (
            ("Kilobytes that must move", "{:,.1f}", [ratio(e.bytes, 1000) for e, _ in linked]),
            ("Flops a byte", "{:,.2f}", [ratio(e.flops, e.bytes) for e, _ in linked]),
        ):
            if pairs := [(row, value) for row, value in zip(linked, amounts, strict=True) if value]:
                bars = charts.bars(pairs, spec, None)
                figures.append(tag("figure", tag("figcaption", caption), bars))
    return _section("Roofline", _note(note), tag("div", figures, class_="figures"))


def _tuning(linked: Sequence[Linked]) -> Element:
    figures = []
    for entry, link in linked:
        searches = [(entry.tuning, "")]
        searches += [
            (s, f" · kernel {text_at(s, 'kernel')}") for s in objects_at(entry.tuning, "kernels")
        ]
        for search, suffix in searches:
            title = tag("a", entry.label + suffix, href=link, title=entry.label + suffix)
            if (drawn := charts.tuning_curve(search, title)) is not None:
                figures.append(drawn)
    note = "The dashed line is the untuned config." if figures else "None: nothing was searched."
    return _section("Tuning curves", _note(note), tag("div", figures, class_="figures curves"))


def _sizes(linked: Sequence[Linked]) -> list[Element]:
    curves = (charts.size_curve(e.sizes, tag("a", e.label, href=link)) for e, link in linked)
    figures = tag("div", (x for x in curves if x is not None), class_="figures curves")
    return [_section("Time against size", figures)] if len(figures) else []


def _results(linked: Sequence[Linked]) -> Element:
    entries = [entry for entry, _ in linked]

    def cells(
        value: Callable[[Entry], Child | float], show: Callable[[float], str] = figure
    ) -> list[Element]:
        return [_cell(value(entry), show) for entry in entries]

    def unless_all_equal(value: Callable[[Entry], str]) -> list[Element]:
        return cells(value) if len(set(map(value, entries))) > 1 else []

    columns = {
        "Case": [_cell(tag("a", entry.name, href=link)) for entry, link in linked],
        "Operator": cells(lambda e: e.group),
        "Implementation": unless_all_equal(lambda e: e.implementation),
        "Device": unless_all_equal(lambda e: e.device),
        "Status": cells(_status),
        "Time, µs": cells(lambda e: e.latency_us),
        "Speed-up": cells(lambda e: e.speedup, "{:.2f}x".format),
        "Floor, µs": cells(lambda e: e.floor_us),
        "Of floor": cells(lambda e: e.floor_share, "{:.0%}".format),
        "GB/s": cells(lambda e: ratio(ratio(e.bytes, e.latency_us), 1e3)),
        "TFLOP/s": cells(lambda e: ratio(ratio(e.flops, e.latency_us), 1e6)),
        "Bytes": cells(lambda e: e.bytes, scaled),
        "Launches": cells(lambda e: e.launches),
        "Max error": cells(lambda e: e.max_error),
    }
    for name in dict.fromkeys(name for entry in entries for name in entry.metrics):
        title = f"{name} (metric)" if name in columns else name
        columns[title] = [_cell(entry.metrics.get(name)) for entry in entries]
    search = tag("input", id="filter", type="search", placeholder="Filter", aria_label="Filter")
    return _section("Results", search, _table(columns, id="cases"))


def _kernel(number: int, kernel: Json) -> Iterator[Child]:
    names = dict.fromkeys(text_at(kernel, key) for key in ("name", "schedule"))
    yield tag("h4", " · ".join([f"Kernel {number}", *filter(None, names)]))
    knobs = filter(None, text_at(kernel, "config").split(","))
    yield tag("p", (tag("code", knob) for knob in knobs), class_="knobs")
    if ptx := text_at(kernel, "ptx"):
        summary = tag("summary", f"PTX, {len(ptx.splitlines()):,} lines")
        yield tag("details", summary, tag("pre", ptx), class_="ptx")


def _details(entry: Entry, link: str) -> Element:
    facts = {"Message": entry.message, "Device": entry.device, **entry.facts}
    tables = {
        "Profile": entry.profile,
        "What limits each launch": entry.explain,
        "Configs that failed": objects_at(entry.tuning, "failures"),
    }
    return tag(
        "details",
        tag("summary", tag("span", entry.label), tag("small", entry.group), _status(entry)),
        tag("dl", ((tag("dt", name), tag("dd", text)) for name, text in facts.items() if text)),
        ((tag("h4", title), _table_of(rows)) for title, rows in tables.items() if rows),
        starmap(_kernel, enumerate(entry.kernels)),
        id=link.removeprefix("#"),
        class_="case",
    )


def _asset(element: str, name: str) -> Element:
    asset = Element(element)
    asset.text = resources.files("kb.results").joinpath(name).read_text(encoding="utf-8")
    return asset


def render(entries: Sequence[Entry], title: str, problems: Sequence[str] = ()) -> str:
    linked = [(entry, f"#case-{place}") for place, entry in enumerate(entries)]
    script = _asset("script", "page.js")
    signature = base64.b64encode(hashlib.sha256((script.text or "").encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{signature}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        _asset("style", "page.css"),
    )
    sections = _shares(entries)
    sections += [make(linked) for make in (_speedups, _rooflines, _tuning, _results)]
    sections[-1:-1] = _sizes(linked)
    sections.append(_section("Kernels", (_details(entry, link) for entry, link in linked)))
    about = " · ".join(dict.fromkeys(entry.device for entry in entries if entry.device))
    is_timed = any(entry.latency_us for entry in entries)
    header = tag(
        "header",
        tag("h1", title),
        _note(about + ("" if is_timed else ". These results were checked, not timed.")),
        tag("nav", (tag("a", s.findtext("h2"), href=f"#{s.get('id')}") for s in sections)),
        tag("div", _tiles(linked), class_="tiles"),
        (tag("p", f"Left out: {problem}", class_="problem") for problem in problems),
    )
    page = tag("html", head, tag("body", header, tag("main", sections), script), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"
