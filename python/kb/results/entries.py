"""Brings kb-run's lines, a benchmark's lines and records into the one form that the page shows."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kb.results.records import Record, files_of, records_in
from kb.results.text import (
    Json,
    ResultsError,
    dig,
    number_at,
    objects_at,
    objects_in,
    read_text,
    text_at,
)

_FORMAT_VERSION = 1


@dataclass
class Entry:
    """One implementation on one case."""

    name: str
    group: str
    """The operator or the benchmark."""
    implementation: str
    status: str
    message: str = ""
    device: str = ""
    latency_us: float | None = None
    floor_us: float | None = None
    stream_us: float | None = None
    arithmetic_us: float | None = None
    speedup: float | None = None
    over: str = ""
    """What the speed-up is measured against."""
    bytes: float | None = None
    flops: float | None = None
    launches: float | None = None
    max_error: float | None = None
    facts: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    """The user's own."""
    tuning: Json = field(default_factory=dict)
    kernels: list[Json] = field(default_factory=list)
    profile: list[Json] = field(default_factory=list)
    explain: list[Json] = field(default_factory=list)
    problem: str = ""
    """For a problem in KernelBench's format: stands for its file and how it was run."""
    sizes: list[Json] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.name if self.implementation == "kb" else f"{self.name} · {self.implementation}"

    @property
    def floor_share(self) -> float | None:
        return ratio(self.floor_us, self.latency_us) if self.status == "passed" else None


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def positive_at(value: object, *keys: str) -> float | None:
    """What a logarithmic axis can take."""
    number = number_at(value, *keys)
    return number if number is not None and number > 1e-100 else None


def _tensors(line: Json, key: str) -> str:
    return ", ".join(
        f"{text_at(tensor, 'name')}: {text_at(tensor, 'dtype')}{json.dumps(tensor.get('shape'))}"
        for tensor in objects_at(line, key)
    )


def _entry(line: Json, name: str, group: str, implementation: str) -> Entry:
    """From the fields that both kinds of line have."""
    entry = Entry(name, group, implementation, text_at(line, "status"), text_at(line, "message"))
    entry.device = text_at(line, "device")
    for key in ("latency_us", "floor_us", "stream_us", "arithmetic_us", "bytes", "flops"):
        setattr(entry, key, positive_at(line, key))
    if line.get("timer") == "host":
        # A wall-clock time of the CPU has no place under a GPU's roofs.
        entry.device, entry.floor_us, entry.bytes, entry.flops = "host", None, None, None
    entry.launches, entry.max_error = number_at(line, "launches"), number_at(line, "max_error")
    entry.kernels, entry.profile, entry.explain, entry.sizes = (
        objects_at(line, key) for key in ("kernels", "profile", "explain", "sizes")
    )
    if not entry.kernels and text_at(line, "config"):
        entry.kernels = [{"schedule": text_at(line, "schedule"), "config": line["config"]}]
    if isinstance(tuning := line.get("tuning"), dict):
        entry.tuning = tuning
    notes = line.get("notes")
    entry.facts = {
        "File": text_at(line, "file"),
        "Inputs": _tensors(line, "inputs"),
        "Outputs": _tensors(line, "outputs"),
        "Attributes": json.dumps(line["attrs"]) if line.get("attrs") else "",
        "Timed by": text_at(line, "protocol") or text_at(line, "timer"),
        "Config from": ", ".join(dict.fromkeys(text_at(line, "config_source").split("; "))),
        "Notes": "; ".join(map(str, notes)) if isinstance(notes, list) else "",
        "Repeat with": text_at(line, "repeat"),
    }
    return entry


def _of_case(line: Json) -> Entry:
    entry = _entry(line, text_at(line, "name"), text_at(line, "op"), "kb")
    entry.device = f"{entry.device} ({text_at(line, 'arch')})".removesuffix(" ()")
    if entry.status != "passed":
        return entry
    if speedup := ratio(positive_at(line, "default_latency_us"), entry.latency_us):
        entry.speedup, entry.over = speedup, "the untuned config"
    elif gain := ratio(*(positive_at(entry.tuning, f"{key}_score") for key in ("default", "best"))):
        entry.speedup, entry.over = gain, "the untuned config, by the simulator's score"
    return entry


def of_benchmark(lines: Sequence[Json]) -> Iterator[Entry]:
    def case_of(line: Json) -> tuple[str, str]:
        return text_at(line, "input"), text_at(line, "benchmark")

    baselines = {case_of(line): line for line in lines if line.get("baseline") is True}
    for line in lines:
        entry = _entry(line, *case_of(line), text_at(line, "implementation"))
        if entry.status == "passed" and line.get("baseline") is not True:
            entry.speedup = positive_at(line, "speedup")
            entry.over = text_at(baselines.get(case_of(line)), "implementation") or "the baseline"
        entry.problem = text_at(line, "problem")
        if isinstance(metrics := line.get("metrics"), dict):
            numbers = {key: number_at(metrics, key) for key in metrics}
            entry.metrics = {key: value for key, value in numbers.items() if value is not None}
        yield entry


