"""Puts what the workers send into the driver's folders and database."""

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kb import _kb_run
from kb._files import write_new, write_numbered, write_together
from kb.errors import Error
from kb.results.tables import format_rows
from kb.sweep.job import Finished
from kb.sweep.worker import FILE_FIELDS, split_name


class Collector:
    def __init__(self, folders: Mapping[str, Path], database_flags: list[str]) -> None:
        """`folders` go by their flags. `database_flags` select the database for `kb-run db`."""
        self._folders, self._database_flags = folders, database_flags
        self._winners = ""
        self._warned = False
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def read_winners(self) -> None:
        try:
            self._winners = _kb_run.output("db", "export", *self._database_flags)
        except Error as error:
            if "not a tuning database" in str(error):
                raise
            # A new database has no contents yet. Any other fault shows again when it is written.
            if not str(error).endswith(("no such file", "it is empty")):
                self._warn(error)

    def winners(self) -> str:
        """Those of the database and of the sweep so far. Of two with one key, the later counts."""
        return self._winners

    def add(self, finished: Finished) -> dict[str, Any]:
        """Return the case's line, which then names the files here."""
        paths: dict[tuple[str, str], Path] = {}
        for flag, files in finished.files.items():
            folder = self._folders[flag]
            if flag == "--out":
                record = finished.line["record"]
                endings = {name: split_name(name)[1] for name in (record, *files)}
                contents = {ending: files[name] for name, ending in endings.items()}
                stem = write_numbered(folder, record.partition(".")[0], contents)
                paths |= {(flag, name): folder / (stem + endings[name]) for name in files}
            else:
                write_together({folder / name: [content] for name, content in files.items()})
                paths |= {(flag, name): folder / name for name in files}
        if "--out" in self._folders and "record" not in finished.line:
            self._write_result(finished.line)
        self._merge(finished)
        return finished.line | {
            field: str(paths[flag, finished.line[field]])
            for field, flag in FILE_FIELDS.items()
            if field in finished.line
        }

    def _write_result(self, line: Mapping[str, Any]) -> None:
        """A case with no record, such as one that was given up, still belongs in the report."""
        text = format_rows([line], (), "jsonl")
        write_new(self._folders["--out"], f"{line['op']}-{line['name']}", ".result.jsonl", text)

    def _merge(self, finished: Finished) -> None:
        self._winners += finished.winners
        try:
            # The task knew our winners, so one that it changed has lost to a search or a check.
            if finished.winners:
                _kb_run.output("db", "import", "-", *self._database_flags, stdin=finished.winners)
            if finished.trials:
                with tempfile.TemporaryDirectory(prefix="kb-sweep-") as scratch:
                    path = Path(scratch, "trials.db")
                    path.write_bytes(finished.trials)
                    _kb_run.output("db", "merge", path, *self._database_flags)
        except (Error, OSError) as error:
            self._warn(error)

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            print(f"kb: warning: the tuning database cannot be used: {error}", file=sys.stderr)
        self._warned = True
