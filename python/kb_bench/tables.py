"""The steps that take the figures of each table in the docs.

A step's output appears only once it has ended, so a later call goes on from the first that
has none.
"""

import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kb import _kb_run, tool_path
from kb.errors import Error, InvalidError
from kb_bench.arguments import UNFINISHED
from kb_bench.commands import Command, run_all

_CASES = Path(__file__).resolve().parents[2] / "cases"
_BENCH = (sys.executable, "-m", "kb_bench")
_CASES_OF_A_STEP = 32


@dataclass(frozen=True)
class _Table:
    #: kb-run's files and `--case` flags, or "sample" and its arguments.
    #: "{data}" and "{cases}" stand for folders.
    source: str
    peers: str
    #: For each case. Without it nothing is tuned.
    budget_s: float | None = 1
    #: Whether the configs that ship with kb are timed too.
    has_shipped: bool = False


_TRACES = "sample {data}/traces --max-bytes=1e9"
_GRAPHS = ("softmax", "layer_norm", "bias_gelu_residual")
_TABLES = {
    "col2im": _Table("{cases}/col2im.json", "eager,compile"),
    "compress": _Table("{cases}/compress.json", "eager,static,compile,cub"),
    "bmm": _Table("{data}/bmm.csv", "cublas"),
    "bmm-triton": _Table("{data}/bmm.csv", "cublas,triton", None, has_shipped=True),
    "other-bmm": _Table("sample {data}/traces --op=bmm --not-in {data}/bmm.csv", "cublas", None),
    "gemm": _Table("{cases}/gemm.txt", "cublas", 3),
    "operators": _Table(
        f"{_TRACES} --rows=150 --without convolution contraction view empty",
        "eager,compile",
    ),
    "graphs": _Table(
        " ".join(f"{{cases}}/graphs/{name}.mlir --case={name}" for name in _GRAPHS),
        "eager,compile",
    ),
    "convolution": _Table(f"{_TRACES} --rows=60 --op=convolution", "cudnn"),
}
#: Those of `kb_bench.calls`, which needs PyTorch.
SUITES = (
    *("attention", "attention-gradient", "llm-gemm", "skinny", "f32-gemm", "fp8", "int4"),
    *("grouped", "ranges"),
)
#: The parts that `kb_bench.models part` takes for each table.
_MODEL_PARTS = {"sizes": ("lengths", "generate", "restart"), "losses": ("gpt", "resnet")}
_THROUGH_PYTORCH = (*SUITES, "models", *_MODEL_PARTS)
NAMES = (*_TABLES, "tuner", *_THROUGH_PYTORCH)
#: The parts of `kb_bench.tuning`, and the seconds to set aside for each.
_TUNER_PARTS = {"short": 90, "random": 90, "triton": 60, "long": 360, "all": 560}


@dataclass(frozen=True)
class _Step:
    output: Path
    command: Sequence[str | Path]
    #: One that cannot be resumed does not start with less time left.
    needs_s: float = 0


def _steps_through_pytorch(name: str, work: Path, small: bool) -> Iterator[_Step]:
    models, flags = (sys.executable, "-m", "kb_bench.models"), ["--small"] * small
    if name in SUITES:
        out = f"--out={work / 'results.jsonl'}"
        yield _Step(work / "table.md", [*_BENCH, "calls", name, out, *flags])
        return
    flags += ["--device=cpu"] * small
    for part in _MODEL_PARTS.get(name, ()):
        yield _Step(work / f"{part}.md", [*models, "part", part, *flags])
    if name == "models":
        # Six cases at a time fit in 80 GB.
        flags += ["--contenders=kb"] if small else ["--contenders=kb,reduce-overhead", "--jobs=6"]
        run = [*models, "run", "--large", f"--out={work}", "--resume", "--timeout=480", *flags]
        yield _Step(work / "run.txt", run)
        yield _Step(work / "table.md", [*models, "summary", "--markdown", work])


