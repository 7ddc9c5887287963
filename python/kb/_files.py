"""Reading files as text, and writing them whole or not at all."""

import codecs
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from kb.errors import InvalidError


def decode(data: bytes, where: object) -> str:
    """Takes UTF-8, or UTF-16 where a byte order mark says so. Lines then end in "\\n"."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidError(f"{where}: is not text in UTF-8: {error}; save it as UTF-8") from None
    if "\0" in text:
        raise InvalidError(f"{where}: is not text in UTF-8: it has a zero byte; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decode(Path(path).read_bytes(), os.fspath(path))


def write_together(files: Mapping[Path, Iterable[bytes]]) -> None:
    """Write each file from its pieces. None changes until all are on the disk.

    A file keeps its permissions, and a symbolic link is followed. A device or a pipe is written
    in place.
    """
    targets: dict[Path, Path] = {}
    try:
        for path, pieces in files.items():
            if path.exists() and not path.is_file():
                path.write_bytes(b"".join(pieces))
                continue
            target = path.resolve()
            draft = target.with_name(f".kb-{os.urandom(8).hex()}.tmp")
            targets[draft] = target
            with draft.open("xb") as file:
                if target.exists():
                    # A read-only file is refused, as it would be in place.
                    os.close(os.open(target, os.O_WRONLY))
                    shutil.copymode(target, draft)
                file.writelines(pieces)
                file.flush()
                os.fdatasync(file)
        for draft, path in targets.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in targets:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    write_together({path: [text.encode()]})


def write_numbered(folder: Path, stem: str, files: Mapping[str, bytes]) -> str:
    """Write `files`, which go by their endings, and replace nothing. Return the stem they got.

    That is `stem` if it is free for the first ending, and else "stem.2" and so on, as in kb-run.
    """
    numbered, copy = stem, 1
    while True:
        claim = folder / (numbered + next(iter(files)))
        try:
            claim.touch(exist_ok=False)
            break
        except FileExistsError:
            copy += 1
            numbered = f"{stem}.{copy}"
    try:
        write_together({folder / (numbered + ending): [data] for ending, data in files.items()})
    except BaseException:
        claim.unlink()
        raise
    return numbered


def write_new(folder: Path, title: str, ending: str, text: str) -> None:
    """A new file that is named after `title`, which may be any text."""
    stem = re.sub("[^A-Za-z0-9]+", "-", title).strip("-")[:120] or "results"
    write_numbered(folder, stem, {ending: text.encode()})
