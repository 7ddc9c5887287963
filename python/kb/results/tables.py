"""Rows as an aligned table, as CSV and as JSON Lines. Users' text stays text in each."""

import csv
import io
import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

Row = Mapping[str, object]

FORMATS = ("table", "csv", "jsonl")


@dataclass(frozen=True)
class Column:
    key: str
    title: str = ""
    """The table's heading, if it is not the key. CSV is always headed by the key."""
    spec: str = ""
    """How the table shows a number: ".2f", or a template such as "{:.2f}x"."""


def printable(text: str) -> str:
    """Escape what a terminal would obey, what reorders a line, and what UTF-8 cannot hold."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return "; ".join(map(_text, value))
    return str(value)


def _table_cell(value: object, spec: str) -> str:
    if not _is_number(value):
        return printable(_text(value))
    if "{" in spec:
        return spec.format(value)
    return format(value, spec or (".4g" if isinstance(value, float) else ""))


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _table(rows: Sequence[Row], columns: Sequence[Column]) -> str:
    padded = []
    for column in columns:
        values = [row.get(column.key) for row in rows]
        cells = [_table_cell(value, column.spec) for value in values]
        if rows and not any(cells):
            continue
        cells.insert(0, printable(column.title or column.key))
        width = max(map(_width, cells))
        to_right = any(map(_is_number, values))
        gaps = [" " * (width - _width(cell)) for cell in cells]
        padded.append([g + c if to_right else c + g for c, g in zip(cells, gaps, strict=True)])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*padded, strict=True))


def _csv_cell(value: object) -> object:
    if isinstance(value, int | float) and _is_number(value) and math.isfinite(value):
        return value
    text = _text(value).encode(errors="backslashreplace").decode()
    # A spreadsheet runs a cell that begins like a formula, even in quotes.
    return "'" + text if text[:1].isspace() or text.startswith(tuple("=+-@")) else text


def _csv(rows: Sequence[Row], columns: Sequence[Column]) -> str:
    out = io.StringIO()
    # All text is quoted, since a spreadsheet that splits at ";" or a tab would start a new cell.
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_csv_cell(column.key) for column in columns)
    writer.writerows([_csv_cell(row.get(column.key)) for column in columns] for row in rows)
    return out.getvalue()


def _strict_json(value: object) -> object:
    """JSON has no NaN or infinity, so these are spelt as in case files."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    return value


def format_rows(rows: Iterable[Row], columns: Sequence[Column], format: str = "table") -> str:
    """A table leaves out the columns that are empty. JSON Lines has every field of each row."""
    if format == "jsonl":
        return "".join(json.dumps(_strict_json(row), default=str) + "\n" for row in rows)
    if format not in FORMATS:
        raise ValueError(f"the format is {format!r}, must be one of {', '.join(FORMATS)}")
    return (_table if format == "table" else _csv)(list(rows), columns)
