"""The tuner through kb-run, on the simulator: what it remembers, and what it survives."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

import kb
from helpers import KB_RUN, assert_all_passed, kb_run, run_jsonl, write_cases
from kb_bench import tuning, tuning_plot

# Long enough that only the end of the space, or a signal, ends a search.
TUNE = ("--device", "sim", "--tune", "--budget", "600")


def col2im(side, **fields):
    def constant(*values):
        return {"dtype": "int64", "shape": [2], "data": {"kind": "values", "values": values}}

    return {
        "name": f"side-{side}",
        "inputs": {
            "input": {"dtype": "float32", "shape": [1, 8, (side - 1) ** 2], "dist": "normal"},
            "image_shape": constant(side, side),
            "block_shape": constant(2, 2),
        },
        "outputs": {"output": {"dtype": "float32", "shape": [1, 2, side, side]}},
        **fields,
    }


def few_configs(side):
    return col2im(side, tunableSpace={"WORKGROUP_SIZE": [64]})


@pytest.fixture
def small(tmp_path):
    return write_cases(tmp_path, "onnx.Col2Im", [few_configs(8)])


@pytest.fixture
def wide(tmp_path):
    return write_cases(tmp_path, "onnx.Col2Im", [col2im(48)])


def exported(*flags):
    done = kb_run("db", "export", *flags)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def start(*args):
    """A search in a process group of its own, which logs each trial once it is stored."""
    return subprocess.Popen(
        [KB_RUN, *args, *TUNE, "--format", "jsonl"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "KB_TUNE_LOG": "1"},
        start_new_session=True,
    )


def logged_trials(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("trial "))


def test_a_case_is_tuned_once_and_retune_tunes_it_again(small):
    (first,) = run_jsonl(small, *TUNE)
    assert first["tuning"]["stop"] == "exhausted"
    assert first["tuning"]["trials"] == first["tuning"]["legal_configs"] > 1
    assert "latency_us" not in first and "best_us" not in first["tuning"]

    (second,) = run_jsonl(small, *TUNE)
    assert (second["tuning"]["stop"], second["tuning"]["trials"]) == ("known", 0)
    (untuned,) = run_jsonl(small, "--device", "sim")
    assert first["config"] == second["config"] == untuned["config"] == exported()[0]["config"]

    (again,) = run_jsonl(small, *TUNE, "--retune")
    assert again["tuning"]["trials"] == first["tuning"]["trials"]
    assert len(exported()) == 1
    assert_all_passed([first, second, untuned, again])


def test_pins_hold_while_the_other_knobs_are_tuned(wide):
    assert_all_passed(run_jsonl(wide, *TUNE, "--config", "threads=128"))
    configs = [trial["config"] for trial in exported("--trials")]
    assert len(configs) > 1
    assert all("threads=128" in config.split(",") for config in configs)


def test_other_strides_and_alignment_miss(tmp_path):
    cases = [{**few_configs(8), "name": name} for name in ("plain", "twin", "strided", "shifted")]
    cases[2]["inputs"]["input"]["strides"] = [800, 50, 1]
    cases[3]["inputs"]["input"] = {
        "dtype": "float32",
        "shape": [1, 8, 49],
        "offset": 1,
        "data": {"kind": "linspace", "start": -1, "end": 1},
    }
    rows = run_jsonl(write_cases(tmp_path, "onnx.Col2Im", cases), *TUNE)
    assert_all_passed(rows, cases)
    assert [row["tuning"]["stop"] == "known" for row in rows] == [False, True, False, False]


def test_kill_9_loses_no_finished_trial_and_the_next_run_resumes(wide):
    rng = random.Random(4)
    finished = set()
    for _ in range(3):
        with start(wide, "--retune", "--search", "random", f"--search-seed={len(finished)}") as run:
            trials = logged_trials(run.stderr)
            finished |= {next(trials)["config"] for _ in range(rng.randint(1, 3))}
            time.sleep(rng.uniform(0, 0.05))
            run.kill()
            # The worker holds this pipe too, so its end shows that the worker has gone.
            finished |= {trial["config"] for trial in trials}
        assert finished <= {trial["config"] for trial in exported("--trials")}
    with closing(sqlite3.connect(os.environ["KB_DB"])) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    stored = len(exported("--trials"))
    (row,) = run_jsonl(wide, *TUNE)
    assert_all_passed([row])
    assert row["tuning"]["resumed"] == stored
    assert row["tuning"]["trials"] <= row["tuning"]["legal_configs"] - stored + 4


def test_ctrl_c_keeps_the_best_so_far(wide):
    with start(wide) as run:
        trials = logged_trials(run.stderr)
        scores = [next(trials)["score"] for _ in range(3)]
        os.killpg(run.pid, signal.SIGINT)
        scores += [trial["score"] for trial in trials]
        (row,) = map(json.loads, run.stdout)
    assert row["tuning"]["stop"] == "interrupted"
    (entry,) = exported()
    assert entry["config"] == row["config"] and entry["finished"] is False
    assert entry["score"] <= 1.01 * min(scores)
    assert run_jsonl(wide, "--device", "sim")[0]["config"] == entry["config"]


def test_eight_processes_share_one_database(tmp_path):
    cases = [few_configs(side) for side in range(4, 12)]
    path = write_cases(tmp_path, "onnx.Col2Im", cases)
    runs = [start(path, "--shard", f"{shard}/8") for shard in range(8)]
    outputs = [run.communicate(timeout=900) for run in runs]
    assert not [stderr for _, stderr in outputs if "warning" in stderr or "error" in stderr]
    rows = [json.loads(stdout) for stdout, _ in outputs]
    assert_all_passed(rows, cases)
    assert len(exported()) == 8
    assert len(exported("--trials")) == sum(row["tuning"]["trials"] for row in rows)


def assert_tuned_with_a_warning(done):
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("may not be saved") == 1 and "crashed" not in done.stderr
    row = json.loads(done.stdout)
    assert (row["status"], row["tuning"]["stop"]) == ("passed", "exhausted")


@pytest.mark.parametrize("room_bytes", [0, 60_000])
def test_a_full_disk_gives_a_warning_and_a_result(small, room_bytes):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

    assert_tuned_with_a_warning(kb_run(small, *TUNE, "--format=jsonl", preexec_fn=fill_disk))
    assert_all_passed(run_jsonl(small, *TUNE))


def test_a_read_only_folder_gives_a_warning_and_still_serves_its_winners():
    # Root may write anywhere, so kb-run then runs as a user who can reach only this folder.
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as name, KB_RUN.open("rb") as executable:
        folder = Path(name)
        flags = (*TUNE, "--db", folder / "tuning.db", "--format=jsonl")
        cases = write_cases(folder, "onnx.Col2Im", [few_configs(8), few_configs(9)])
        assert_all_passed(run_jsonl(cases, "--case", "side-8", *flags))
        for path in folder.iterdir():
            path.chmod(0o444)
        folder.chmod(0o555)

        def run(case):
            command = [f"/proc/self/fd/{executable.fileno()}", cases, "--case", case, *flags]
            options = {"capture_output": True, "text": True, "cwd": folder, "timeout": 900}
            return subprocess.run(
                command, pass_fds=[executable.fileno()], check=False, **options, **user
            )

        assert json.loads(run("side-8").stdout)["tuning"]["stop"] == "known"
        assert_tuned_with_a_warning(run("side-9"))
        folder.chmod(0o755)


def test_the_benchmark_runs_on_the_simulator_and_plots(tmp_path):
    trace = tmp_path / "trace.txt"
    calls = [f"cnt: 1, ((T([{m}, 8], i32), T([8, 4], i32)), {{}})\n" for m in (2, 3)]
    trace.write_text("Operator: aten.mm.default\n" + "".join(calls))
    out, svg = tmp_path / "tuning.json", tmp_path / "tuning.svg"
    run = ["run", str(trace), f"--out={out}", f"--kb-run={KB_RUN}", "--shapes=1", "--short=600"]
    for parts in ("short,random", "all"):
        flags = ["--", "--device=sim", "--config=threads=64"]
        assert tuning.main([*run, "--budget=600", f"--parts={parts}", *flags]) == 0
    summary = json.loads(out.read_text())["summary"]
    assert summary["random_over_short"] == pytest.approx(1)
    assert (summary["warm_trials"], summary["not_passed"]) == (0, 0)

    assert tuning.main(["plot", str(out), f"--out={svg}"]) == 0
    words = list(ElementTree.parse(svg).getroot().itertext())
    assert "guided" in words and "random" in words
    assert any("simulator score" in word for word in words)


def test_the_benchmark_tunes_every_case_of_a_graph_file(tmp_path):
    row = "tensor<8xi32>"
    (graphs := tmp_path / "graphs.mlir").write_text(
        "".join(
            f'func.func @{name}(%x: {row}) -> {row} {{\n  %y = kb.op "aten.{name}"(%x)'
            f" : ({row}) -> {row}\n  return %y : {row}\n}}\n"
            for name in ("neg", "abs")
        )
    )
    out = tmp_path / "tuning.json"
    run = ["run", str(graphs), f"--out={out}", f"--kb-run={KB_RUN}", "--shapes=1", "--short=600"]
    assert tuning.main([*run, "--parts=short", "--", "--device=sim", "--config=threads=64"]) == 0
    rows = json.loads(out.read_text())["parts"]["short"]["rows"]
    assert [(x["name"], x["status"]) for x in rows] == [("neg", "passed"), ("abs", "passed")]


def test_the_mean_curve_starts_once_every_shape_has_a_result():
    curves = {"a": [(1, 8.0), (3, 2.0)], "b": [(2, 5.0)]}
    mean = tuning_plot.mean_curve(curves, {"a": 2.0, "b": 5.0})
    assert mean == [(2, pytest.approx(2)), (3, pytest.approx(1))]


def test_shapes_are_sampled_evenly_from_the_distinct_calls(tmp_path):
    rows = [f'aten.neg.default,model{i},"((T([{i // 2}], f16),), {{}})"' for i in range(12)]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["operator name,model,args", *rows]))
    assert tuning.sample_trace(path, 2).splitlines() == [
        "Operator: aten.neg.default",
        *(f"cnt: 2, ((T([{size}], f16),), {{}})" for size in (1, 4)),
    ]


def test_a_graph_from_python_is_tuned_kernel_by_kernel_and_profiled():
    graph = kb.Graph()
    x = graph.input(kb.TensorSpec("float32", (4, 32)))
    for axis in (0, 1, 0, 1, 0, 1):
        (x,) = graph.call("onnx.CumSum", x, axis=axis)
    graph.output(x)
    options = {"budget": 600, "config": "threads=32,items=1"}
    program = graph.compile("sim", tune=True, profile=True, **options)
    assert [part["launches"] for part in program.tuning["kernels"]] == [3, 3]
    assert [entry["operators"] for entry in program.profile] == [
        [f"onnx.CumSum#{number}"] for number in range(6)
    ]
    assert {entry["bytes"] for entry in program.profile} == {2 * 4 * 32 * 4}
    assert "graph" in {entry["schedule"] for entry in exported()}


def test_a_search_from_python_shows_progress_only_on_a_terminal(tmp_path, capfd):
    def search():
        x, pins = kb.TensorSpec("f32", (64, 256)), "threads=128,items=1,split=1,vector=1"
        graph = kb.Graph()
        graph.output(*graph.call("aten.sum", graph.input(x), dim=[1]))
        graph.compile("sim", retune=True, budget=600, config=pins, db=tmp_path / "db")

    search()
    assert "kb: tuning" not in capfd.readouterr().err
    screen, terminal = os.openpty()
    os.set_blocking(screen, False)
    saved = os.dup(2)
    os.dup2(terminal, 2)
    try:
        search()
    finally:
        os.dup2(saved, 2)
    shown = os.read(screen, 1 << 16)
    assert b"\rkb: tuning, " in shown
    assert shown.endswith(b"\r\x1b[K")