def _steps(name: str, work: Path, data: Path) -> Iterator[_Step]:
    """Lazily, since a step may depend on the output of an earlier one."""
    if name == "tuner":
        for stage, needs_s in _TUNER_PARTS.items():
            command = [sys.executable, "-m", "kb_bench.tuning", "run", str(data / "bmm.csv")]
            flags = [f"--parts={stage}", f"--out={work / 'tuning.json'}"]
            yield _Step(work / f"{stage}.json", [*command, *flags], needs_s)
        return
    table = _TABLES[name]
    files = [word.format(data=data, cases=_CASES) for word in table.source.split()]
    if files[0] == "sample":
        yield _Step(work / "rows.txt", [*_BENCH, *files])
        files = [str(work / "rows.txt")]
    parts = -(-_kb_run.output(*files, "--list-cases").count("\n") // _CASES_OF_A_STEP)
    fresh, labels, runs = f"--db={work / 'fresh.db'}", {}, []
    if table.has_shipped:
        labels["shipped"] = [fresh, "--check-only"]
    if table.budget_s:
        labels["tuned"] = ["--tune", f"--budget={table.budget_s}", fresh, "--no-shipped"]
    labels["untuned"] = ["--db=none", "--no-cache", "--check-only"]
    for label, flags in labels.items():
        for part in range(parts):
            lines = work / f"{label}-{part}.jsonl"
            saving = ["--format=jsonl", f"--save-programs={work / label}"]
            yield _Step(
                lines, [tool_path("kb-run"), *files, *flags, *saving, f"--shard={part}/{parts}"]
            )
            runs.append(f"{label}={lines}")
    results = work / "results.jsonl"
    flags = [f"--out={results}", "--resume", f"--peers={table.peers}"]
    yield _Step(work / "run.txt", [*_BENCH, "run", *runs, *flags])
    yield _Step(work / "table.md", [*_BENCH, "summary", "--together", results])


def _run(step: _Step, deadline: float) -> bool:
    """Return false if the time ran out."""
    draft = step.output.with_suffix(".partial")
    ((_, status),) = run_all([Command(step.command, draft)], 1, deadline)
    if status is None:
        return False
    # 1 says that a case failed, which the table shows. So does an uncaught exception.
    if status not in (0, 1) or draft.stat().st_size == 0:
        raise InvalidError(f"the step that writes {step.output} ended with status {status}")
    draft.replace(step.output)
    return True


def _take_one(name: str, steps: Iterable[_Step], deadline: float, seconds: float) -> bool:
    """Return false if the time ran out. The table is the Markdown outputs, or else the last."""
    outputs = []
    for step in steps:
        outputs.append(step.output)
        if step.output.exists():
            continue
        left_s = deadline - time.monotonic()
        print(f"{name}: {step.output.name}", file=sys.stderr, flush=True)
        if left_s < min(step.needs_s, 0.9 * seconds) or not _run(step, deadline):
            return False
    shown = [path for path in outputs if path.suffix == ".md"] or outputs[-1:]
    print(f"## {name}\n", *(path.read_text() for path in shown), sep="\n", flush=True)
    return True


def take(names: Sequence[str], work: Path, data: Path, seconds: float, small: bool = False) -> int:
    """Print each table that is complete within `seconds`, and return the exit status."""
    if small and (others := [name for name in names if name not in _THROUGH_PYTORCH]):
        raise InvalidError(f"'{others[0]}' has no small sizes; {', '.join(_THROUGH_PYTORCH)} have")
    deadline, status = time.monotonic() + seconds, 0
    # A step that outlived this process would share the GPU with the next call's timing.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for name in names:
            folder = work.absolute() / (f"{name}-small" if small else name)
            folder.mkdir(parents=True, exist_ok=True)
            if name in _THROUGH_PYTORCH:
                steps = _steps_through_pytorch(name, folder, small)
            else:
                steps = _steps(name, folder, data.absolute())
            try:
                if not _take_one(name, steps, deadline, seconds):
                    print(f"{name} is unfinished: run the same command again", file=sys.stderr)
                    return UNFINISHED
            except Error as error:
                # The other tables can still use the GPU's time.
                print(f"kb_bench: error: {name}: {error}", file=sys.stderr)
                status = 2
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return status
