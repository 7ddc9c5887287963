"""`kb bench` on problems in KernelBench's format."""

import itertools
import json
import subprocess
import sys
import threading
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from backend_helpers import fresh_compiler, tf32_flags  # noqa: F401
from torch.multiprocessing.reductions import StorageWeakRef

from helpers import ROOT, assert_fits_schemas
from kb.bench import arrays, events, gpu, harness
from kb.bench.problems import files, measure, pool, turns, worker
from kb.bench.problems.job import Job
from kb.bench.problems.problem import Problem
from kb.results import page
from kb.results.entries import of_benchmark, read_entries
from kb.results.shares import shares_of
from results_helpers import kb

pytestmark = pytest.mark.usefixtures("tf32_flags")

PROBLEM = """import torch

class Model(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.scale, self.dropout = torch.nn.Parameter(torch.rand(size)), torch.nn.Dropout()

    def forward(self, x):
        return {}

def get_inputs():
    return [torch.rand(2, 8)]

def get_init_inputs():
    return [8]
"""


def job_of(folder, body="x.relu() * self.scale"):
    path = folder / "1_own.py"
    path.write_text(PROBLEM.format(body))
    return Job("own/1_own", path, ("eager", "kb"), "eager", "fp32", None, 60, False, "0" * 64)


def rows_of(job):
    return worker.measure(job, None, lambda step: None)["rows"]


def with_kb_as(monkeypatch, function):
    """Its first argument is the model."""
    monkeypatch.setattr(torch, "compile", lambda model, **_: lambda x: function(model, x))
    monkeypatch.setattr(measure.Race, "note_kb", lambda *_: None)


@pytest.mark.parametrize(
    ("body", "stand_in", "status", "message"),
    [
        ("x.relu()", lambda _, x: x, "failed", "on signed inputs, result 0: "),
        ("x * 1e-6", lambda _, x: x * 0, "failed", "on trial 1, result 0: 16 of 16 elements"),
        ("x.add_(1)", lambda _, x: x + 1, "passed", ""),
        ("x + 1e4 - 1e4", lambda _, x: x, "passed", ""),
        ("x + 1e4 - 1e4", lambda _, x: x + 0.01, "failed", "on trial 1"),
        ("self.dropout(x)", lambda model, x: model(x), "passed", "checked in eval mode"),
        ("x + torch.randn(8)", lambda _, x: x, "unchecked", "cannot be compared"),
        ("x", lambda _, x: 1 / 0, "error", "ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("is_quick", [False, True])
def test_verdicts(tmp_path, monkeypatch, body, stand_in, status, message, is_quick):
    with_kb_as(monkeypatch, stand_in)
    eager, mine = rows_of(replace(job_of(tmp_path, body), is_quick=is_quick))
    assert (eager["status"], mine["status"]) == ("passed", status)
    assert message in mine["message"]
    if "1e-6" in body:
        assert mine["allclose"], "KernelBench's own test passes it"


def test_times_reach_the_records_and_the_shares(tmp_path, monkeypatch, data):
    with_kb_as(monkeypatch, lambda model, x: model(x))
    block = events.WARMUPS + events.SAMPLES // events.ROUNDS
    clock = itertools.cycle([8] * block + [6] * block + [5] * block)
    monkeypatch.setattr(harness, "time_us", lambda calls, **_: [calls[0]().dim() and next(clock)])
    monkeypatch.setattr(gpu, "DEVICE", "cpu")
    monkeypatch.setattr(torch.cuda, "get_rng_state", torch.get_rng_state)
    monkeypatch.setattr(events, "environment", lambda _, own=events.environment: own(False))
    monkeypatch.setattr(turns.faulthandler, "dump_traceback_later", lambda *_, **__: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=8 << 30))
    job = replace(job_of(tmp_path), on_gpu=True, contenders=("eager", "compile", "kb"))
    outcome = worker.measure(job, turns.Turns(tmp_path, 60), lambda step: None)
    assert [row["speedup"] for row in outcome["rows"]] == pytest.approx([1, 8 / 6, 8 / 5])

    broken = replace(job, name="own/2").row("kb", "error")
    entries = list(of_benchmark([*outcome["rows"], broken]))
    shares = [(x["kb against"], x["above 1x"], x["above 1.5x"]) for x in shares_of(entries)]
    assert shares == [("eager", 0.5, 0.5), ("compile", 0.5, 0), ("the faster", 0.5, 0)]
    assert "above 1.5x" in page.render(entries, "")
    passed = [replace(job, name=f"own/{n}").row("kb", "passed") for n in range(3, 252)]
    assert "99.6%" in page.render(list(of_benchmark([*passed, broken])), "")
    assert outcome["records"]["kb"]["run"]["spec"]["timing"]["latencyNs"]["mean"] == 5000
    for record in outcome["records"].values():
        assert_fits_schemas(record, data)


def test_a_worker_times_only_when_no_other_works(tmp_path, monkeypatch):
    monkeypatch.setattr(turns.faulthandler, "dump_traceback_later", lambda *_, **__: None)
    first, second = turns.Turns(tmp_path, 60), turns.Turns(tmp_path, 60)
    first.share_host()
    second.share_host()
    thread = threading.Thread(target=first.take_host)
    thread.start()
    thread.join(0.1)
    assert thread.is_alive()
    second.close()
    thread.join()


HOLDS_SIX = """import pathlib, sys
from kb.bench.problems.turns import Turns
Turns(pathlib.Path(sys.argv[1]), 60).reserve(6, 10)
print(flush=True)
sys.stdin.read()
"""


def test_a_worker_waits_for_the_memory_that_another_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(turns.faulthandler, "dump_traceback_later", lambda *_, **__: None)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS_SIX, tmp_path], **pipes) as other:
        assert other.stdout.readline()
        own = turns.Turns(tmp_path, 60)
        own.reserve(4, 10)
        thread = threading.Thread(target=own.reserve, args=(50, 10))
        thread.start()
        thread.join(0.3)
        assert thread.is_alive()
        other.kill()
    thread.join()


