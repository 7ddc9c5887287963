"""Matches two sets of records by workload, and judges each pair."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kb.results.records import Record

REGRESSIONS = ("missing", "newly fails", "slower")
_VERDICTS = (*REGRESSIONS, "still fails", "fixed", "faster", "same", "passed", "new")


@dataclass
class Comparison:
    """One row of the output."""

    name: str
    verdict: str
    workload_digest: str
    old_status: str | None = None
    new_status: str | None = None
    old_us: float | None = None
    new_us: float | None = None
    change_percent: float | None = None
    config_changes: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    """In how and where the two were measured."""
    notes: list[str] = field(default_factory=list)
    old_file: str | None = None
    new_file: str | None = None


def _latest(records: Sequence[Record]) -> dict[str, list[Record]]:
    """By workload. A case that ran again into the same folder counts as it last ran."""
    series = {
        (record.workload.digest, record.source, record.name, record.hardware): record
        for record in sorted(records, key=lambda record: record.observed_at)
    }
    groups = defaultdict(list)
    for record in series.values():
        groups[record.workload.digest].append(record)
    return groups


def _partner(old: Record, olds: Sequence[Record], news: Sequence[Record]) -> Record | None:
    """A run of another source or name stands in only if OLD has no such run itself."""
    sources = {other.source for other in olds} - {old.source}
    names = {(other.source, other.name) for other in olds if other.name != old.name}
    return max(
        (new for new in news if new.source not in sources and (new.source, new.name) not in names),
        key=lambda new: (
            new.source == old.source,
            new.name == old.name,
            new.hardware == old.hardware,
            new.is_kb,
            new.observed_at,
        ),
        default=None,
    )


def _changes(old: object, new: object, path: str = "") -> Iterator[str]:
    """Gives "a.b: 1 -> 2" for each leaf that differs."""
    if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
        before, after = (side if isinstance(side, dict) else {} for side in (old, new))
        for key in before | after:
            yield from _changes(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield f"{path}: " + " -> ".join("none" if s is None else str(s) for s in (old, new))


def _differences(old: Record, new: Record) -> Iterator[str]:
    # A run that failed was not timed, whatever protocol was asked for.
    if old.status == new.status == "passed":
        a, b = old.protocol, new.protocol
        changed = list(_changes(a.spec(), b.spec())) if a.document and b.document else []
        if changed or a.digest != b.digest:
            same_title = changed and a.title == b.title
            yield "protocol differs: " + (
                ", ".join(changed) if same_title else f"{a.title} -> {b.title}"
            )
    a, b = old.environment, new.environment
    if not (a.document and b.document):
        if a.digest != b.digest:
            yield f"hardware or software differs: {a.title} -> {b.title}"
        return
    if old.hardware != new.hardware:
        yield f"hardware differs: {old.hardware} -> {new.hardware}"
    for part in ("software", "settings") + ("hardware",) * (old.hardware == new.hardware):
        if changed := list(_changes(a.spec(part), b.spec(part))):
            yield f"{part} differs: {', '.join(changed)}"


def _judge_times(row: Comparison, old: Record, new: Record, threshold_percent: float) -> None:
    if old.latency_us is None or new.latency_us is None:
        row.verdict = "passed"
        if old.latency_us is not None or new.latency_us is not None:
            row.notes.append(f"{'OLD' if old.latency_us is None else 'NEW'} has no time")
        return
    before, after = old.latency_us, new.latency_us
    if old.statistic != new.statistic:
        shared = [name for name in old.latencies_us if name in new.latencies_us]
        if shared:
            before, after = old.latencies_us[shared[0]], new.latencies_us[shared[0]]
        names = shared[:1] * 2 or [old.statistic, new.statistic]
        row.notes.append("compares the {} with the {}".format(*names))
    row.old_us, row.new_us = before, after
    if before > 0:
        row.change_percent = round((after / before - 1) * 100, 9)
    old_low, old_high = old.interval_us or (before, before)
    new_low, new_high = new.interval_us or (after, after)
    row.verdict = "same"
    if before == after or (before > 0 and abs(row.change_percent or 0) <= threshold_percent):
        return
    if after > before and new_low > old_high:
        row.verdict = "slower"
    elif after < before and new_high < old_low:
        row.verdict = "faster"
    else:
        row.notes.append("within the confidence intervals")


def _row(old: Record | None, new: Record | None, threshold_percent: float) -> Comparison:
    either = new or old
    assert either is not None
    row = Comparison(either.name, "new" if new else "missing", either.workload.digest)
    if old:
        row.old_status, row.old_us, row.old_file = old.status, old.latency_us, str(old.path)
    if new:
        row.new_status, row.new_us, row.new_file = new.status, new.latency_us, str(new.path)
    had_failed = old is not None and old.status != "passed"
    if new and new.status != "passed":
        row.verdict = "still fails" if had_failed else "newly fails"
        row.notes.append(new.status)
    elif new and had_failed:
        row.verdict = "fixed"
    elif new and old:
        _judge_times(row, old, new, threshold_percent)
    if old and new:
        if old.implementation.document and new.implementation.document:
            row.config_changes = list(_changes(old.config, new.config))
        row.differences = list(_differences(old, new))
        if old.name != new.name:
            row.notes.append(f"was {old.name}")
        if old.drifted or new.drifted:
            row.notes.append(f"the GPU drifted in {'NEW' if new.drifted else 'OLD'}")
    return row


def compare(
    old: Sequence[Record], new: Sequence[Record], *, threshold_percent: float = 3.0
) -> list[Comparison]:
    """A row for each case of either side, regressions first."""
    olds, news = _latest(old), _latest(new)
    rows = []
    for workload in olds | news:
        before, after = olds.get(workload, []), news.get(workload, [])
        pairs = [(record, _partner(record, before, after)) for record in before]
        rows += [_row(a, b, threshold_percent) for a, b in pairs]
        paired = {id(b) for _, b in pairs}
        rows += [_row(None, b, threshold_percent) for b in after if id(b) not in paired]
    added = {row.name for row in rows if row.old_status is None}
    for row in rows:
        if row.verdict == "missing" and row.name in added:
            row.notes.append("NEW has this name with other shapes, attributes or data")
    return sorted(
        rows, key=lambda row: (_VERDICTS.index(row.verdict), -(row.change_percent or 0), row.name)
    )


def summary(rows: Sequence[Comparison]) -> list[str]:
    """What differs between the two sides, said once, and then the counts."""
    differences = Counter(text for row in rows for text in row.differences)
    counts = Counter(row.verdict for row in rows)
    return [
        *(f"{text} (in {count} of {len(rows)})" for text, count in differences.items()),
        ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS if counts[verdict]),
    ]
