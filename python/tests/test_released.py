"""What a released kb stored still opens, whole. `released/COMMIT/` has samples from each release.

They come from `kb-run cases.txt --tune --db tuning.sqlite --save-programs programs --out results`
on the simulator, `kb-run db export`, `kb-run --emit op` and the benchmark of models.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import kb
from helpers import assert_all_passed, kb_run, run_jsonl
from kb.commands import main

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name)
def copy(request, tmp_path, monkeypatch):
    """Opening a database may change it."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_winners_serve(database):
    winners = lines(Path("winners.jsonl").read_text())
    assert lines(kb_run("db", "export", "--db", database).stdout) == winners
    rows = run_jsonl("cases.txt", "--db", database, "--device=sim")
    assert_all_passed(rows)
    configs = {f"cases.txt: {row['name']}": row["config"] for row in rows}
    assert configs == {winner["label"]: winner["config"] for winner in winners}


def test_the_database_keeps_its_winners_and_trials():
    with contextlib.closing(sqlite3.connect("file:tuning.sqlite?immutable=1", uri=True)) as old:
        trials = [config for (config,) in old.execute("SELECT config FROM trials ORDER BY id")]
    assert_winners_serve("tuning.sqlite")
    exported = lines(kb_run("db", "export", "--trials", "--db=tuning.sqlite").stdout)
    assert [trial["config"] for trial in exported] == trials != []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_exported_winners_import(encoding):
    Path("saved").write_text(Path("winners.jsonl").read_text(), encoding)
    assert kb_run("db", "import", "saved", "--db=new.db").returncode == 0
    assert_winners_serve("new.db")


def test_saved_programs_run():
    programs = {
        path.name: kb.Program.load(path.read_bytes(), "sim") for path in Path("programs").iterdir()
    }
    if "avx512_fp16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("a simulated Program holds code for the processor that compiled it")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(24, 32), (32, 40)])
    np.testing.assert_array_equal(programs["mm-f16-24x32-32x40.kbp"](a, b)[0], a @ b)
    x = rng.random((6, 50), np.float32)
    want = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(programs["_softmax-f32-6x50_1_0.kbp"](x)[0], want, rtol=1e-5)


def test_the_graph_file_runs():
    assert_all_passed(run_jsonl("graph.mlir"))


def test_results_and_records_are_reported_and_compared(capsys):
    assert main(["report", "results", "shufflenet-kb.record.json", "--out", "page.html"]) == 0
    page = Path("page.html").read_text()
    assert [name in page for name in ("24x32", "6x50", "shufflenet")] == [True] * 3
    assert_all_passed(run_jsonl("cases.txt", "--device=sim", "--out", "today"))
    capsys.readouterr()
    assert main(["compare", "results", "today", "--format", "jsonl"]) == 0
    assert [row["verdict"] for row in lines(capsys.readouterr().out)] == ["passed"] * 2
