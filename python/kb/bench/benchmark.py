"""The benchmark that a script builds."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

from kb._arrays import library_name
from kb._files import write_new
from kb.bench import compare, files, gpu, inputs, session
from kb.bench.arrays import Library
from kb.bench.contender import Implementation
from kb.bench.entrant import GpuFault, Row
from kb.bench.implementations import default_name, make_implementation
from kb.bench.inputs import Input
from kb.bench.race import Check, Race
from kb.bench.rows import BUILT_IN, Metric, new_row, render
from kb.errors import InvalidError
from kb.program import Options
from kb.results.tables import FORMATS

Inputs = files.PathName | Iterable[Any] | Callable[[], Iterable[Any]]
Count = float | Callable[..., float] | None
T = TypeVar("T")
M = TypeVar("M", bound=Metric)


def require_known(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(dict.fromkeys(known))
    for name in names:
        if name not in choices:
            raise InvalidError(f"there is no {what} '{name}'; choose from {', '.join(choices)}")


def _names(given: str | Sequence[str] | None) -> Sequence[str] | None:
    return [given] if isinstance(given, str) else given


class Benchmark:
    """Implementations of one computation, to be checked against a baseline and timed."""

    def __init__(
        self,
        inputs: Inputs,
        name: str = "benchmark",
        *,
        bytes: Count = None,
        flops: Count = None,
        tolerance: float | None = None,
        check: Check | None = None,
    ) -> None:
        """`inputs` is a file that kb-run reads, an iterable, or a function that returns one.

        An item is a tuple of arguments, one argument, or an `Input`; a dict's keys name its
        items. `bytes` and `flops` are numbers, or functions of the arguments. `tolerance` replaces
        the one of the results' type, and `check(input, results, baselines)` the whole comparison.
        """
        if library_name(inputs):
            raise InvalidError("inputs is one array, must be a list of inputs, such as [array]")
        if not (isinstance(inputs, Iterable | os.PathLike) or callable(inputs)):
            raise InvalidError(f"inputs is {inputs!r}, must be a path, an iterable or a function")
        if tolerance is not None and not 0 <= tolerance < 1:
            raise InvalidError(f"tolerance is {tolerance}, must be at least 0 and less than 1")
        self.name = name
        self._inputs = files.cases(inputs) if isinstance(inputs, str | os.PathLike) else inputs
        self._counts = {"bytes": bytes, "flops": flops}
        self._check = check or (lambda _, gots, wants: compare.differences(gots, wants, tolerance))
        self._implementations: dict[str, Implementation] = {}
        self._metrics: dict[str, Metric] = {}
        self._baseline = ""
        self._has_run = False
        if command := session.current.get():
            command.benchmarks.append(self)

    @overload
    def add(self, /, **settings: Any) -> Callable[[T], T]: ...
    @overload
    def add(self, implementation: T, /, **settings: Any) -> T: ...
    def add(
        self,
        implementation: Any = None,
        /,
        *,
        name: str | None = None,
        baseline: bool = False,
        library: Library | None = None,
        overwrites: Sequence[int] = (),
        per_input: bool = False,
        options: Options | None = None,
        **keywords: Any,
    ) -> Any:
        """Add a callable, a `Kernel`, a kb operator or its name, index notation, or "kb".

        It returns the implementation, so it is also a decorator, with or without arguments.
        "kb" is what a file's case itself calls. Other keywords go to the implementation.

        The baseline is the first one added, unless another is marked. `library` converts the
        arrays that it gets. `overwrites` are the places of the arguments that it may change. With
        `per_input`, the callable gets each `Input`, and returns the function to time for it.
        `options` are those of `Graph.compile`.
        """

        def register(given: T) -> T:
            unique, copy = name or default_name(given), 1
            while not name and unique in self._implementations:
                copy += 1
                unique = f"{default_name(given)}-{copy}"
            if unique in self._implementations:
                raise InvalidError(f"{self.name} already has an implementation '{unique}'")
            if baseline and self._baseline:
                raise InvalidError(f"{self.name} already has the baseline '{self._baseline}'")
            self._implementations[unique] = make_implementation(
                given, unique, library, overwrites, per_input, options, keywords
            )
            if baseline:
                self._baseline = unique
            return given

        return register if implementation is None else register(implementation)

    def metric(self, function: M, name: str | None = None) -> M:
        """Add the column `function(row, input, results)`. It is also a decorator."""
        name = name or default_name(function)
        if name in (*BUILT_IN, *self._metrics, *new_row("", Input(()), "", False, "", "")):
            raise InvalidError(f"'{name}' is already a metric or a field of {self.name}")
        self._metrics[name] = function
        return function

    def run(
        self,
        *,
        only: str | Sequence[str] | None = None,
        baseline: str | None = None,
        metrics: str | Sequence[str] | None = None,
        format: Literal["table", "csv", "jsonl"] | None = "table",
        out: files.PathName | None = None,
    ) -> list[dict[str, Any]]:
        """Print and return a row for each input and implementation. The baseline always runs.

        `out` is a folder, which gets a new file for `kb report`.
        """
        self._has_run = True
        only, metrics, command = _names(only), _names(metrics), session.current.get()
        require_known("format", [format or "table"], FORMATS)
        require_known(
            "implementation", filter(None, [*(only or ()), baseline]), self._implementations
        )
        require_known("metric", metrics or (), self._metric_names())
        if not self._implementations:
            raise InvalidError(f"{self.name} has no implementation; give it one with add()")
        if command:
            # Each of a script's benchmarks takes those of the flags' names that it has.
            if command.only is not None:
                only = [name for name in command.only if name in self._implementations]
                if not only:
                    return []
            baseline = command.baseline if command.baseline in self._implementations else baseline
            metrics = metrics if command.metrics is None else command.metrics
            command.shown += self._metric_names() if metrics is None else metrics
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)

        rows: list[Row] = []
        try:
            for more in self._rows(self._race(only, baseline, metrics), command):
                rows += more
        finally:
            # Also after Ctrl-C, or an error in the inputs' generator.
            if rows and out is not None:
                write_new(Path(out), self.name, ".jsonl", render(rows, None, "jsonl"))
            if rows and format and not command:
                print(render(rows, metrics, format), end="", flush=True)
        if not rows:
            raise InvalidError(f"{self.name} has no input")
        return rows

    def _metric_names(self) -> list[str]:
        return [*BUILT_IN, *self._metrics]

    def _race(
        self, only: Sequence[str] | None, baseline: str | None, metrics: Sequence[str] | None
    ) -> Race:
        first = baseline or self._baseline or next(iter(self._implementations))
        others = [n for n in self._implementations if n != first and (only is None or n in only)]
        chosen = self._metric_names() if metrics is None else metrics
        return Race(
            self.name,
            [self._implementations[name] for name in (first, *others)],
            self._check,
            {name: metric for name, metric in self._metrics.items() if name in chosen},
            is_timed=any(name != "accuracy" for name in chosen),
            with_floor="floor" in chosen,
        )

    def _each_input(self) -> Iterator[Input]:
        items = self._inputs if isinstance(self._inputs, Iterable) else self._inputs()
        if items is self._inputs and isinstance(items, Iterator):
            # A generator's items are kept for the next run.
            items, self._inputs = tee(items)
        for input in inputs.named(items if isinstance(items, Mapping) else iter(items)):
            counts: dict[str, Any] = {
                key: float(count(*input.args) if callable(count) else count)
                for key, count in self._counts.items()
                if count is not None and not getattr(input, "refusal", None)
            }
            yield replace(input, **counts)

    def _rows(self, race: Race, command: session.Session | None) -> Iterator[list[Row]]:
        for input in self._each_input():
            try:
                rows = command.run(race, input) if command else race.run(input, {})
            except GpuFault as fault:
                rows = race.rows(input, ("skipped", "the GPU faulted; `kb bench` would go on"))
                for row in rows:
                    if fault.culprit in ("", row["implementation"]):
                        row.update(status="error", message=f"the GPU faulted: {fault}")
                yield rows
                print("the GPU faulted, so no further input can run", file=sys.stderr)
                return
            yield rows
            if gpu.is_usable():
                gpu.release_memory()
