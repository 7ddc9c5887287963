"""Workers that share a GPU compile and check together, and time one after another.

They meet only through file locks, which a dead process gives up. A worker that hangs ends itself.
"""

import faulthandler
import fcntl
import os
import time
from pathlib import Path


class Turns:
    def __init__(self, folder: Path, timeout_s: float) -> None:
        """The timeout runs from now, and stops while the worker waits."""
        self._gate, self._gpu = (
            os.open(folder / name, os.O_RDONLY | os.O_CREAT) for name in ("gate", "gpu")
        )
        self._left_s, self._since_s = timeout_s, time.monotonic()
        # The gate stays shut while any worker waits to time, so newcomers cannot hold that up.
        self._wait(self._gate, fcntl.LOCK_EX)
        self._wait(self._gpu, fcntl.LOCK_SH)
        fcntl.flock(self._gate, fcntl.LOCK_UN)

    def _wait(self, file: int, operation: int) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._left_s -= time.monotonic() - self._since_s
        fcntl.flock(file, operation)
        self._since_s = time.monotonic()
        faulthandler.dump_traceback_later(max(self._left_s, 1e-3), exit=True)

    def take_gpu(self) -> None:
        """The worker then has it alone until it ends."""
        fcntl.flock(self._gpu, fcntl.LOCK_UN)
        self._wait(self._gate, fcntl.LOCK_SH)
        self._wait(self._gpu, fcntl.LOCK_EX)
