"""Reads, selects and writes the rows of operator traces, which kb-run's reader parses."""

import math
from collections.abc import Sequence
from ctypes import c_size_t
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kb._native import get_json, library
from kb.errors import InvalidError
from kb.spec import ITEM_BYTES

Call = tuple[list[Any], dict[str, Any]]

_KINDS = {
    "contraction": "addmm baddbmm bmm mm",
    "convolution": "convolution convolution_backward",
    # PyTorch launches no kernel for these.
    "view": "_unsafe_view alias as_strided as_strided_ detach expand new_empty new_empty_strided "
    "permute reshape select slice split split_with_sizes squeeze squeeze_ t transpose unbind "
    "unsqueeze unsqueeze_ view",
}
KINDS = (*_KINDS, "empty")


@dataclass(frozen=True)
class Symbol:
    """A dtype, by PyTorch's name, or another constant of PyTorch's such as `strided`."""

    name: str


@dataclass(frozen=True)
class TensorArg:
    shape: tuple[int, ...]
    dtype: str

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]


def _value(given: Any) -> Any:
    match given:
        case {"shape": shape, "dtype": dtype}:
            return TensorArg(tuple(shape), dtype)
        case {"symbol": name}:
            return Symbol(name)
        case {"real": number}:
            return float(number)
    return list(map(_value, given)) if isinstance(given, list) else given


@dataclass(frozen=True)
class Row:
    # With its overload, as in "aten.add.Tensor".
    op: str
    args: str
    calls: int
    line: int
    #: As `kb_trace_rows` gives them. With a problem, there are none.
    positional: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    problem: str = ""

    @property
    def name(self) -> str:
        return ".".join(self.op.split(".")[:2])

    @property
    def kind(self) -> str:
        """One of `KINDS`, or "". A row is empty if its first tensor is."""
        bare = self.name.removeprefix("aten.")
        other = "empty" if any(0 in first.shape for first in self._tensors()[:1]) else ""
        return next((kind for kind, ops in _KINDS.items() if bare in ops.split()), other)

    @property
    def key(self) -> tuple[str, str]:
        return self.op, "".join(self.args.split())

    def call(self) -> Call:
        if self.problem:
            raise InvalidError(f"line {self.line}: the arguments of {self.op}: {self.problem}")
        return _value(self.positional), {key: _value(x) for key, x in self.keywords.items()}

    def _tensors(self) -> list[TensorArg]:
        values = _value([*self.positional, *self.keywords.values()])
        items = [item for v in values for item in (v if isinstance(v, list) else [v])]
        return [item for item in items if isinstance(item, TensorArg)]

    def input_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self._tensors())


def read(path: Path) -> list[Row]:
    data = path.read_bytes()
    try:
        return [Row(**row) for row in get_json(library().kb_trace_rows, data, c_size_t(len(data)))]
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None


def distinct(paths: Sequence[Path]) -> list[Row]:
    """Of files, and of the traces below folders. Equal rows add up their calls."""
    rows: dict[tuple[str, str], Row] = {}
    for path in paths:
        below = sorted([*path.rglob("*.txt"), *path.rglob("*.csv")])
        for file in below if path.is_dir() else [path]:
            for row in read(file):
                first = rows.get(row.key, replace(row, calls=0))
                rows[row.key] = replace(first, calls=first.calls + row.calls)
    return list(rows.values())


def as_text(rows: Sequence[Row]) -> str:
    lines, op = [], ""
    for row in rows:
        if row.op != op:
            lines.append(f"Operator: {row.op}\n")
        lines.append(f"cnt: {row.calls}, {row.args}\n")
        op = row.op
    return "".join(lines)


def select(op: str, wanted: Sequence[str]) -> bool:
    """Whether "onnx.Relu" or "aten.add.Tensor" is among `wanted`, where no name means all."""
    words = op.lower().split(".")
    spellings = {".".join(words[start:end]) for start in (0, 1) for end in (2, None)}
    return not wanted or any(name.lower() in spellings for name in wanted)


def names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]
