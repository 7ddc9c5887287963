"""Checks and times every implementation on one input, and gives their rows."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kb.bench import arrays, compare, gpu
from kb.bench.contender import Implementation
from kb.bench.entrant import Entrant, GpuFault, Judge, Row, add_note, describe
from kb.bench.inputs import Case, Input
from kb.bench.rows import Metric, add_rates, new_row
from kb.errors import Error

#: From an input, an implementation's results and the baseline's: how they differ, or `None`.
Check = Callable[[Input, Sequence[Any], Sequence[Any]], str | None]


@dataclass(frozen=True)
class Race:
    benchmark: str
    #: The baseline is the first.
    implementations: Sequence[Implementation]
    check: Check
    #: The user's own.
    metrics: Mapping[str, Metric]
    is_timed: bool
    with_floor: bool

    def rows(self, input: Input, refusal: tuple[str, str] = ("passed", "")) -> list[Row]:
        """Before anything has run."""
        return [
            new_row(self.benchmark, input, implementation.name, place == 0, *refusal)
            for place, implementation in enumerate(self.implementations)
        ]

    def run(self, input: Input, faults: Mapping[str, str]) -> list[Row]:
        """Raises only `GpuFault`. `faults` has the messages of those that caused one earlier."""
        if isinstance(input, Case) and input.refusal:
            return self.rows(input, input.refusal)
        if "" in faults:
            return self.rows(input, ("error", faults[""]))
        rows = self.rows(input)
        entrants = list(map(Entrant, self.implementations, rows))
        try:
            self._race(input, entrants, faults)
        except GpuFault:
            raise
        except Exception as error:
            # Such as a lack of memory for the timer, or a fault in a later replay.
            if gpu.has_faulted():
                raise GpuFault("", describe(error)) from error
            for entrant in entrants:
                if entrant.is_racing:
                    entrant.settle("error", describe(error))
        return rows

    def _race(self, input: Input, entrants: Sequence[Entrant], faults: Mapping[str, str]) -> None:
        baseline = entrants[0]

        def judge_of(entrant: Entrant) -> Judge | None:
            wants = baseline.results
            if entrant is baseline or wants is None or not entrant.contender.is_checked:
                return None
            return lambda gots: self.check(input, gots, wants) or ""

        for entrant in entrants:
            if message := faults.get(entrant.implementation.name):
                entrant.settle("error", message)
                continue
            with entrant.guard():
                entrant.run_once(input)
                if entrant is baseline:
                    self._keep(baseline)
                else:
                    self._judge(entrant, judge_of(entrant), baseline.results)

        work = self._work(input, entrants)
        if self.is_timed:
            work |= self._time(input, entrants, judge_of, work)
        for entrant in entrants:
            entrant.row.update(work)
            add_rates(entrant.row, baseline.row)
            if entrant.is_racing:
                self._add_metrics(entrant, input)

    @staticmethod
    def _keep(baseline: Entrant) -> None:
        """It may have returned a buffer that the others write too."""
        results, baseline.results = baseline.results or [], None
        if all(result is None for result in results):
            add_note(baseline.row, "it returns nothing to compare with")
            return
        # Freed, the originals would be the next `empty` tensor, with the right answer in it.
        baseline.originals = results
        baseline.results = arrays.map_arrays(arrays.clone, results)

    @staticmethod
    def _judge(entrant: Entrant, judge: Judge | None, wants: Sequence[Any] | None) -> None:
        if not entrant.is_racing:
            return
        if judge is None:
            entrant.row["status"] = "unchecked"
            add_note(entrant.row, "the baseline has no result" if wants is None else "")
            return
        if message := judge(entrant.results or []):
            entrant.settle("failed", message)
        entrant.row["max_error"] = compare.max_error(entrant.results or [], wants or [])

    @staticmethod
    def _work(input: Input, entrants: Sequence[Entrant]) -> Row:
        """As given, else as a kb Program counts it, else the arguments and the results."""
        counted = next((e.row for e in entrants if e.is_racing and e.row["bytes"]), None)
        results = next((e.results for e in entrants if e.results), None)
        size = counted["bytes"] if counted else arrays.size_bytes([input.args, results])
        flops = counted["flops"] if counted else None
        return {
            "bytes": size if input.bytes is None else input.bytes,
            "flops": flops if input.flops is None else input.flops,
        }

    def _time(
        self,
        input: Input,
        entrants: Sequence[Entrant],
        judge_of: Callable[[Entrant], Judge | None],
        work: Row,
    ) -> Row:
        """Return the floor's fields."""
        on_gpu = []
        for entrant in entrants:
            if not entrant.is_racing:
                continue
            if entrant.contender.untimed:
                add_note(entrant.row, entrant.contender.untimed)
            elif entrant.is_on_gpu:
                on_gpu.append(entrant)
            else:
                with entrant.guard():
                    entrant.time_on_host(judge_of(entrant))
        if not on_gpu:
            return {}
        # This needs PyTorch.
        from kb.bench import timing

        size = int(work["bytes"])
        timing.time_on_gpu(on_gpu, size, judge_of)
        try:
            return timing.floor_of(input, size, work["flops"] or 0) if self.with_floor else {}
        except Error as error:
            warnings.warn(f"the floor was not measured: {describe(error)}", stacklevel=1)
            return {}

    def _add_metrics(self, entrant: Entrant, input: Input) -> None:
        row = entrant.row
        for name, metric in self.metrics.items():
            row["metrics"][name] = None
            try:
                own = replace(input, args=entrant.fresh_args())
                value = metric(dict(row), own, entrant.results or [])
                row["metrics"][name] = value.item() if hasattr(value, "item") else value
            except Exception as error:
                add_note(row, f"the metric '{name}' raised {describe(error)}")