CLOSES_OVER_A_LAYER = """
import numpy, random

class Model(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.layer = layer = torch.nn.Linear(size, 4 * size)
        self.apply_layer = lambda x: layer(x)
        self.shift = random.random() + numpy.random.rand()

    def forward(self, x):
        return self.apply_layer(x) + self.shift
"""


def test_a_model_may_reach_its_layers_through_a_lambda(tmp_path):
    job = job_of(tmp_path)
    job.path.write_text(job.path.read_text() + CLOSES_OVER_A_LAYER)
    elsewhere = Problem(job.path, "meta", "fp32")
    assert elsewhere.model()(*elsewhere.inputs(0)).shape == (2, 32)
    first, second = (Problem(job.path, "cpu", "fp32").model() for _ in range(2))
    assert torch.equal(first(torch.ones(8)), second(torch.ones(8)))
    assert [row["status"] for row in rows_of(job)] == ["passed", "passed"]


@pytest.mark.parametrize("is_quick", [False, True])
def test_a_check_holds_one_copy_of_the_inputs(tmp_path, monkeypatch, no_collector, is_quick):
    copies, alive, clone = [], [], arrays.clone

    def watched(x):
        copies.append(StorageWeakRef((twin := clone(x)).untyped_storage()))
        alive.append(sum(not copy.expired() for copy in copies))
        return twin

    monkeypatch.setattr(arrays, "clone", watched)
    assert rows_of(replace(job_of(tmp_path), is_quick=is_quick))[1]["status"] == "passed"
    assert len(alive) > 5
    assert max(alive) == 1


def test_memory_is_foreseen_without_taking_it(tmp_path):
    path = job_of(tmp_path, "x.repeat(1 << 34, 1).sum()").path
    assert Problem(path, "cpu", "fp32").peak_bytes() // (16 * 4 << 34) == 3


def test_inputs_are_foreseen_for_a_model_that_is_built_from_values(tmp_path):
    path = job_of(tmp_path).path
    path.write_text(path.read_text().replace("rand(size)", "rand(torch.tensor([size]).item())"))
    assert Problem(path, "cpu", "fp32").peak_bytes() == 2 * (2 * 8 * 4)


@pytest.mark.parametrize(("is_quick", "processes"), [(False, 3), (True, 2)])
def test_quick_jobs_share_a_process_until_one_raises(tmp_path, is_quick, processes):
    log, jobs = tmp_path / "processes", []
    for name, body in [("a", "x"), ("b", "1 / 0"), ("c", "x")]:
        (tmp_path / name).mkdir()
        job = replace(job_of(tmp_path / name, body), contenders=("eager",), is_quick=is_quick)
        with job.path.open("a") as file:
            file.write(f"import os\nprint(os.getpid(), file=open({str(log)!r}, 'a'), flush=True)")
        jobs.append(job)
    outcomes = [outcome for _, outcome in pool.run_all(jobs, workers=1, gpus=0)]
    assert [x["rows"][0]["status"] for x in outcomes] == ["passed", "error", "passed"]
    assert len(set(log.read_text().split())) == processes


def test_problems_are_found_in_order_and_named_apart(tmp_path):
    for name in ("a/x/10_b.py", "a/x/2_b.py", "b/x/2_b.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(PROBLEM)
    (tmp_path / "a" / "script.py").write_text(PROBLEM + "kb.Benchmark(get_inputs)")
    assert list(files.find([tmp_path / "a"])) == ["x/2_b", "x/10_b"]
    assert list(files.find([tmp_path])) == ["a/x/2_b", "a/x/10_b", "b/x/2_b"]


def test_a_hang_is_one_error_row(tmp_path):
    job = replace(job_of(tmp_path), timeout_s=0.3)
    job.path.write_text("while True: pass")
    ((_, outcome),) = pool.run_all([job], workers=1, gpus=0)
    assert [row["message"] for row in outcome["rows"]] == [
        "in loading it: it did not end within 0.3 s"
    ]


def test_a_folder_is_checked_reported_and_resumed(tmp_path, capsys):
    folder, out = tmp_path / "own", tmp_path / "out"
    folder.mkdir()
    job_of(folder)
    (folder / "2_<b>.py").write_text(PROBLEM.format("torch.empty(1 << 60)"))
    flags = ("bench", folder, "--out", out, "--workers=2", "--resume")
    status, lines, _ = kb(capsys, *flags, "--format=jsonl")
    rows = list(map(json.loads, lines.splitlines()))
    assert status == 1
    assert [(x["input"], x["implementation"], x["status"], x["latency_us"]) for x in rows] == [
        ("1_own", "eager", "passed", None),
        ("1_own", "kb", "passed", None),
        ("2_<b>", "kb", "error", None),
    ]
    assert rows[2]["message"].startswith("in a call of eager: RuntimeError")
    assert "2_&lt;b&gt;" in (out / "report.html").read_text()
    assert len(list((out / "records").iterdir())) == 2
    assert len(read_entries([out], [])) == 3

    status, table, progress = kb(capsys, *flags)
    assert (status, progress) == (1, "")
    assert table.split()[-4:] == ["problems", "right", "2", "50.0%"]
