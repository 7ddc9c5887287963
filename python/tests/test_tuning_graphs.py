"""The tuner's search over a graph's own knobs, by the simulator's score."""

import json

import numpy as np
import pytest

import kb
from helpers import assert_all_passed, kb_run, run_jsonl

TUNE = ("--device", "sim", "--tune", "--budget", "600")
# By default `%c` is too costly to compute twice, but so small a tensor is not worth a launch.
LAYER = """
  %t{n} = kb.op "onnx.Transpose"(%x{n}) : (!m) -> !m
  %a{n} = kb.op "onnx.Add"(%x{n}, %t{n}) : (!m, !m) -> !m
  %b{n} = kb.op "onnx.Sin"(%a{n}) : (!m) -> !m
  %c{n} = kb.op "onnx.Exp"(%b{n}) : (!m) -> !m
  %u{n} = kb.op "onnx.Transpose"(%c{n}) : (!m) -> !m
  %d{n} = kb.op "onnx.Mul"(%c{n}, %u{n}) : (!m, !m) -> !m
  %x{next} = kb.op "onnx.CumSum"(%d{n}) {{axis = 1}} : (!m) -> !m"""
LAYERS = f"""!m = tensor<4x4xf32>
func.func @layers(%x0: !m) -> !m {{{LAYER.format(n=0, next=1)}{LAYER.format(n=1, next=2)}
  return %x2 : !m
}}"""


@pytest.fixture
def layers(tmp_path):
    path = tmp_path / "layers.mlir"
    path.write_text(LAYERS)
    return path


def run(*args):
    rows = run_jsonl(*args)
    assert_all_passed(rows)
    return rows[0]


def test_equal_layers_change_together_and_the_result_is_stored_like_a_winner(layers, tmp_path):
    assert run(layers)["launches"] == 4
    tuned = run(layers, *TUNE)
    assert set(tuned["tuning"]["graph"]["config"].split(",")) == {"inline.3=on", "inline.10=on"}
    assert tuned["tuning"]["best_score"] < tuned["tuning"]["default_score"]
    assert (tuned["launches"], tuned["config_source"]) == (2, "tuned")

    again = run(layers, *TUNE)
    assert (again["launches"], again["tuning"]["stop"]) == (2, "known")
    assert run(layers, "--device", "sim", "--config", "threads=32")["launches"] == 4

    winners, other = tmp_path / "winners.jsonl", tmp_path / "other.db"
    winners.write_text(kb_run("db", "export").stdout)
    assert kb_run("db", "import", winners, "--db", other).returncode == 0
    imported = run(layers, "--device", "sim", "--db", other)
    assert (imported["launches"], imported["config_source"]) == (2, "database")

    entries = [json.loads(line) for line in winners.read_text().splitlines()]
    (entry,) = (x for x in entries if x["schedule"] == "graph-knobs")
    winners.write_text(json.dumps({**entry, "config": "inline.3"}))
    assert kb_run("db", "import", winners).returncode == 0
    done = kb_run(layers, "--device", "sim")
    assert done.returncode == 0
    assert "its tuned graph no longer works: 'inline.3' must be KNOB=on" in done.stderr


def test_a_graph_file_sets_knobs(layers):
    def set_knobs(text):
        types, function = LAYERS.split("\n", 1)
        layers.write_text(f"{types}\nmodule attributes {{kb.knobs = {text}}} {{{function}}}")

    set_knobs("{inline.10 = true}")
    assert run(layers)["launches"] == 3
    set_knobs('{inline.10 = "on"}')
    assert "layers.mlir: kb.knobs must be a dictionary of true and false" in kb_run(layers).stderr


def test_python_runs_the_tuned_graph():
    x = want = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    for _ in range(2):
        c = np.exp(np.sin(want.astype(np.float64) + want.T))
        want = np.cumsum(c * c.T, axis=1)
    graph = kb.Graph.parse(LAYERS)
    for program in (graph.compile("sim", tune=True, budget=600), graph.compile("sim")):
        assert len(program.launches) == 2
        np.testing.assert_allclose(program(x)[0], want, rtol=1e-4)
