"""Lets processes compile at once, and have the GPU one at a time.

They meet only through file locks, which a dead process gives up, and through marks, which the
parent sets for a dead one. A process that hangs ends itself.
"""

import atexit
import faulthandler
import fcntl
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch

import kb
from kb.bench.events import inductor_times_under


def open_lock(path: Path) -> int:
    """For every user: Linux refuses `O_CREAT` on another's file in a folder such as /tmp."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY)
    os.fchmod(descriptor, 0o644)
    return descriptor


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@dataclass
class Turns:
    """One process's part. Only `mark` may be called in the parent."""

    #: Holds the locks and the marks.
    folder: Path
    name: str
    #: The marks that the timed turn waits for.
    after: Sequence[str]
    #: A file that the timed turn locks too.
    outer_lock: Path | None
    #: The longest that the process may work without taking or giving up a lock.
    timeout_s: float
    #: For locks, so far.
    waited_s: float = 0
    _files: dict[Path, int] = field(default_factory=dict)
    _is_compiling: bool = False
    _has_gpu: bool = False

    def mark(self, event: str) -> None:
        (self.folder / f"{self.name}.{event}").touch()

    def _lock(self, path: Path, operation: int) -> None:
        if not self._files:
            threading.Thread(target=_exit_with_parent, daemon=True).start()
        if path not in self._files:
            self._files[path] = open_lock(path)
        faulthandler.cancel_dump_traceback_later()
        start = time.perf_counter()
        fcntl.flock(self._files[path], operation)
        self.waited_s += time.perf_counter() - start
        faulthandler.dump_traceback_later(self.timeout_s, exit=True)

    def _set_gpu(self, is_held: bool) -> None:
        if is_held == self._has_gpu or not self._is_compiling:
            return
        try:
            if not is_held and torch.cuda.is_initialized():
                torch.cuda.synchronize()
        finally:
            self._lock(self.folder / "gpu", fcntl.LOCK_EX if is_held else fcntl.LOCK_UN)
            self._has_gpu = is_held

    @contextmanager
    def gpu(self, is_held: bool) -> Iterator[None]:
        """While all compile, have the GPU alone, or let go of it inside such a block."""
        earlier = self._has_gpu
        self._set_gpu(is_held)
        try:
            yield
        finally:
            self._set_gpu(earlier)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """cuDNN and Inductor choose kernels by timing them, so even now the GPU is not shared."""
        from torch._dynamo import convert_frame

        # A process that starts over after a fault must not compile during another's turn.
        self._lock(self.folder / "turn", fcntl.LOCK_SH)
        with ExitStack() as stack:
            stack.callback(self._lock, self.folder / "turn", fcntl.LOCK_UN)
            stack.enter_context(mock.patch.object(self, "_is_compiling", True))
            stack.enter_context(inductor_times_under(lambda: self.gpu(True)))
            for owner, name, is_held in [
                (convert_frame, "_compile", False),
                (kb.Program, "launch", True),
            ]:
                wrapped = self.gpu(is_held)(getattr(owner, name))
                stack.enter_context(mock.patch.object(owner, name, wrapped))
            yield

    def take(self) -> None:
        """Wait for the timed turn. It lasts until the process is gone, with its CUDA context."""
        self._lock(self.folder / "turn", fcntl.LOCK_UN)
        faulthandler.cancel_dump_traceback_later()
        self.mark("ready")
        while not all((self.folder / mark).exists() for mark in self.after):
            time.sleep(0.05)
        if self.outer_lock:
            self._lock(self.outer_lock, fcntl.LOCK_EX)
        self._lock(self.folder / "turn", fcntl.LOCK_EX)
        # The others would wait for seconds while Python takes its objects apart.
        atexit.register(os._exit, 0)
