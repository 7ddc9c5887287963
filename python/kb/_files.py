"""Files of results, which appear whole and never replace another."""

import os
import re
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f".kb-{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def claim(folder: Path, stem: str, ending: str) -> str:
    """Return `stem`, or as kb-run does "stem.2" and so on, after taking it with an empty file."""
    copy = 1
    while True:
        numbered = stem if copy == 1 else f"{stem}.{copy}"
        try:
            (folder / (numbered + ending)).touch(exist_ok=False)
        except FileExistsError:
            copy += 1
        else:
            return numbered


def write_new(folder: Path, title: str, ending: str, text: str) -> None:
    """The file is named after `title`, which may be any text."""
    stem = re.sub("[^A-Za-z0-9]+", "-", title).strip("-")[:120] or "results"
    write_whole(folder / (claim(folder, stem, ending) + ending), text.encode())
