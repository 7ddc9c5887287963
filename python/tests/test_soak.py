"""The code of `make test-gpu`, small and on the simulator."""

import json
import sys

import pytest

from helpers import KB_RUN
from kb_bench.soak import parts
from kb_bench.soak.__main__ import main
from kb_bench.soak.graphs import random_graph


def soak(tmp_path, *args, kb_run=KB_RUN):
    return main([*args, "--device=sim", f"--out={tmp_path}", f"--kb-run={kb_run}"])


def stand_in(tmp_path, body):
    path = tmp_path / "kb-run"
    path.write_text(f"#!{sys.executable}\nimport sys, time\n{body}\n")
    path.chmod(0o755)
    return path


def test_random_graphs_pass_with_random_configs_and_repeat_their_bits(tmp_path, capsys):
    assert soak(tmp_path, "graphs", "repeats", "export", "--graphs=60", "--runs=3") == 0
    output = capsys.readouterr().out
    assert "export: skipped" in output and output.endswith("66 passed, 0 failed\n")
    rows = [json.loads(line) for line in (tmp_path / "graphs-0.jsonl").read_text().splitlines()]
    assert {row["config_source"] for row in rows} == {"pinned"}
    schedules = {name for row in rows for name in row["schedule"].split("; ")}
    assert schedules >= {"pointwise", "reduction", "scan", "contraction"}


def test_random_attentions_pass_as_chains(tmp_path):
    assert soak(tmp_path, "attention", "--graphs=80", "--runs=1", "--elements=2048") == 0
    rows = [json.loads(line) for line in (tmp_path / "attention-0.jsonl").read_text().splitlines()]
    assert len(rows) == 16 and sum("chain" in row["schedule"] for row in rows) > 12


def test_random_windows_pass_by_tma(tmp_path, capsys):
    assert soak(tmp_path, "windows", "--graphs=400", "--elements=512", "--configs=2") == 0
    assert capsys.readouterr().out.endswith("40 passed, 0 failed\n")


def test_the_edge_cases_pass(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(parts, "_edge_files", lambda: [parts.ROOT / "cases/edge/Gemm.json"])
    assert soak(tmp_path, "edges", "--configs=1") == 0
    assert '"configs_checked":1' in (tmp_path / "edges.jsonl").read_text()


def test_a_long_graph_passes_once_it_is_tuned(tmp_path):
    assert soak(tmp_path, "tuning", "--graphs=3", "--elements=64") == 0
    assert {"tuning", "profile"} <= set(json.loads((tmp_path / "tuning.jsonl").read_text()))


def test_a_seed_gives_one_graph_and_seeds_mix_every_kind():
    assert random_graph(7, 4096) == random_graph(7, 4096) != random_graph(8, 4096)
    cases = [random_graph(seed, 2**20) for seed in range(300)]
    ops = {node["op"][5:] for case in cases for node in case["graph"]}
    assert ops >= {"Conv", "MatMul", "MaxPool", "CumSum", "BatchNormalization", "Slice", "TopK"}
    assert any(len(case["outputs"]) == 3 for case in cases)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("""print('{"status": "failed", "message": "it differs"}'); sys.exit(1)""", "it differs"),
        ("""print('{"status": "passed"}'); sys.exit(139)""", "exit status 139"),
        ("time.sleep(600)", "out of time"),
        ("pass", "none ran"),
    ],
)
def test_a_wrong_result_a_crash_a_hang_and_silence_fail(tmp_path, capsys, body, words):
    seconds = 1 if "sleep" in body else 600
    kb_run = stand_in(tmp_path, body)
    assert soak(tmp_path, "graphs", "--graphs=1", f"--seconds={seconds}", kb_run=kb_run) == 1
    output = capsys.readouterr().out
    assert words in output and output.endswith(" 1 failed\n")


def test_commands_run_side_by_side_but_for_tuning(tmp_path):
    # Each of the two untimed commands ends only once it has seen the other's mark.
    body = f"""from pathlib import Path
marks = Path({str(tmp_path)!r})
if "--tune" in sys.argv:
    assert len(list(marks.glob("*.ended"))) == 2
name = Path(sys.argv[1]).stem
(marks / f"{{name}}.began").touch()
while len(list(marks.glob("*.began"))) < 2:
    time.sleep(0.01)
(marks / f"{{name}}.ended").touch()
print('{{"status": "passed"}}')"""
    flags = ("--graphs=1", "--jobs=3", "--seconds=60")
    assert (
        soak(tmp_path, "tuning", "graphs", "repeats", *flags, kb_run=stand_in(tmp_path, body)) == 0
    )