def _kernels_of(record: Record) -> list[Json]:
    kernels: dict[int, tuple[list[str], list[str]]] = {}
    for key, value in record.config.items():
        if match := re.fullmatch(r"kernel(\d{1,9})(?:_(.+))?", key):
            schedule, knobs = kernels.setdefault(int(match[1]), ([], []))
            (knobs if match[2] else schedule).append(f"{match[2]}={value}" if match[2] else value)
    return [
        {"schedule": "".join(schedule), "config": ",".join(knobs)}
        for _, (schedule, knobs) in sorted(kernels.items())
    ]


def _add_origin(entry: Entry, record: Record) -> None:
    revision = record.implementation.spec("projectRevision")
    entry.device = record.hardware or entry.device
    entry.facts |= {
        "Protocol": record.protocol.title,
        "Observed": f"{record.observed_at:%Y-%m-%d %H:%M %Z}" * (record.observed_at.year > 1),
        "Build": f"{text_at(revision, 'version')} {text_at(revision, 'commit')[:12]}".strip(),
        "Record": record.path.name,
        "Warning": "The GPU drifted, so the time is suspect." * record.drifted,
    }


def _of_records(records: Sequence[Record]) -> Iterator[Entry]:
    """kb's speed-up is over the fastest other run of the same workload, taken in the same way."""

    def race(record: Record) -> tuple[str, str, str]:
        return record.workload.digest, record.protocol.digest, record.hardware

    timed = [r for r in records if r.latency_us and r.status == "passed" and not r.is_kb]
    rivals = {race(r): r for r in sorted(timed, key=lambda r: -(r.latency_us or 0))}
    for record in records:
        group = text_at(record.implementation.spec("callable", "symbol"))
        entry = Entry(record.name, group, record.implementer, record.status, record.message)
        entry.latency_us, entry.max_error = record.latency_us or None, record.max_error
        entry.floor_us = ratio(positive_at(record.measurements, "floor"), 1000)
        entry.bytes = positive_at(record.measurements, "traffic")
        entry.flops = positive_at(record.measurements, "arithmetic")
        launches = record.config.get("launches", "")
        entry.launches = int(launches) if re.fullmatch("[0-9]{1,9}", launches) else None
        entry.kernels = _kernels_of(record)
        if record.is_kb and (rival := rivals.get(race(record))):
            entry.speedup = ratio(rival.latency_us, record.latency_us)
            entry.over = rival.implementer
        _add_origin(entry, record)
        yield entry


def lines_of(path: Path, problems: list[str]) -> list[Json]:
    """What comes before a damaged line is kept, since a killed run leaves one at the end."""
    lines: list[Json] = []
    try:
        text = read_text(path)
        for line in objects_in(text, path) if '"format_version"' in text else ():
            if "status" not in line or not line.keys() & {"op", "implementation"}:
                continue
            if (version := line.get("format_version")) != _FORMAT_VERSION:
                raise ResultsError(
                    f"{path}: field 'format_version' is {version!r}, "
                    f"and this kb reads {_FORMAT_VERSION}"
                )
            lines.append(line)
    except ResultsError as error:
        problems.append(str(error))
    return lines


def read_entries(paths: Sequence[Path], problems: list[str]) -> list[Entry]:
    """Adds a message to `problems` for each file that is damaged."""
    files = list(dict.fromkeys(file for path in paths for file in files_of(path)))
    records = records_in(files, problems)
    by_name: dict[str, list[Record]] = {}
    for record in records:
        by_name.setdefault(record.path.name, []).append(record)

    entries: list[Entry] = []
    # A case's line may have been saved from standard output too, without its kernels.
    cases: dict[str, tuple[Path, Json]] = {}
    shown: set[int] = set()
    for path in files:
        lines = lines_of(path, problems)
        rows = [line for line in lines if "implementation" in line]
        entries += of_benchmark(rows)
        for row in rows:
            named = by_name.get(text_at(row, "record"), [])
            shown |= {id(record) for record in named if path.parent in record.path.parents}
        for line in lines:
            key = json.dumps({**line, "kernels": None}, sort_keys=True)
            if "implementation" not in line and (key not in cases or dig(line, "kernels")):
                cases[key] = path, line
    hardware = {}
    for path, line in cases.values():
        entries.append(_of_case(line))
        # The folder may have moved since the line named the record.
        named = by_name.get(Path(text_at(line, "record")).name, [])
        near = [record for record in named if record.path.parent in path.parents] or named
        if near:
            record = max(near, key=lambda record: len(record.path.parts))
            hardware[entries[-1].device] = record.hardware
            _add_origin(entries[-1], record)
            shown.add(id(record))
    # A case with no record knows its device only as "cuda:0".
    for entry in entries:
        entry.device = hardware.get(entry.device) or entry.device
    entries += (
        entry
        for record, entry in zip(records, _of_records(records), strict=True)
        if id(record) not in shown
    )
    problems[:] = dict.fromkeys(problems)
    return entries
