"""The benchmark's tables that go through the PyTorch backend, on the simulator."""

import pytest
import torch
from backend_helpers import fresh_compiler  # noqa: F401

from kb_bench import __main__ as command
from kb_bench import calls, tables
from kb_bench.models import large, losses, measure, summary
from kb_bench.models.cases import LargeCase
from kb_bench.models.contenders import CONTENDERS
from kb_bench.models.job import Job


def test_a_suite_resumes_and_shows_a_wrong_result(tmp_path, capsys, monkeypatch):
    assert tuple(calls.SUITES) == tables.SUITES
    first, second = list(calls.SUITES["attention-gradient"].items())[:2]
    args = ["calls", "attention-gradient", "--small", f"--out={tmp_path / 'results.jsonl'}"]
    monkeypatch.setitem(calls.SUITES, "attention-gradient", dict([first]))
    assert command.main(args) == 0

    monkeypatch.setitem(calls.SUITES, "attention-gradient", dict([first, second]))
    monkeypatch.setattr(calls, "_whole", lambda function: lambda *qkv: function(*qkv) * 1.03)
    assert command.main(args) == 1
    table = capsys.readouterr().out
    assert f"| {second[0]} | FAILED |" in table
    assert f"| {first[0]} | FAILED |" not in table


def test_a_training_step_is_judged_by_its_gradient(tmp_path, monkeypatch):
    def build(dtype, small):
        inputs = [torch.randn(8, 16), torch.arange(8)]
        return large.loss_of(torch.nn.Linear(16, 8), dtype), inputs

    compile = torch.compile

    def compile_peer_badly(model, **settings):
        return compile(model, **settings) if "backend" in settings else lambda *x: 2 * model(*x)

    monkeypatch.setattr(torch, "compile", compile_peer_badly)
    job = Job(LargeCase("train_vit", "torch", build, True, True), "cpu", True, 1, tmp_path)
    row = measure.measure(job, [CONTENDERS[x] for x in ("eager", "kb", "default")], tmp_path)
    eager, own, peer = row["contenders"].values()
    assert (own["status"], own["programs"], peer["status"]) == ("passed", 2, "failed")

    eager |= {"latency_us": 30, "launches": 9, "peak_bytes": 2 << 20, "first_call_s": 0.1}
    own |= {"latency_us": 10, "launches": 4, "first_call_s": 2}
    peer |= {"latency_us": 20, "first_call_s": 5}
    table = summary.markdown([row | {"name": "train_vit", "small": False}])
    assert "| 30 | 10 | 20 | 2.00x | 9, 4, - | 2, -, - | 0.1, 2.0, 5.0 | passed |" in table
    assert "2.00x in geometric mean over 1 training cases" in table


@pytest.mark.parametrize(
    ("own", "eager", "verdicts"),
    [
        ([3, 2.09, 1.11], [3, 2, 1], ["passed", "passed", "FAILED"]),
        ([3, float("nan")], [3, 2], ["passed", "FAILED"]),
        ([3, 3], [3, 3], ["FAILED", "FAILED"]),
    ],
)
def test_a_loss_must_follow_one_that_falls(own, eager, verdicts):
    assert [line[-1] for line in losses.compare("net", own, eager)[1:]] == verdicts
