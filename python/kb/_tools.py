"""The wheel's commands, which become the executables inside the package."""

import os
import signal
import sys
from typing import NoReturn

from kb._install import Tool, tool_path


def _become(name: Tool) -> NoReturn:
    # Python ignores it, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(tool_path(name), [name, *sys.argv[1:]])


def kb_run() -> NoReturn:
    _become("kb-run")


def kb_opt() -> NoReturn:
    _become("kb-opt")


def kb_lsp_server() -> NoReturn:
    _become("kb-lsp-server")
