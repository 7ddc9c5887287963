"""Reads KernelIndex records, kb's or anyone's."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from kb._native import get_text, library
from kb.errors import InvalidError
from kb.results.text import (
    Json,
    ResultsError,
    dig,
    files_in,
    number_at,
    objects_at,
    objects_in,
    read_text,
    text_at,
)

API_VERSION = "kernelindex.dev/v1alpha1"
_MICROSECONDS = {"": 1e-3, "ns": 1e-3, "us": 1.0, "µs": 1.0, "μs": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"(\d{1,30}(?:\.\d+)?(?:[eE][-+]?\d\d?)?)\s?(ns|us|µs|μs|ms|s|)")
#: From a kind, the documents of all files that have it.
_ByDigest = Callable[[str], Mapping[str, Json]]


@dataclass(frozen=True)
class Linked:
    """A document that a run points to. A file may hold no more than its digest."""

    digest: str
    document: Json = field(default_factory=dict)

    @property
    def title(self) -> str:
        return _title(self.document) or self.digest.removeprefix("sha256:")[:12]

    def spec(self, *keys: str | int) -> object:
        return dig(self.document, "spec", *keys)


@dataclass(frozen=True)
class Record:
    path: Path
    name: str
    status: str
    message: str
    observed_at: datetime
    source: str
    """Who measured it, and in which language the implementation is written."""
    workload: Linked
    protocol: Linked
    environment: Linked
    implementation: Linked
    statistic: str
    latencies_us: Mapping[str, float]
    """By statistic. It is empty for a run with no time."""
    interval_us: tuple[float, float] | None
    measurements: Mapping[str, float]
    max_error: float | None
    drifted: bool

    @property
    def latency_us(self) -> float | None:
        return self.latencies_us.get(self.statistic)

    @property
    def is_kb(self) -> bool:
        return self.source in ("kb", "kb mlir")

    @property
    def implementer(self) -> str:
        if self.is_kb:
            return "kb"
        return _title(self.implementation.document) or self.source or "unknown"

    @property
    def hardware(self) -> str:
        """Empty if the file does not say."""
        product, form, arch = (
            text_at(self.environment.spec("hardware", part))
            for part in ("product", "formFactor", "architecture")
        )
        return " ".join(filter(None, (product, form, arch and f"({arch})")))

    @property
    def config(self) -> dict[str, str]:
        """For kb, "launches", each "kernel0" with its schedule, and each "kernel0_threads"."""
        found = self.implementation.spec("buildVariants", 0, "requirements")
        return {key: text_at(found, key) for key in found} if isinstance(found, dict) else {}


def _title(document: Json) -> str:
    return text_at(document, "metadata", "title") or text_at(document, "metadata", "name")


def digest(document: Json) -> str:
    """Raises `InvalidError` for a document that holds NaN or an infinity, which has none."""
    return get_text(library().kb_document_digest, json.dumps(document).encode())


def _bundles(value: object) -> Iterator[list[Json]]:
    """The documents that lie side by side in an object or a list, at any depth."""
    if isinstance(value, dict | list):
        items = list(value.values()) if isinstance(value, dict) else value
        yield [item for item in items if _is_document(item)]
        for item in items:
            if not _is_document(item):
                yield from _bundles(item)


def _is_document(value: object) -> bool:
    return isinstance(dig(value, "kind"), str)


def _time_us(value: object, name: str) -> float:
    if not (match := _TIME.fullmatch(str(value).strip())):
        raise ValueError(
            f"field 'timing.latencyNs.{name}' is {json.dumps(value)[:60]}, "
            'must be nanoseconds or a time such as "8.3 ms"'
        )
    return float(match[1]) * _MICROSECONDS[match[2]]


def _timing(timing: object) -> tuple[str, dict[str, float], tuple[float, float] | None]:
    if timing is None:
        return "", {}, None
    given = dig(timing, "latencyNs")
    names = [name for name in ("median", "mean", "minimum") if dig(given, name) is not None]
    if not names:
        raise ValueError("field 'timing.latencyNs' must have a 'median' or a 'mean'")
    times = {name: _time_us(given[name], name) for name in names}
    primary = text_at(timing, "primaryStatistic")
    primary = {"min": "minimum"}.get(primary, primary)
    if dig(given, primary) is not None:
        times[primary] = _time_us(given[primary], primary)
    else:
        primary = names[0]
    if (ends := given.get("confidence95")) is None:
        return primary, times, None
    if not isinstance(ends, list) or len(ends) != 2:
        raise ValueError("field 'timing.latencyNs.confidence95' must be [low, high]")
    low, high = sorted(_time_us(end, "confidence95") for end in ends)
    return primary, times, (low, high)


def _observed_at(text: str) -> datetime:
    try:
        when = datetime.fromisoformat(text) if text else datetime.min
    except ValueError:
        raise ValueError(f"field 'observedAt' is {text[:60]!r}, must be an ISO 8601 time") from None
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def _record(path: Path, run: Json, beside: list[Json], by_digest: _ByDigest) -> Record:
    if (version := run.get("apiVersion", API_VERSION)) != API_VERSION:
        raise ValueError(f"field 'apiVersion' is {version!r}, and kb reads {API_VERSION}")
    spec = run.get("spec")
    for key in ("workloadDigest", "status"):
        if not isinstance(dig(spec, key), str) or not dig(spec, key):
            raise ValueError(f"field 'spec.{key}' is missing or is no string")

    def linked(role: str, kind: str) -> Linked:
        link = text_at(spec, role + "Digest").strip().lower()
        near = [document for document in beside if document["kind"] == kind]
        return Linked(link, near[0] if len(near) == 1 else by_digest(kind).get(link, {}))

    implementation = linked("implementation", "ImplementationRevision")
    language = text_at(implementation.spec("callable", "language"))
    statistic, times, interval = _timing(dig(spec, "timing"))
    return Record(
        path=path,
        name=_title(run) or path.name,
        status=text_at(spec, "status").strip().lower(),
        message=text_at(run, "metadata", "description"),
        observed_at=_observed_at(text_at(spec, "observedAt")),
        source=f"{text_at(spec, 'sourceNative', 'source')} {language}".strip(),
        workload=linked("workload", "WorkloadCase"),
        protocol=linked("protocol", "BenchmarkProtocol"),
        environment=linked("environment", "ExecutionEnvironment"),
        implementation=implementation,
        statistic=statistic,
        latencies_us=times,
        interval_us=interval,
        measurements={
            text_at(item, "metric"): value
            for item in objects_at(spec, "measurements")
            if (value := number_at(item, "value")) is not None
        },
        max_error=number_at(spec, "correctness", "maximumAbsoluteError"),
        drifted=bool(number_at(spec, "sourceNative", "metrics", "control_drifted")),
    )


def _documents(path: Path) -> list[list[Json]]:
    """The bundles of a file."""
    text = read_text(path)
    is_named_so = path.name.endswith(".record.json")
    if not is_named_so and "kernelindex.dev" not in text and "BenchmarkRun" not in text:
        return []
    try:
        bundles = list(filter(None, _bundles(list(objects_in(text, path)))))
        if is_named_so and not bundles:
            raise ResultsError(f"{path}: holds no KernelIndex record")
        return bundles
    except RecursionError:
        raise ResultsError(f"{path}: is nested too deeply") from None


def records_in(paths: Iterable[Path], problems: list[str]) -> list[Record]:
    """Passes over files that hold something else, and adds a message for each damaged one."""
    documents: list[Json] = []
    runs = []

    @cache
    def by_digest(kind: str) -> dict[str, Json]:
        known = {}
        for document in (each for each in documents if each["kind"] == kind):
            with suppress(InvalidError, RecursionError):
                known[digest(document)] = document
        return known

    for path in paths:
        try:
            for bundle in _documents(path):
                documents += bundle
                found = [document for document in bundle if document["kind"] == "BenchmarkRun"]
                runs += [(path, run, bundle if len(found) == 1 else []) for run in found]
        except ResultsError as error:
            problems.append(str(error))
    records = []
    for path, run, beside in runs:
        try:
            records.append(_record(path, run, beside, by_digest))
        except ValueError as error:
            problems.append(f"{path}: run {_title(run)!r}: {error}")
    return records


def files_of(path: Path) -> list[Path]:
    return files_in(path, ".json", ".jsonl", ".txt") if path.is_dir() else [path]


def read_records(path: Path) -> list[Record]:
    """Of a file or a folder, in which there must be some, and none damaged."""
    problems: list[str] = []
    records = records_in(files_of(path), problems)
    if problems:
        raise ResultsError("\n".join(problems))
    if not records:
        raise ResultsError(
            f"{path}: holds no KernelIndex record, which is JSON with a document of the kind "
            "BenchmarkRun; `kb-run --out DIR` writes them"
        )
    return records
