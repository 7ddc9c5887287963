"""Follows #include lines through the project's own files, without running the preprocessor."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')


@cache
def included_names(path: Path) -> list[tuple[int, str]]:
    """The line number and the name of each include, whatever conditions stand around it."""
    lines = enumerate(path.read_text(errors="replace").splitlines(), 1)
    return [(number, found[1]) for number, line in lines if (found := _INCLUDE.match(line))]


def resolve(name: str, includer: Path, folders: Sequence[Path]) -> Path | None:
    """None for a header that is not the project's."""
    candidates = (folder / name for folder in (includer.parent, *folders))
    return next((path.resolve() for path in candidates if path.is_file()), None)


def reachable(path: Path, folders: Sequence[Path]) -> set[Path]:
    """`path`, and all that it includes from `folders`, directly or not."""
    seen, pending = {path}, [path]
    while pending:
        includer = pending.pop()
        for _, name in included_names(includer):
            header = resolve(name, includer, folders)
            if header and header not in seen:
                seen.add(header)
                pending.append(header)
    return seen
