"""Runs one task with kb-run in a scratch folder, and reports each case as it ends."""

import contextlib
import json
import signal
import sqlite3
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

from kb import _kb_run
from kb.errors import Error, InvalidError
from kb.sweep.job import Ended, Event, Finished, Job, Task

#: The fields of a line that name a file, and the flag of that file's folder.
FILE_FIELDS = {"record": "--out", "program": "--save-programs", "floor_program": "--save-programs"}


def split_name(name: str) -> tuple[str, str]:
    """Give ("a", ".record.json") for "a.record.json". kb-run puts no dot in a case's stem."""
    stem, dot, ending = name.partition(".")
    # Cases of one name in two files have the records "a.record.json" and "a.2.record.json".
    number, _, rest = ending.partition(".")
    return (f"{stem}.{number}", f".{rest}") if number.isdecimal() else (stem, dot + ending)


class Worker:
    """For one task. Other threads may call `send_signal`."""

    def __init__(self, job: Job, task: Task, name: str, device: str, winners: str = "") -> None:
        """`winners` are the lines that the task's own database starts with."""
        self._job, self._task, self._name, self._device = job, task, name, device
        self._seed = winners
        self._known: set[str] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._signal = 0
        self._timed_out = False

    def send_signal(self, number: int) -> None:
        self._signal = number
        if self._process:
            self._process.send_signal(number)

    def run(self) -> Iterator[Event]:
        try:
            with tempfile.TemporaryDirectory(
                prefix="kb-sweep-", ignore_cleanup_errors=True
            ) as scratch:
                self._scratch = Path(scratch).absolute()
                ended = yield from self._run()
        except (Error, OSError, ValueError, sqlite3.Error) as error:
            ended = Ended(self._name, str(error))
        yield ended

    def _run(self) -> Generator[Finished, None, Ended]:
        job, task = self._job, self._task
        if job.version and (version := _kb_run.output("--version")) != job.version:
            raise InvalidError(f"it has {version.strip()}, and the sweep {job.version.strip()}")
        command = [
            *map(self._local, job.files),
            *(f"--define={self._local(path)}" for path in job.definitions),
            *job.flags,
            *(f"{flag}={self._scratch / flag}" for flag in job.folders),
            *self._make_database(),
            f"--device={self._device}",
            f"--shard={task.first}/{task.step}",
            "--format=jsonl",
        ]
        with (self._scratch / "stderr").open("w+b") as stderr:
            # In a session of its own it misses the terminal's Ctrl-C, and so gets only ours.
            self._process = process = _kb_run.start(
                *command, stderr=stderr, cwd=self._lay_out_files(), start_new_session=True
            )
            with process:
                try:
                    if self._signal:
                        process.send_signal(self._signal)
                    assert process.stdout
                    for text in self._lines(process.stdout):
                        yield self._finished(text)
                    status = process.wait()
                finally:
                    process.kill()
            stderr.seek(0)
            said = self._as_on_driver(stderr.read()).splitlines()
        remarks = tuple(s for s in said if s.startswith(("kb-run: warning:", "kb-run: error:")))
        return Ended(self._name, self._cause(status, said), remarks)

    def _cause(self, status: int, said: list[str]) -> str:
        if self._timed_out:
            return f"kb-run reported nothing for {self._job.timeout_s:g} s"
        if status < 0:
            return f"kb-run died of signal {-status} ({signal.strsignal(-status)})"
        return ": ".join([f"kb-run ended with status {status}", *said[-1:]])

    def _lines(self, stdout: IO[bytes]) -> Iterator[bytes]:
        def give_up() -> None:
            self._timed_out = True
            self.send_signal(signal.SIGKILL)

        while True:
            watchdog = threading.Timer(self._job.timeout_s, give_up)
            watchdog.start()
            try:
                text = stdout.readline()
            finally:
                watchdog.cancel()
            if not text.endswith(b"\n"):
                return
            yield text

    # The driver's files keep their whole paths, below `_root`, since a folder's name can
    # decide a file's operator.

    @property
    def _root(self) -> str:
        return f"{self._scratch}/root" if self._job.contents else ""

    def _local(self, path: str) -> str:
        return self._root + path if path.startswith("/") else path

    def _as_on_driver(self, text: bytes) -> str:
        return text.decode(errors="replace").replace(self._root, "")

    def _lay_out_files(self) -> Path | None:
        """Return the folder for kb-run to run in."""
        if not self._root:
            return None
        for path, content in self._job.contents.items():
            copy = Path(self._local(path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        folder = Path(self._local(self._job.driver_folder))
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _finished(self, text: bytes) -> Finished:
        line: dict[str, Any] = json.loads(self._as_on_driver(text))
        line["worker"] = self._name
        files: dict[str, dict[str, bytes]] = {}
        for field, flag in FILE_FIELDS.items():
            if field in line:
                line[field] = Path(line[field]).name
                stem, _ = split_name(line[field])
                files[flag] = {
                    path.name: path.read_bytes()
                    for path in (self._scratch / flag).iterdir()
                    if split_name(path.name)[0] == stem
                }
        if not (self._job.database and "tuning" in line and self._database.exists()):
            return Finished(line, files)
        return Finished(line, files, self._new_winners(), self._trials())

    @property
    def _database(self) -> Path:
        return self._scratch / "task.db"

    def _make_database(self) -> list[str]:
        if not self._job.database:
            return []
        if self._seed:
            _kb_run.output("db", "import", "-", f"--db={self._database}", stdin=self._seed)
            self._new_winners()
        return [f"--db={self._database}"]

    def _new_winners(self) -> str:
        lines = _kb_run.output("db", "export", f"--db={self._database}").split("\n")
        new = [line for line in lines if line and line not in self._known]
        self._known.update(new)
        return "".join(f"{line}\n" for line in new)

    def _trials(self) -> bytes:
        """Old winners must not travel back, where they could undo another task's `--retune`."""
        path = self._scratch / "trials.db"
        path.unlink(missing_ok=True)
        _kb_run.output("db", "merge", self._database, f"--db={path}")
        with contextlib.closing(sqlite3.connect(path)) as copy:
            copy.executescript("DELETE FROM entries; PRAGMA journal_mode = DELETE; VACUUM")
        return path.read_bytes()
