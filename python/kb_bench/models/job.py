"""One case on one device, and the first call of a contender on it."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
import torch._functorch.config
import torch._inductor.config
from torch import Tensor, nn

import kb.torch
from kb.bench.arrays import dtype_text
from kb.bench.events import inductor_times_under
from kb_bench.cases import Json
from kb_bench.models.cases import Case, LargeCase, sample
from kb_bench.models.contenders import Contender
from kb_bench.models.large import Call
from kb_bench.models.turns import Turns, open_lock

#: The facts that count only if no other process was at work.
FIRST_CALL_TIMES = ("first_call_s", "compile_s")


def _describe(tensor: Tensor) -> Json:
    return {"dtype": dtype_text(tensor), "shape": list(tensor.shape)}


@dataclass
class Started:
    """A contender after its first call."""

    model: nn.Module
    call: Callable[[], Tensor]
    #: A `sample` of the result.
    output: Tensor
    facts: Json
    #: The types and shapes of its inputs and its output.
    signature: Json = field(default_factory=dict)

    def rewind(self) -> None:
        """Undo what calls have changed, and free their gradients."""
        if isinstance(self.model, Call):
            self.model.rewind()


@dataclass(frozen=True)
class Job:
    case: Case | LargeCase
    device: str
    small: bool
    budget_s: float
    #: Holds the results, and the database of tuned configs.
    out: Path
    #: Is given if other processes share the machine.
    turns: Turns | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def takes(self, contender: Contender) -> bool:
        """In training, a contender that only freezes is another one over again."""
        return not (self.case.trains and contender.freezes and not contender.tunes)

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def alone(self, is_needed: bool = True) -> contextlib.AbstractContextManager[None]:
        """Keep the other processes off the GPU, except while this one is in PyTorch's compiler."""
        return self.turns.gpu(is_needed) if self.turns else contextlib.nullcontext()

    def build(self, is_exact: bool = False) -> tuple[nn.Module, list[Tensor]]:
        """`is_exact` gives the reference, in a wider type."""
        # Making the CUDA context is slow, and need not keep the others waiting.
        self.synchronize()
        if isinstance(self.case, LargeCase):
            # So are the imports, which a small network needs too.
            self.case.build(small=True)
            with self.alone():
                dtype = torch.float32 if is_exact else torch.bfloat16
                return self.case.build(self.small, self.device, dtype)
        model, inputs = self.case.build(self.small)
        if is_exact:
            model.double()
            inputs = [x.double() if x.is_floating_point() else x for x in inputs]
        with self.alone():
            return model.to(self.device), [x.to(self.device) for x in inputs]

    def bind(
        self, function: Callable[..., Tensor], model: nn.Module, inputs: list[Tensor]
    ) -> Callable[[], Tensor]:
        """Return the call that is timed. A training step gives the largest weight's gradient."""
        if not (isinstance(self.case, LargeCase) and self.case.has_backward):
            return lambda: function(*inputs)
        weights = list(model.parameters())
        largest = max(weights, key=torch.numel)

        def step() -> Tensor:
            for weight in weights:
                weight.grad = None
            torch.compiler.cudagraph_mark_step_begin()
            with torch.enable_grad():
                function(*inputs).backward()
            return largest.grad

        return step

    def _clock_s(self) -> float:
        """It stands still while this process waits for another."""
        return time.perf_counter() - (self.turns.waited_s if self.turns else 0)

    def start(self, contender: Contender, cache: Path) -> Started:
        """`cache` is the folder where untuned kb keeps its binaries."""
        model, inputs = self.build()
        freezes = contender.freezes and not self.case.trains
        function = model
        if contender.is_kb:
            options: Json = {"freeze": freezes, "tune": contender.tunes, "budget": self.budget_s}
            function = torch.compile(model, backend="kb", options=options, dynamic=False)
        elif contender.backend:
            # Equal options would share one compilation, whatever the global config says.
            options = {**torch._inductor.list_mode_options(contender.mode), "freezing": freezes}
            function = torch.compile(model, options=options, dynamic=False)
        database = self.out / "tuning.sqlite" if contender.tunes else cache / "untuned.sqlite"
        self.synchronize()
        call, start = self.bind(function, model, inputs), self._clock_s()
        with (
            mock.patch.dict(os.environ, KB_DB=str(database)),
            torch._inductor.config.patch(freezing=freezes and not contender.is_kb),
            # Or Inductor would compile the backward pass while it has the GPU to itself.
            torch._functorch.config.patch(force_non_lazy_backward_lowering=not contender.is_kb),
            kb.torch.observe() as report,
            # kb compiles after PyTorch's compiler has returned, so only its launches are alone.
            self.alone(not contender.is_kb),
        ):
            # A mode that replays a CUDA graph writes over its last result.
            output = sample(result := call()).clone()
        self.synchronize()
        facts: Json = {"first_call_s": self._clock_s() - start}
        if contender.is_kb:
            facts |= {
                "compile_s": report.seconds,
                "programs": len(report.programs),
                "launches": sum(len(program.launches) for program in report.programs),
                "workspace_bytes": sum(
                    p.workspace_bytes - p.borrowed_bytes for p in report.programs
                ),
                "left_in_pytorch": report.left,
            }
        signature = {"inputs": list(map(_describe, inputs)), "output": _describe(result)}
        return Started(model, call, output, facts, signature)


@contextlib.contextmanager
def protocol() -> Iterator[None]:
    """TF32 in convolutions only, as is PyTorch's default, and cuDNN at its best."""
    cudnn = torch.backends.cudnn
    torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32 = False, True
    earlier, cudnn.benchmark = cudnn.benchmark, True
    torch.compiler.reset()
    try:
        with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=64):
            yield
    finally:
        cudnn.benchmark = earlier


def first_call(job: Job, contender: Contender, cache: Path) -> Json:
    with protocol():
        if job.turns:
            job.turns.take()
        facts = job.start(contender, cache).facts
    return {key: facts[key] for key in FIRST_CALL_TIMES}


def warm(job: Job, contender: Contender) -> None:
    """Fill Inductor's caches on disk. Many processes do this at once."""

    @contextlib.contextmanager
    def lock() -> Iterator[None]:
        with open(open_lock(job.out / "gpu.lock")) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    with (
        protocol(),
        inductor_times_under(lock),
        tempfile.TemporaryDirectory(prefix="kb-models-") as cache,
    ):
        job.start(contender, Path(cache))
