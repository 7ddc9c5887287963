"""The model benchmark, on the simulator and with a stand-in for the GPU's clock."""

import functools
import itertools
import json
import pickle

import pytest
import torch
from backend_helpers import fresh_compiler  # noqa: F401

from helpers import ROOT, assert_fits_schemas
from kb.bench import events, gpu, harness
from kb.bench.entrant import GpuFault
from kb.results.records import digest
from kb_bench.models import __main__ as command
from kb_bench.models import job, measure, processes, records, summary
from kb_bench.models.cases import CASES
from kb_bench.models.contenders import CONTENDERS
from results_helpers import kb

SIMULATED = ["--device", "cpu", "--small"]
BLOCK = events.WARMUPS + events.SAMPLES // events.ROUNDS


def test_kernels_that_overlap_count_once():
    assert measure.busy_time([(20, 23), (0, 10), (2, 4), (8, 12)]) == 12 + 3


def test_a_run_writes_results_and_records_and_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    args = ["run", "--out", str(tmp_path), *SIMULATED, "--cases", "shufflenet", "--resume"]
    args += ["--contenders", "kb"]
    (tmp_path / "results.jsonl").write_text('{"cut short')
    assert command.main(args) == 0
    table = capsys.readouterr().out
    entry = summary.read(tmp_path / "results.jsonl")["shufflenet"]["contenders"]["kb"]
    assert (entry["status"], entry["programs"], entry["left_in_pytorch"]) == ("passed", 1, {})
    assert set(entry["errors"]) == {"output", "statistics", "later_output"}
    assert "warm_compile_s" in entry
    assert "latency_us" not in entry

    assert command.main(args) == 0
    assert command.main(["summary", str(tmp_path)]) == 0
    assert capsys.readouterr().out == table * 2
    mine, theirs = (json.loads(x.read_text()) for x in (tmp_path / "records").iterdir())
    assert "timing" not in mine["run"]["spec"]
    assert mine["run"]["spec"]["workloadDigest"] == digest(theirs["workload"])

    # A contender that the row lacks makes the case due again.
    assert command.main([*args, "--contenders", "kb,default", "--minutes", "0"]) == 3
    assert "no time for shufflenet" in capsys.readouterr().err


@pytest.fixture
def clock(monkeypatch):
    """Of two contenders that take turns, the first takes 4 ms and the second 1 ms."""
    times_us = itertools.cycle([4000.0] * BLOCK + [1000.0] * BLOCK)

    def nothing(*args, **kwargs):
        return 0

    monkeypatch.setattr(harness, "time_us", lambda calls, **counts: [next(times_us)])
    for name in ("synchronize", "reset_peak_memory_stats", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, nothing)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 1 << 20)
    monkeypatch.setattr(measure, "_kernels", lambda call: {"launches": 7})


@pytest.fixture
def row(clock):
    facts = {"eager": {"status": "passed"}, "kb": {"status": "passed", "workspace_bytes": 1 << 20}}
    measure.measure_on_gpu({name: job.Started(None, list, None, facts[name]) for name in facts})
    tensor = {"dtype": "float16", "shape": [1, 3]}
    gpu = {"device": "A GPU", "arch": "sm_90", "memory_bytes": 1, "cuda": "13.0", "torch": "2"}
    gpu["kb"] = "1"
    row = {"name": "resnet18_b1", "small": False, "contenders": facts, "environment": gpu}
    row |= {"inputs": [tensor], "output": tensor, "observed_at": "2026-01-02T03:04:05.000+00:00"}
    return row


def test_times_reach_the_table_and_the_records(row):
    assert row["contenders"]["kb"]["peak_bytes"] == 2 << 20
    assert "kb: 4.00x in geometric mean over 1 inference cases" in summary.render([row])
    timing = records.record(row, "eager")["run"]["spec"]["timing"]
    assert (timing["samples"], timing["latencyNs"]["mean"]) == (100, 4_000_000)


