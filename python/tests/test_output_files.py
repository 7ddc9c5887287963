"""An output replaces its predecessor whole or not at all, and no other file is harmed."""

import contextlib
import os
import resource
import sqlite3
import subprocess
import sys

import numpy as np
import onnx
import pytest

import kb
from helpers import KB_OPT, ROOT, assert_all_passed, kb_run, run_jsonl
from kb.sweep.collect import Collector

GRAPH = """func.func @g(%x: tensor<{n}xf32>) -> tensor<{n}xf32> {{
  %y = kb.op "onnx.Softmax"(%x) : (tensor<{n}xf32>) -> tensor<{n}xf32>
  return %y : tensor<{n}xf32>
}}
"""


@pytest.fixture(autouse=True)
def graphs(tmp_path, monkeypatch):
    """Two graphs whose outputs have the same names and other contents."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    for name, size in [("old", 8), ("new", 40)]:
        (tmp_path / f"{name}.mlir").write_text(GRAPH.format(n=size))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def full_at(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("flag", ["--export", "--save-programs", "--out"])
def test_a_full_disk_keeps_all_earlier_files_of_a_case(tmp_path, flag):
    assert kb_run("old.mlir", "--db=none", flag, "out").returncode == 0
    before = files_in(tmp_path / "out")
    # All but the largest file would fit.
    size = max(map(len, before.values())) * 3 // 4 if flag != "--out" else 100
    done = kb_run("new.mlir", "--db=none", flag, "out", preexec_fn=full_at(size))
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert files_in(tmp_path / "out") == before


def test_kb_opt_keeps_its_output_file_when_it_fails(tmp_path):
    (tmp_path / "bad.mlir").write_text("func.func @f(")
    before = files_in(tmp_path)
    assert run(KB_OPT, "bad.mlir", "-o", "bad.mlir").returncode != 0
    assert run(KB_OPT, "new.mlir", "-o", "old.mlir", preexec_fn=full_at(20)).returncode == 2
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("tool", ["kb-opt", "kb report"])
def test_an_output_keeps_its_link_and_its_mode_and_may_be_a_pipe(tmp_path, tool):
    assert kb_run("old.mlir", "--out", "results").returncode == 0
    command, word = [KB_OPT, "new.mlir", "-o"], "40xf32"
    if tool == "kb report":
        command, word = [sys.executable, "-m", "kb", "report", "results", "-o"], "<html"
    (tmp_path / "private").touch(mode=0o600)
    (tmp_path / "link").symlink_to("private")
    assert run(*command, "link").returncode == 0
    assert word in (tmp_path / "private").read_text()
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert word in run(*command, "/dev/stdout").stdout


def test_a_full_disk_keeps_an_earlier_report_and_import(tmp_path):
    def save_model(size):
        text = f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}"
        model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]> ' + text)
        weight = onnx.numpy_helper.from_array(np.arange(size, dtype="f"), "w")
        model.graph.initializer.append(weight)
        onnx.save(model, "m.onnx")

    commands = [("report", "out"), ("import", "m.onnx", "--out", "out")]
    save_model(2000)
    assert kb_run("old.mlir", "--out", "out").returncode == 0
    for command in commands:
        assert run(sys.executable, "-m", "kb", *command).returncode == 0
    before = files_in(tmp_path / "out")
    save_model(3000)
    for command in commands:
        done = run(sys.executable, "-Bm", "kb", *command, preexec_fn=full_at(4000))
        assert (done.returncode, "File too large: 'out/" in done.stderr) == (2, True)
    assert files_in(tmp_path / "out") == before


def another_database(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE mine(x)")
    return path.read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        lambda _: b"\n",
        lambda _: b"name,us\n" * 2000,
        another_database,
        lambda path: another_database(path)[:5000],
    ],
    ids=["one byte", "text", "another database", "another damaged database"],
)
def test_a_file_that_never_was_a_tuning_database_is_refused(tmp_path, monkeypatch, content):
    path = tmp_path / "mine"
    path.write_bytes(content(path))
    (tmp_path / "winners").touch()
    before, refusal = files_in(tmp_path), "mine: it is not a tuning database of kb"
    monkeypatch.setenv("KB_DB", "mine")
    for args in (["old.mlir", "--db=mine"], ["old.mlir"], ["db", "import", "winners"]):
        done = kb_run(*args)
        assert (done.returncode, refusal in done.stderr) == (2, True)
    with pytest.raises(kb.InvalidError, match=refusal):
        Collector({}, []).read_winners()
    with pytest.raises(kb.InvalidError, match=refusal):
        kb.Graph.parse(GRAPH.format(n=4)).compile("sim")
    assert files_in(tmp_path) == before


def test_the_database_in_the_cache_is_replaced_even_if_its_header_is_lost(tmp_path, monkeypatch):
    monkeypatch.delenv("KB_DB")
    path = tmp_path / "kb-cache/kb/tuning.db"
    path.parent.mkdir(parents=True)
    path.write_bytes(bytes(8192))
    assert_all_passed(run_jsonl("old.mlir"))
    assert path.with_suffix(".db.damaged").read_bytes() == bytes(8192)


def test_a_database_on_a_network_file_system_has_no_write_ahead_log(tmp_path):
    (tmp_path / "disk.c").write_text(
        "#include <stdlib.h>\n#include <sys/vfs.h>\n"
        "int statfs(const char *path, struct statfs *out) {"
        ' out->f_type = atol(getenv("MAGIC")); return 0; }'
    )
    assert run(os.environ.get("CC", "cc"), "-shared", "-fPIC", "disk.c", "-odisk.so").stderr == ""
    ext4, nfs, lustre = 0xEF53, 0x6969, 0x0BD00BD0
    for magic, mode in [(ext4, "wal"), (nfs, "delete"), (lustre, "delete")]:
        env = os.environ | {"LD_PRELOAD": str(tmp_path / "disk.so"), "MAGIC": str(magic)}
        done = kb_run("old.mlir", "--tune", "--budget=0.5", env=env)
        assert (done.returncode, "database" in done.stderr) == (0, False)
        with contextlib.closing(sqlite3.connect(os.environ["KB_DB"])) as connection:
            assert connection.execute("PRAGMA journal_mode").fetchall() == [(mode,)]
        assert kb_run("db", "list").stdout.endswith("1 entry\n")
