"""Finds the library and the tools: in a wheel, a bundle, or the build folder of a checkout."""

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Literal

from kb.errors import NotInstalledError

Tool = Literal["kb-run", "kb-opt", "kb-lsp-server"]


def find(relative: str) -> Path:
    """Return a file such as "lib/libkb.so". `KB_BUILD` names a folder that overrides the search."""
    package = Path(__file__).resolve().parent
    chosen = os.environ.get("KB_BUILD")
    root = package.parents[1]
    folders = [Path(chosen).absolute()] if chosen else [package, root / "build", root]
    for folder in folders:
        if (folder / relative).is_file():
            return folder / relative
    raise NotInstalledError(
        f"{relative} is not in {' or '.join(map(str, folders))}: "
        "run `make` in kb's checkout, or install kb's wheel"
    )


def tool_path(name: Tool) -> Path:
    """Return the executable that belongs to this copy of kb."""
    return find(f"bin/{name}")


def require(module: str, package: str | None = None) -> ModuleType:
    """Import an optional `module`, or raise with the line that installs `package`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise NotInstalledError(
            f"this needs {error.name}: pip install {package or error.name}"
        ) from None
