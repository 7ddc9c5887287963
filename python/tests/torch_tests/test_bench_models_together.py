"""`run --jobs` and `--lock` of the model benchmark."""

import fcntl
import os
import threading
import time
from dataclasses import replace

import pytest
import torch
from backend_helpers import fresh_compiler  # noqa: F401
from torch._inductor.runtime.benchmarking import benchmarker

from helpers import ROOT
from kb_bench.models import __main__ as command
from kb_bench.models import processes, summary
from kb_bench.models.cases import CASES, Case
from kb_bench.models.contenders import CONTENDERS
from kb_bench.models.job import Job, warm
from kb_bench.models.turns import Turns


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")


def test_cases_compile_together_and_tune_once_the_lock_is_free(tmp_path, monkeypatch):
    out, lock, seen = tmp_path / "out", (tmp_path / "lock").open("w"), []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    fcntl.flock(lock, fcntl.LOCK_SH)

    def hold_until_all_have_compiled():
        with lock:
            deadline = time.monotonic() + 200
            while len(list(tmp_path.glob("*/*.ready"))) < 4 and time.monotonic() < deadline:
                time.sleep(0.1)
            time.sleep(1)
            seen.extend([len(list(tmp_path.glob("*/*.ready"))), *out.iterdir()])

    threading.Thread(target=hold_until_all_have_compiled).start()
    args = ["run", "--out", str(out), "--device", "cpu", "--small", "--budget", "0.1"]
    args += ["--cases", "shufflenet,resnet18_b1", "--contenders", "kb,kb-tuned"]
    assert command.main([*args, "--jobs", "2", "--lock", lock.name]) == 0
    assert seen == [4]
    rows = summary.read(out / "results.jsonl")
    trains, infers = (rows[name]["contenders"] for name in ("shufflenet", "resnet18_b1"))
    assert [x["status"] for x in (*trains.values(), *infers.values())] == ["passed"] * 6
    times = {"first_call_s", "compile_s", "warm_compile_s"}
    assert times <= set(trains["kb"])
    assert not times & {*infers["kb"], *infers["eager"]}


@pytest.mark.parametrize("step", ["warm", "run"])
def test_inductor_compiles_a_kernel_before_it_locks_the_gpu_to_time_it(step, tmp_path, monkeypatch):
    lock, locked = tmp_path / {"warm": "gpu.lock", "run": "gpu"}[step], []

    def kernel():
        with lock.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked.append(False)
            except BlockingIOError:
                locked.append(True)

    def autotune(*_):
        assert benchmarker.benchmark_gpu(kernel, rep=2) == [None, None]

    monkeypatch.setattr(
        benchmarker, "benchmark_gpu", lambda call, rep: [call() for _ in range(rep)]
    )
    if step == "warm":
        monkeypatch.setattr(Job, "start", autotune)
        warm(Job(CASES["resnet18_b1"], "cpu", True, 1, tmp_path), CONTENDERS["max-autotune"])
    else:
        monkeypatch.setattr("faulthandler.dump_traceback_later", lambda *_, **__: None)
        with Turns(tmp_path, "only", [], None, 300).compiling():
            autotune()
    assert locked == [False, True, True]


class Hangs(Case):
    """It does so while it has the GPU."""

    def build(self, small):
        model, inputs = super().build(small)
        model.register_forward_hook(lambda *_: time.sleep(1000))
        return model, inputs


class Dies(Case):
    def build(self, small):
        os._exit(1)


def test_a_process_that_dies_or_hangs_holds_up_no_other(tmp_path):
    good = CASES["resnet18_b1"]
    cases = [good, *(kind(**vars(replace(good, name=kind.__name__))) for kind in (Dies, Hangs))]
    jobs = [Job(case, "cpu", True, 0, tmp_path) for case in cases]
    rows = processes.measure_together(jobs, [CONTENDERS["eager"]], None, timeout_s=5)
    problems = {row["name"]: summary.has_problems(row) for row in rows}
    assert problems == {"resnet18_b1": False, "Dies": True, "Hangs": True}


def test_a_first_call_has_the_gpu_to_run_and_not_to_compile(tmp_path, monkeypatch):
    turns, held = Turns(tmp_path, "a", [], None, 1000), {}
    monkeypatch.setattr("faulthandler.dump_traceback_later", lambda *_, **__: None)

    def note(phase):
        with (tmp_path / "gpu").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held[phase] = False
            except BlockingIOError:
                held[phase] = True

    def backend(module, _):
        note("compiling")
        return lambda *args: note("running") or module(*args)

    with turns.compiling():
        with turns.gpu(True):
            torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
        note("after")
    assert held == {"compiling": False, "running": True, "after": False}


@pytest.mark.parametrize("flags", [["--jobs", "0"], ["--timeout", "0"], ["--lock", "no/file"]])
def test_a_bad_flag_is_refused_at_once(flags, tmp_path, capsys):
    words = ["run", "--out", str(tmp_path), "--device", "cpu", "--small", *flags]
    with pytest.raises(SystemExit, match=r"^2$"):
        raise SystemExit(command.main(words))
    assert "error" in capsys.readouterr().err
