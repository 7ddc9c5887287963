"""Checks and times the contenders on one problem, in this process."""

import contextlib
import copy
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

import kb.torch
from kb.bench import arrays, events, gpu
from kb.bench.entrant import Row, add_note, describe
from kb.bench.problems import verdicts
from kb.bench.problems.job import Job
from kb.bench.problems.problem import Problem
from kb.bench.problems.turns import Turns
from kb.results.text import Json

TRIALS = 5
_TF32_TOLERANCE = 1e-2


@dataclass
class _Contender:
    model: Any
    function: Callable[..., Any]
    row: Row

    @property
    def is_running(self) -> bool:
        return self.row["status"] in ("passed", "unchecked")


def _random_state(on_gpu: bool) -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if on_gpu else [])]
    return [bytes(state.tolist()) for state in states]


def _called(function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    """A model may change its arguments, so it gets copies."""
    results = arrays.leaves(function(*arrays.map_arrays(arrays.clone, list(inputs))))
    gpu.synchronize()
    return results


def _in_float64(model: Any, inputs: Sequence[Any]) -> list[Any] | None:
    def widened(x: Any) -> Any:
        return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x

    try:
        return _called(copy.deepcopy(model).double(), arrays.map_arrays(widened, list(inputs)))
    except RuntimeError:
        return None


def _tensors(name: str, values: Sequence[Any]) -> Json:
    return {
        f"{name}{place}": {"dtype": arrays.dtype_text(x), "shape": list(x.shape)}
        for place, x in enumerate(arrays.arrays_in(list(values)))
    }


class Race:
    def __init__(
        self, job: Job, problem: Problem, turns: Turns, announce: Callable[[str], object]
    ) -> None:
        """`announce` hears of each step, so that a crash can be placed."""
        self._job, self._problem, self._turns, self._announce = job, problem, turns, announce
        self._all = {name: self._enter(name) for name in job.contenders}
        self._eager, *self._others = self._all.values()
        #: The types and shapes of the inputs and of the results.
        self.tensors: tuple[Json, Json] = ({}, {})
        #: Each contender's times.
        self.samples_us: dict[str, list[float]] = {}

    @property
    def rows(self) -> list[Row]:
        return [contender.row for contender in self._all.values()]

    def _enter(self, name: str) -> _Contender:
        function = model = self._problem.model()
        if name == "compile":
            function = torch.compile(model, dynamic=False)
        elif name == "kb":
            budget = self._job.budget_s
            options = {"tune": True, "budget": budget} if budget else {}
            function = torch.compile(model, backend="kb", options=options, dynamic=False)
        return _Contender(model, function, self._job.row(name, "passed"))

    @contextlib.contextmanager
    def _guard(self, contender: _Contender, step: str) -> Iterator[None]:
        self._announce(f"{step} of {contender.row['implementation']}")
        try:
            yield
        except Exception as error:
            if gpu.has_faulted() or isinstance(error, torch.OutOfMemoryError | MemoryError):
                raise
            contender.row.update(status="error", message=describe(error))

    def _is_random(self, model: Any) -> bool:
        self._announce("a call of eager")
        with self._alone():
            inputs = self._problem.inputs(0)
            before = _random_state(self._job.on_gpu)
            self.tensors = _tensors("input", inputs), _tensors("output", _called(model, inputs))
        return before != _random_state(self._job.on_gpu)

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        return self._turns.gpu() if self._job.on_gpu else contextlib.nullcontext()

    def _compile(self) -> None:
        """Calls each contender once, so that those whose calls change them stay alike."""
        self._announce("a call of eager")
        with self._alone():
            inputs = self._problem.inputs(0)
            _called(self._eager.function, inputs)
        for contender in (x for x in self._others if x.is_running):
            with self._guard(contender, "a call"), events.inductor_times_under(self._alone):
                _called(contender.function, inputs)

    def _trials(self, trials: Sequence[int], tolerance: float) -> None:
        """The one numbered `TRIALS` has signed inputs."""
        with self._alone():
            for trial in trials:
                self._trial(trial, tolerance, signed=trial == TRIALS)

    def _trial(self, trial: int, tolerance: float, *, signed: bool) -> None:
        self._announce("a call of eager")
        inputs = self._problem.inputs(trial, signed=signed)
        exact = cache(partial(_in_float64, copy.deepcopy(self._eager.model), inputs))
        try:
            wants = _called(self._eager.function, inputs)
        except Exception as error:
            if not signed or gpu.has_faulted():
                raise
            add_note(self._eager.row, f"it refuses signed inputs: {describe(error)}")
            return
        for contender in (x for x in self._others if x.is_running):
            row = contender.row
            with self._guard(contender, "a call"):
                gots = _called(contender.function, inputs)
                row["max_error"] = max(row["max_error"] or 0, verdicts.max_error(gots, wants))
                if trial < TRIALS:
                    close = verdicts.are_close(gots, wants, tolerance)
                    row["allclose"] = row.get("allclose", True) and close
                if message := verdicts.fault(gots, wants, tolerance, exact):
                    kind = "signed inputs" if signed else f"trial {trial + 1}"
                    row.update(status="failed", message=f"on {kind}, {message}")
                del gots

    def _set_training(self, modes: Iterator[bool]) -> None:
        for modules in zip(*(x.model.modules() for x in self._all.values()), strict=True):
            mode = next(modes)
            for module in modules:
                module.training = mode

    def _convolves(self) -> bool:
        return any(
            isinstance(x, torch.nn.modules.conv._ConvNd) for x in self._eager.model.modules()
        )

    def check(self) -> None:
        """Leaves each contender compiled as it will be timed."""
        modes = [module.training for module in self._eager.model.modules()]
        tolerance = verdicts.TOLERANCES[self._job.precision]
        # A call may change a model, and the contenders must stay alike.
        spare = self._problem.model()
        is_random = is_unchecked = self._is_random(spare)
        if is_random:
            self._set_training(False for _ in modes)
            is_unchecked = self._is_random(spare.eval())
        del spare
        # TF32 is PyTorch's default in convolutions, and would hide small faults.
        torch.backends.cudnn.allow_tf32 = self._job.is_quick
        with_tf32 = max(tolerance, _TF32_TOLERANCE)
        if not is_unchecked:
            self._compile()
            if self._job.is_quick:
                self._trials((0, TRIALS), with_tf32 if self._convolves() else tolerance)
            else:
                self._trials(range(TRIALS + 1), tolerance)
        torch.backends.cudnn.allow_tf32 = True
        self._set_training(iter(modes))
        errors = [x.row["max_error"] for x in self._others]
        if is_random or not self._job.is_quick:
            self._compile()
        if not (is_random or self._job.is_quick):
            self._trials([TRIALS + 1], with_tf32)
        for contender, error in zip(self._others, errors, strict=True):
            contender.row["max_error"] = error
            if is_random and contender.is_running:
                contender.row["status"] = "unchecked" if is_unchecked else "passed"
                how = "it cannot be compared" if is_unchecked else "it was checked in eval mode"
                add_note(contender.row, f"the model draws random numbers, so {how}")

    def note_kb(self, report: kb.torch.Report) -> None:
        if (contender := self._all.get("kb")) is None or not contender.is_running:
            return
        contender.row["compile_s"] = report.seconds
        if report.left:
            add_note(contender.row, f"left in PyTorch: {', '.join(report.left)}")
        if not report.programs:
            contender.row.update(status="skipped", message="none of the model reached kb")

    def time(self) -> None:
        self._announce("timing")
        running = [contender for contender in self._all.values() if contender.is_running]
        with self._alone():
            inputs = self._problem.inputs(0)
            calls = [partial(contender.function, *inputs) for contender in running]
            all_us = events.time_calls(calls, 1 if self._job.is_quick else events.ROUNDS)
        # A host that is busy holds some calls up.
        typical = statistics.median if self._job.is_quick else statistics.mean
        for contender, samples_us in zip(running, all_us, strict=True):
            self.samples_us[contender.row["implementation"]] = samples_us
            contender.row.update(latency_us=typical(samples_us), timer="events")
        if baseline_us := self._all[self._job.baseline].row["latency_us"]:
            for contender in running:
                contender.row["speedup"] = baseline_us / contender.row["latency_us"]
