"""Runs commands side by side, with their output in files, until a deadline."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

_POLL_S = 0.02


@dataclass(frozen=True, eq=False)
class Command:
    words: Sequence[object]
    output: Path
    #: Takes standard error, which is otherwise this process's.
    log: Path | None = None


@contextlib.contextmanager
def untuned() -> Iterator[None]:
    """Meanwhile kb finds none of the user's tuned configs, binaries and traces."""
    with (
        tempfile.TemporaryDirectory(prefix="kb-bench-") as cache,
        mock.patch.dict(os.environ, KB_DB=f"{cache}/untuned.sqlite", XDG_CACHE_HOME=cache),
    ):
        yield


def _start(command: Command) -> subprocess.Popen[bytes]:
    # It finds this package wherever this process did.
    path = filter(None, [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")])
    with (
        command.output.open("w") as output,
        command.log.open("w") if command.log else contextlib.nullcontext() as log,
    ):
        return subprocess.Popen(
            [str(word) for word in command.words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            start_new_session=True,
        )


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_all(
    commands: Iterable[Command], jobs: int, deadline: float
) -> Iterator[tuple[Command, int | None]]:
    """Give each command as it ends, with its exit status, or None if the time ran out."""
    waiting = deque(commands)
    running: dict[Command, subprocess.Popen[bytes]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                command = waiting.popleft()
                running[command] = _start(command)
            time.sleep(_POLL_S)
            for command, process in list(running.items()):
                status = process.poll()
                if status is None and time.monotonic() < deadline:
                    continue
                # Also one that has ended may have left workers.
                _kill(process)
                del running[command]
                yield command, status
    finally:
        for process in running.values():
            _kill(process)
