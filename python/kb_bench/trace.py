"""Reads, selects and writes the rows of operator traces, as text or CSV."""

import ast
import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kb.errors import InvalidError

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
_PREFIXES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}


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
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) // 8 if bits else 1)


def _symbol(word: str) -> Symbol | float:
    if word in ("inf", "nan"):
        return float(word)
    short = re.fullmatch(r"(f|bf|i|u|c)(\d+)", word)
    return Symbol(_PREFIXES[short[1]] + short[2] if short else "bool" if word == "b8" else word)


def _value(node: ast.expr | None) -> Any:
    """A trace is text from elsewhere, so it is never evaluated."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Name(word) | ast.Attribute(ast.Name("torch"), word):
            return _symbol(word)
        case ast.Call(ast.Name("T"), [shape, dtype, *_]):
            return TensorArg(tuple(_value(shape)), _value(dtype).name)
    raise ValueError("it holds something besides tensors and constants")


@dataclass(frozen=True)
class Row:
    # With its overload, as in "aten.add.Tensor".
    op: str
    args: str
    calls: int = 1
    line: int = 0

    @property
    def name(self) -> str:
        return ".".join(self.op.split(".")[:2])

    @property
    def kind(self) -> str:
        """One of `KINDS`, or "". A row is empty if its first tensor is."""
        bare = self.name.removeprefix("aten.")
        other = "empty" if re.search(r"T\(\[(\d+, )*0[,\]]", self.args.split("), ")[0]) else ""
        return next((kind for kind, ops in _KINDS.items() if bare in ops.split()), other)

    @property
    def key(self) -> tuple[str, str]:
        return self.op, "".join(self.args.split())

    def call(self) -> Call:
        try:
            args, kwargs = _value(ast.parse(self.args, mode="eval").body)
            return list(args), dict(kwargs)
        except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InvalidError(f"line {self.line}: the arguments of {self.op}: {error}") from error

    def input_bytes(self) -> int:
        args, kwargs = self.call()
        values = [*args, *kwargs.values()]
        items = [item for v in values for item in (v if isinstance(v, list) else [v])]
        return sum(item.size_bytes for item in items if isinstance(item, TensorArg))


def read(path: Path) -> Iterator[Row]:
    """Unlike kb-run, this takes only the two plain forms."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if lines and "operator name" in lines[0]:
        table = csv.DictReader(lines)
        for cells in table:
            op, args, calls = cells.get("operator name"), cells.get("args"), cells.get("count")
            if not op or not args or not (calls or "1").isdecimal():
                raise InvalidError(f"{path}:{table.line_num}: not a row of a trace")
            yield Row(op, args, int(calls or 1), table.line_num)
        return
    op = ""
    for number, text in enumerate(lines, 1):
        if text.startswith("Operator:"):
            op = text.removeprefix("Operator:").strip()
        elif op and (row := re.fullmatch(r"cnt: (\d+), (.*)", text)):
            yield Row(op, row[2].strip(), int(row[1]), number)
        elif text.strip():
            raise InvalidError(f"{path}:{number}: not a row of a trace")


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
