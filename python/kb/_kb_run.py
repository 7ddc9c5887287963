"""Runs kb-run, which is kb's one reader of case files and traces."""

import os
import subprocess
from typing import Any

from kb._install import tool_path
from kb.errors import InvalidError

Word = str | os.PathLike[str]


def file_argument(path: Word) -> str:
    """Return the path in a form that kb-run takes for neither a flag nor a file of flags."""
    name = os.fspath(path)
    return f"./{name}" if name.startswith(("-", "@")) else name


def start(*arguments: Word, **options: Any) -> subprocess.Popen[bytes]:
    command = [tool_path("kb-run"), *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)


def run(*arguments: Word, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [tool_path("kb-run"), *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
        # A terminal's Ctrl-C is for the caller to handle, and must not cut a merge short.
        start_new_session=True,
    )


def output(*arguments: Word, stdin: str = "") -> str:
    """Return what it printed, or raise with what it complained of."""
    done = run(*arguments, stdin=stdin)
    if done.returncode != 0:
        said = done.stderr.strip().removeprefix("kb-run: error: ")
        raise InvalidError(said or f"kb-run ended with status {done.returncode}")
    return done.stdout
