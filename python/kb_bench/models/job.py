"""One case on one device, and the first call of a contender on it."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
import torch._inductor.config
from torch import Tensor, nn

import kb.torch
from kb_bench.cases import Json
from kb_bench.models.cases import Case
from kb_bench.models.contenders import Contender
from kb_bench.models.turns import Turns, inductor_times_under, open_lock

#: The facts that count only if no other process was at work.
FIRST_CALL_TIMES = ("first_call_s", "compile_s")


@dataclass
class Started:
    """A contender after its first call."""

    model: nn.Module
    call: Callable[[], Tensor]
    output: Tensor
    facts: Json


@dataclass(frozen=True)
class Job:
    case: Case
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

    def build(self) -> tuple[nn.Module, list[Tensor]]:
        model, inputs = self.case.build(self.small)
        # Making the CUDA context is slow, and need not keep the others waiting.
        self.synchronize()
        with self.alone():
            return model.to(self.device), [x.to(self.device) for x in inputs]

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
        start = time.perf_counter()
        with (
            mock.patch.dict(os.environ, KB_DB=str(database)),
            torch._inductor.config.patch(freezing=freezes and not contender.is_kb),
            kb.torch.observe() as report,
            # kb compiles after PyTorch's compiler has returned, so only its launches are alone.
            self.alone(not contender.is_kb),
        ):
            # A mode that replays a CUDA graph writes over its last result.
            output = function(*inputs).clone()
        self.synchronize()
        facts: Json = {"first_call_s": time.perf_counter() - start}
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
        return Started(model, lambda: function(*inputs), output, facts)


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
