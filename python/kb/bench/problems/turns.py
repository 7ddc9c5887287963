"""How workers share a GPU: its memory, its time, and a quiet host to time on.

They meet only through file locks, which a dead process gives up. A worker that hangs ends itself.
"""

import contextlib
import faulthandler
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path


class Turns:
    """One problem's part."""

    def __init__(self, folder: Path, timeout_s: float) -> None:
        """The timeout runs from now, and stops while the worker waits."""
        self._files = [
            os.open(folder / name, os.O_RDWR | os.O_CREAT)
            for name in ("gate", "host", "gpu", "queue", "memory")
        ]
        self._gate, self._host, self._gpu, self._queue, self._memory = self._files
        self._left_s, self._since_s, self._has_gpu = timeout_s, time.monotonic(), False
        faulthandler.dump_traceback_later(timeout_s, exit=True)

    def close(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        for file in self._files:
            os.close(file)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        faulthandler.cancel_dump_traceback_later()
        self._left_s -= time.monotonic() - self._since_s
        yield
        self._since_s = time.monotonic()
        faulthandler.dump_traceback_later(max(self._left_s, 1e-3), exit=True)

    def _take_gigabyte(self, which: int) -> bool:
        try:
            fcntl.lockf(self._memory, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, which)
        except OSError:
            return False
        return True

    def reserve(self, gigabytes: int, total: int) -> None:
        """Wait until so many of the GPU's are free. Each is a byte of a file, locked till `close`.

        A worker takes all or none, so that small problems fill what a large one cannot use.
        """
        with self._waiting():
            while True:
                fcntl.flock(self._queue, fcntl.LOCK_EX)
                taken = 0
                for which in range(total):
                    taken += taken < gigabytes and self._take_gigabyte(which)
                if not (fits := taken >= min(gigabytes, total)):
                    fcntl.lockf(self._memory, fcntl.LOCK_UN)
                fcntl.flock(self._queue, fcntl.LOCK_UN)
                if fits:
                    return
                time.sleep(0.1)

    def share_host(self) -> None:
        with self._waiting():
            # The gate stays shut while any worker waits to time, so newcomers cannot hold that up.
            fcntl.flock(self._gate, fcntl.LOCK_EX)
            fcntl.flock(self._host, fcntl.LOCK_SH)
            fcntl.flock(self._gate, fcntl.LOCK_UN)

    def take_host(self) -> None:
        """The workers that shared it then wait until this one ends."""
        with self._waiting():
            fcntl.flock(self._host, fcntl.LOCK_UN)
            fcntl.flock(self._gate, fcntl.LOCK_SH)
            fcntl.flock(self._host, fcntl.LOCK_EX)

    @contextlib.contextmanager
    def gpu(self) -> Iterator[None]:
        if self._has_gpu:
            yield
            return
        with self._waiting():
            fcntl.flock(self._gpu, fcntl.LOCK_EX)
        self._has_gpu = True
        try:
            yield
        finally:
            self._has_gpu = False
            fcntl.flock(self._gpu, fcntl.LOCK_UN)
