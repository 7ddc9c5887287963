"""JSON as people save and paste it."""

import gzip
import json
import math
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kb._files import decode
from kb.errors import InvalidError

Json = dict[str, Any]

_OBJECT_START = re.compile(r"""\{(?:\s|//[^\n]*\n|/\*.{0,200}?\*/)*+["'“]""", re.DOTALL)
# A string, which stays; or a comment, a trailing comma or a web page's space, which do not.
_LENIENCE = re.compile(
    r'("(?:\\.|[^"\\\n])*+")|//[^\n]*|/\*[^*]*\*/|,(?=\s*[}\]])|[\xa0\u200b\ufeff]'
)


class ResultsError(InvalidError):
    """Results that cannot be used. The message names the file."""


def read_text(path: Path) -> str:
    """The file may be gzipped, and "-" is standard input."""
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return decode(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data, path)
    except (OSError, EOFError, zlib.error) as error:
        raise ResultsError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except InvalidError as error:
        raise ResultsError(str(error)) from None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """At any depth. Hidden files are drafts, or an editor's or an archiver's."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().removesuffix(".gz").endswith(suffixes)
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _blanked(match: re.Match[str]) -> str:
    """Lines and columns keep their numbers."""
    return match[1] or re.sub(".", " ", match[0])


def objects_in(text: str, where: object) -> Iterator[Json]:
    """The outermost objects, whatever titles, prose, fences or brackets lie between them."""
    decoder, place, is_strict = json.JSONDecoder(), 0, True
    while start := _OBJECT_START.search(text, place):
        try:
            value, place = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            if not is_strict:
                cause = error.msg if text[error.pos :].strip() else "it ends too early"
                raise ResultsError(
                    f"{where}: line {error.lineno}, column {error.colno}: damaged JSON: {cause}"
                ) from None
            text = text[: start.start()] + _LENIENCE.sub(_blanked, text[start.start() :])
            is_strict = False
        except (RecursionError, ValueError):
            raise ResultsError(f"{where}: is nested too deeply, or holds a huge number") from None
        else:
            yield value


def dig(value: object, *keys: str | int) -> Any:
    """None where any step of the way is missing."""
    for key in keys:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value


def text_at(value: object, *keys: str | int) -> str:
    found = dig(value, *keys)
    return str(found) if isinstance(found, str | int | float) else ""


def number_at(value: object, *keys: str | int) -> float | None:
    found = dig(value, *keys)
    if isinstance(found, bool) or not isinstance(found, int | float):
        return None
    return float(found) if abs(found) < 1e100 and math.isfinite(found) else None


def objects_at(value: object, *keys: str | int) -> list[Json]:
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
