"""The wheel's commands kb-run and kb-opt, which become the executables inside the package."""

import os
import signal
import sys
from typing import Literal, NoReturn

from kb._install import tool_path


def _become(name: Literal["kb-run", "kb-opt"]) -> NoReturn:
    # Python ignores it, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(tool_path(name), [name, *sys.argv[1:]])


def kb_run() -> NoReturn:
    _become("kb-run")


def kb_opt() -> NoReturn:
    _become("kb-opt")
