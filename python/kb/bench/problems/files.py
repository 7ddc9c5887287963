"""Finds problems by their text, since only a worker may run them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kb.errors import InvalidError
from kb.results.text import files_in

NAMES = ("Model", "get_inputs", "get_init_inputs")


def _is_problem(path: Path) -> bool:
    """One that lacks some of its names still is one, and gets an error row."""
    text = path.read_bytes().replace(b"\0", b"")
    defines = re.search(rb"\b(get_inputs|get_init_inputs|class\s+Model)\b", text)
    return bool(defines) and not re.search(rb"\bBenchmark\s*\(", text)


def holds_problems(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and _is_problem(path))


def _by_number(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def find(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the problems by name, such as "level1/19_ReLU", with 2 before 10."""
    files: list[Path] = []
    for path in paths:
        found = files_in(path, ".py") if path.is_dir() else [path]
        problems = sorted(filter(_is_problem, found), key=_by_number)
        if not problems:
            raise InvalidError(f"{path}: holds no problem, which defines {', '.join(NAMES)}")
        files += [Path(os.path.abspath(problem)) for problem in problems]
    # A name has its folder's, and more only where that would not tell two apart.
    files = list(dict.fromkeys(files))
    for depth in range(2, max(len(file.parts) for file in files) + 1):
        named = {Path(*file.parts[-depth:]).with_suffix("").as_posix(): file for file in files}
        if len(named) == len(files):
            return named
    return {str(file): file for file in files}
