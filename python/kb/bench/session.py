"""What a command such as `kb bench` decides for all the benchmarks that its process runs."""

import contextlib
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

from kb.bench.entrant import GpuFault, Row
from kb.bench.inputs import Input
from kb.bench.race import Race
from kb.results.tables import printable

if TYPE_CHECKING:
    from kb.bench.benchmark import Benchmark

#: Holds the descriptor of the file in which progress crosses an `exec`.
_VARIABLE = "KB_BENCH_PROGRESS_FD"

current: ContextVar["Session | None"] = ContextVar("kb.bench.session", default=None)


@dataclass
class Session:
    """Under it, a benchmark prints nothing, and a GPU fault starts the command afresh."""

    #: In place of the arguments of `Benchmark.run`.
    only: Sequence[str] | None = None
    baseline: str | None = None
    metrics: Sequence[str] | None = None
    #: More arguments for the command when it starts afresh.
    restart_flags: Sequence[str] = ()

    benchmarks: list["Benchmark"] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    #: The metrics that the benchmarks have asked to show.
    shown: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._folder, self._environment = os.getcwd(), dict(os.environ)
        self._races: Counter[str] = Counter()
        # Both by race: its rows, and the message of each implementation that faulted in it.
        self._done: dict[str, list[Row]] = {}
        self._faults: dict[str, dict[str, str]] = {}
        if descriptor := os.environ.pop(_VARIABLE, None):
            with open(int(descriptor), encoding="utf-8") as file:
                self._done, self._faults = json.load(file)

    @contextlib.contextmanager
    def active(self) -> Iterator["Session"]:
        token = current.set(self)
        try:
            yield self
        finally:
            current.reset(token)

    def run(self, race: Race, input: Input) -> list[Row]:
        title = json.dumps([race.benchmark, input.name])
        self._races[title] += 1
        key = f"{title} {self._races[title]}"
        if key not in self._done:
            try:
                self._done[key] = race.run(input, self._faults.get(key, {}))
            except GpuFault as fault:
                self._faults.setdefault(key, {})[fault.culprit] = f"the GPU faulted: {fault}"
                self._restart(f"{fault.culprit} on {input.name}".strip())
        self.rows += self._done[key]
        return self._done[key]

    def _restart(self, where: str) -> NoReturn:
        """After a fault only a new process can use the GPU."""
        said = f"the GPU faulted in {printable(where)}; going on in a new process"
        print(said, file=sys.stderr, flush=True)
        sys.stdout.flush()
        with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
            json.dump([self._done, self._faults], file, default=str)
            file.seek(0)
            os.set_inheritable(file.fileno(), True)
            os.chdir(self._folder)
            command = [sys.executable, *sys.orig_argv[1:], *self.restart_flags]
            os.execve(sys.executable, command, self._environment | {_VARIABLE: str(file.fileno())})