def test_contenders_take_turns_in_blocks_that_begin_untimed(clock, monkeypatch):
    calls = []
    monkeypatch.setattr(harness, "time_us", lambda one, **counts: [one[0]() or len(calls)])
    first, second = events.time_calls([functools.partial(calls.append, x) for x in "ab"])
    assert "".join(calls) == ("a" * 23 + "b" * 23) * 5
    assert first[:21] == pytest.approx([*range(4, 24), 50])
    assert len(first) == len(second) == 100


def test_records_fit_the_schemas(row, data):
    for name in row["contenders"]:
        assert_fits_schemas(records.record(row, name), data)


def test_shufflenet_is_the_workload_of_the_published_record(row, data, tmp_path, capsys):
    image, scores = ({"dtype": "float32", "shape": x} for x in ([10, 3, 224, 224], [10, 1000]))
    row |= {"name": "shufflenet", "inputs": [image], "output": scores}
    assert_fits_schemas(records.record(row, "kb"), data)
    records.write(row, tmp_path)
    published = data / "shufflenet-torch-compile.record.json"
    status, out, _ = kb(capsys, "compare", published, tmp_path, "--format=jsonl")
    found = [(x["name"], x["verdict"], x["old_us"]) for x in map(json.loads, out.splitlines())]
    assert found == [("shufflenet: kb", "faster", 8340), ("shufflenet: eager", "new", None)]
    assert status == 0


@pytest.fixture
def small(tmp_path):
    return job.Job(CASES["resnet18_b1"], "cpu", True, 1, tmp_path)


def test_a_contender_that_computes_only_once_fails(small, tmp_path, monkeypatch):
    def compile_once(model, **_):
        return functools.cache(model)

    monkeypatch.setattr(torch, "compile", compile_once)
    row = measure.measure(small, [CONTENDERS["eager"], CONTENDERS["default"]], tmp_path)
    entry = row["contenders"]["default"]
    assert entry["status"] == "failed"
    assert "later output is nan" in entry["message"]


def test_the_others_are_measured_after_a_fault_on_the_gpu(small, monkeypatch):
    def compile_faulty(model, options, **_):
        if options["freezing"]:
            return model
        monkeypatch.setattr(gpu, "has_faulted", lambda: True)
        raise RuntimeError("an illegal memory access")

    def as_in_a_new_process(function, *args):
        monkeypatch.setattr(gpu, "has_faulted", lambda: False)
        try:
            return function(*args)
        except GpuFault as fault:
            raise pickle.loads(pickle.dumps(fault)) from None

    monkeypatch.setattr(torch, "compile", compile_faulty)
    monkeypatch.setattr(processes, "in_new_process", as_in_a_new_process)
    row = processes.measure_case(small, [CONTENDERS[x] for x in ("eager", "default", "frozen")])
    assert {name: x.get("message") for name, x in row["contenders"].items()} == {
        "eager": None,
        "frozen": None,
        "default": "the GPU faulted: RuntimeError: an illegal memory access",
    }


def test_a_wrong_or_broken_contender_does_not_pass(small, tmp_path, monkeypatch):
    def compile_badly(model, options, **_):
        return None if options["freezing"] else lambda x: model(x) * 1.01

    monkeypatch.setattr(torch, "compile", compile_badly)
    job.warm(small, CONTENDERS["default"])
    row = measure.measure(small, [CONTENDERS[x] for x in ("eager", "default", "frozen")], tmp_path)
    assert [x["status"] for x in row["contenders"].values()] == ["passed", "failed", "error"]


def test_a_case_is_printed_as_a_graph_file(capsys):
    assert command.main(["graph", "distilbert_b1", "--small"]) == 0
    assert 'kb.op "aten.native_layer_norm"' in capsys.readouterr().out


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a machine without a GPU")
def test_without_a_gpu_it_says_how_to_simulate(tmp_path, capsys):
    assert command.main(["warm", "--out", str(tmp_path)]) == 2
    assert "--device cpu --small" in capsys.readouterr().err
