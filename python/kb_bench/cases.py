"""The cases to time, read from the lines of `kb-run --format jsonl --save-programs DIR`."""

import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from kb.errors import InvalidError
from kb.spec import ITEM_BYTES, TensorSpec

Json = dict[str, Any]
T = TypeVar("T")


class Layout(TensorSpec):
    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def storage_elements(self) -> int:
        return self.storage_bytes // ITEM_BYTES[self.dtype]

    @property
    def is_contiguous(self) -> bool:
        return all(
            size == 1 or self.strides[axis] == math.prod(self.shape[axis + 1 :])
            for axis, size in enumerate(self.shape)
        )


@dataclass(frozen=True)
class Run:
    """What one labelled run of kb-run made of a case. `program` is None if it saved none."""

    program: Path | None
    message: str
    config: Any
    compile_s: float | None
    latency_us: float | None


@dataclass
class Case:
    file: str
    name: str
    op: str
    # Of a trace row: its file, and its line there.
    trace: Path | None = None
    line: int = 0
    may_compile: bool = True
    inputs: list[Layout] = field(default_factory=list)
    attrs: Json = field(default_factory=dict)
    # The line of the first run that saved a program.
    description: Json = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)

    @property
    def is_runnable(self) -> bool:
        return any(run.program for run in self.runs.values())


def read_lines(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield each object of a JSON Lines file, after its place as "file:line"."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InvalidError(f"{path}: {error.strerror}") from error
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
        except ValueError as error:
            raise InvalidError(f"{path}:{number}: not JSON: {error}") from error
        if not isinstance(line, dict):
            raise InvalidError(f"{path}:{number}: must be a JSON object")
        yield f"{path}:{number}", line


def parse_labelled(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Group `LABEL=FILE` arguments by label. A bare file has the label "kb"."""
    labelled: dict[str, list[Path]] = {}
    for argument in arguments:
        label, equals, path = argument.partition("=")
        if not equals or "/" in label:
            label, path = "kb", argument
        labelled.setdefault(label, []).append(Path(path))
    return labelled


def load_cases(labelled: Mapping[str, Sequence[Path]]) -> list[Case]:
    """Join the runs' lines by file and case name, in the order of each whole trace."""
    cases: dict[tuple[str, str], Case] = {}
    for label, paths in labelled.items():
        for path in paths:
            for place, line in read_lines(path):
                try:
                    # Runs may have been started in different folders.
                    key = (Path(line.get("file", "")).name, line["name"])
                    case = cases.setdefault(key, Case(*key, op=line["op"]))
                    _add_run(case, label, line, path.parent)
                except KeyError as error:
                    raise InvalidError(f"{place}: field {error} is missing") from error
                except (TypeError, ValueError) as error:
                    raise InvalidError(f"{place}: not a line of kb-run: {error}") from error
    files = list(dict.fromkeys(file for file, _ in cases))
    return sorted(cases.values(), key=lambda case: (files.index(case.file), case.line))


def sample(cases: Sequence[T], count: int | None, seed: int = 0) -> list[T]:
    """Draw at most `count` cases, and keep their order."""
    if count is None or count >= len(cases):
        return list(cases)
    return [cases[i] for i in sorted(random.Random(seed).sample(range(len(cases)), count))]


def _add_run(case: Case, label: str, line: Json, folder: Path) -> None:
    passed = line["status"] == "passed"
    case.line = case.line or int(line.get("line") or 0)
    program = _locate(line.get("program"), folder) if passed else None
    if passed:
        message = "" if program else "kb-run saved no program; give it --save-programs"
    else:
        message = f"kb-run: {line['status']}: {line.get('message', '')}"
    if program and not case.is_runnable:
        _describe(case, line)
        case.trace = _locate(line["file"], folder) if case.line else None
    case.runs[label] = Run(
        program, message, line.get("config"), line.get("compile_s"), line.get("latency_us")
    )


def _describe(case: Case, line: Json) -> None:
    case.inputs = [
        Layout(entry["dtype"], tuple(entry["shape"]), tuple(entry["strides"]), entry["offset"])
        for entry in line["inputs"]
    ]
    case.attrs = line.get("attrs") or {}
    case.description = {"flops": 0, "calls": 1, **line, "attrs": case.attrs, "bytes": line["bytes"]}


def _locate(name: str | None, folder: Path) -> Path | None:
    """A relative path counts from here if the file is there, else from the run's `folder`."""
    if not name:
        return None
    return Path(name) if Path(name).exists() else folder / name
