"""One implementation on one input: its first call, on arguments of its own, and its row."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kb._arrays import library_name
from kb._install import require
from kb.bench import arrays, gpu
from kb.bench.contender import Args, Call, Contender, Implementation, Skip
from kb.bench.inputs import Input
from kb.bench.programs import SIMULATED
from kb.program import Program

Row = dict[str, Any]
#: Says how a list of results differs from the baseline's, or gives "".
Judge = Callable[[Sequence[Any]], str]

_HOST_SAMPLES, _HOST_SECONDS = 15, 1.0


class GpuFault(Exception):
    """The process can no longer use the GPU. `culprit` is "" if nobody can be blamed."""

    def __init__(self, culprit: str, message: str) -> None:
        # Both are needed to build it again in another process.
        super().__init__(culprit, message)
        self.culprit, self.message = culprit, message

    def __str__(self) -> str:
        return self.message


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()[:2000]


def add_note(row: Row, note: str) -> None:
    row["message"] = "; ".join(filter(None, (row["message"], note)))


class Entrant:
    contender: Contender
    #: What its copies of the arguments are made from. It never sees these.
    source: Args

    def __init__(self, implementation: Implementation, row: Row) -> None:
        self.implementation, self.row = implementation, row
        self.results: list[Any] | None = None
        self.originals: list[Any] = []
        self.is_on_gpu = self._uses_cupy = False

    @property
    def is_racing(self) -> bool:
        return self.row["status"] in ("passed", "unchecked")

    def settle(self, status: str, message: str) -> None:
        self.row.update(status=status, message=message, latency_us=None, timer=None)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """What goes wrong inside goes into the row. Only a fault concerns the others."""
        try:
            yield
        except Skip as reason:
            self.settle("skipped", str(reason))
        except (Exception, SystemExit) as error:
            self.settle("error", describe(error))
            if gpu.has_faulted():
                raise GpuFault(self.implementation.name, describe(error)) from error

    def _place(self, given: Args) -> Args:
        library = self.implementation.library
        given_cupy = any(library_name(x) == "cupy" for x in arrays.arrays_in(given))
        if self.implementation.prefers_gpu:
            library = "torch" if gpu.is_usable() else None
        self._uses_cupy = library == "cupy" or (library is None and given_cupy)
        if self._uses_cupy:
            require("cupy")
            if not gpu.is_usable():
                raise Skip("CuPy needs a GPU, and PyTorch to time it")
        placed: Args = arrays.without_cupy(given)
        if library == "numpy":
            placed = arrays.map_arrays(arrays.to_numpy, placed)
        elif library:
            device = gpu.DEVICE if gpu.is_usable() else "cpu"
            placed = arrays.map_arrays(lambda x: arrays.to_torch(x, device), placed)
        return placed

    def _as_taken(self, args: Args) -> Args:
        def convert(array: Any) -> Any:
            return arrays.to_cupy(array) if arrays.is_on_gpu(array) else array

        return arrays.map_arrays(convert, args) if self._uses_cupy else args

    def fresh_args(self) -> Args:
        args: Args = arrays.map_arrays(arrays.clone, self.source)
        return args

    def bind(self, args: Args) -> Call:
        call = self.contender.bind(self._as_taken(args))
        if not self._uses_cupy:
            return call

        def with_cupy() -> Any:
            with gpu.cupy_following_torch():
                return call()

        return with_cupy

    def read(self, returned: Any, args: Args) -> list[Any]:
        """One that returns nothing has its results in the arguments that it overwrites."""
        gpu.synchronize()
        results = self.contender.read(returned)
        if results is None and self.contender.overwrites:
            results = [args[place] for place in self.contender.overwrites]
        return arrays.leaves(arrays.without_cupy(results))

    def damage(self, args: Args) -> str:
        """Say which argument was changed, although it should not be."""
        allowed = {id(x) for i in self.contender.overwrites for x in arrays.arrays_in(args[i])}
        for place, (now, before) in enumerate(zip(args, self.source, strict=True)):
            pairs = zip(arrays.arrays_in(now), arrays.arrays_in(before), strict=False)
            if not all(id(a) in allowed or arrays.same_bits(a, b) for a, b in pairs):
                return f"overwrites its argument {place}; if it may, give overwrites=[{place}]"
        return ""

    def run_once(self, input: Input) -> None:
        self.source = self._place(input.args)
        own = replace(input, args=self._as_taken(self.fresh_args()), attrs=dict(input.attrs))
        self.contender = self.implementation.prepare(own)
        del own
        args, simulated = self.fresh_args(), Program._simulated_runs
        returned = self.bind(args)()
        self.results = self.read(returned, args)
        self.is_on_gpu = gpu.is_usable() and any(
            map(arrays.is_on_gpu, arrays.arrays_in([self.source, self.results]))
        )
        if Program._simulated_runs != simulated:
            self.contender.untimed = SIMULATED
        self.row["device"] = f"cuda:{gpu.ordinal()}" if self.is_on_gpu else "cpu"
        self.row.update(self.contender.details)
        if message := self.damage(args):
            self.settle("failed", message)

    def time_on_host(self, judge: Judge | None) -> None:
        """The median of a few calls by the wall clock, with warm caches."""
        args, times_s = self.fresh_args(), list[float]()
        call = self.bind(args)
        while len(times_s) < _HOST_SAMPLES and sum(times_s) < _HOST_SECONDS:
            started = time.perf_counter()
            returned = call()
            gpu.synchronize()
            times_s.append(time.perf_counter() - started)
        self.row.update(latency_us=sorted(times_s)[len(times_s) // 2] * 1e6, timer="host")
        if message := self.recheck(returned, args, judge):
            self.settle("failed", message)

    def recheck(self, returned: Any, args: Args, judge: Judge | None) -> str:
        """What was timed must be right too. One that overwrites has moved on by then."""
        message = self.damage(args)
        if not message and judge and not self.contender.overwrites:
            message = judge(self.read(returned, args))
        return message and f"when called again, {message}"
