"""A batch norm in inference folds into the weights before it, and only where that is right."""

import numpy as np
import onnx
import pytest

import kb
from helpers import kb_run, run_jsonl
from kb.onnx.loading import load
from kb.onnx.stage import Stage, Work
from onnx_models import Builder, assert_equal, check
from results_helpers import kb as kb_command

# The input's shape, and a layer that gives 6 channels. Where axes are equal, a wrong one fits too.
LAYERS = {
    "conv": ((2, 6, 5), lambda b, x: b.Conv(x, b.random(6, 6, 3), b.random(6))),
    "grouped": ((2, 4, 3, 3), lambda b, x: b.Conv(x, b.random(6, 2, 2, 2), group=2)),
    "transposed": ((1, 4, 3), lambda b, x: b.ConvTranspose(x, b.random(4, 6, 2), b.random(6))),
    "matmul": ((6, 6), lambda b, x: b.MatMul(x, b.random(6, 6))),
    "gemm": ((5, 6), lambda b, x: b.Gemm(x, b.random(6, 6), b.random(5, 1), alpha=2.0, beta=0.5)),
    "transB": ((5, 6), lambda b, x: b.Gemm(x, b.random(6, 6), b.random(), transB=1)),
}


def folds(graph, tmp_path):
    (tmp_path / "g.mlir").write_text(graph.mlir())
    done = kb_run(tmp_path / "g.mlir", "--emit", "op")
    assert done.returncode == 0, done.stderr
    assert ("kb.folded_weight" in done.stdout) != ("norm" in done.stdout.lower())
    return "kb.folded_weight" in done.stdout


def graph_of(model, feeds):

    loaded = load(model)
    specs = {name: kb.TensorSpec(a.dtype, a.shape) for name, a in feeds.items()}
    return Stage(loaded, Work.of(loaded), specs, tf32=False).graph


@pytest.mark.parametrize("name", LAYERS)
def test_onnx_layers(tmp_path, name):
    shape, layer = LAYERS[name]
    b = Builder()
    x = b.input("x", b.random(*shape))
    model = b.model(b.Relu(b.norm(layer(b, x), 6, epsilon=0.25)))
    assert folds(graph_of(model, b.feeds), tmp_path)
    compiled = kb.compile(model, device="sim")
    check(compiled, model, b.feeds)
    assert len(compiled.programs[0].launches) == 1


@pytest.mark.parametrize("why", ["read twice", "weight varies", "training", "other axis"])
def test_what_must_not_fold(tmp_path, why):
    b = Builder()
    x = b.input("x", b.random(*[6] * (3 if why == "other axis" else 2)))
    y = b.MatMul(x, x if why == "weight varies" else b.random(6, 6))
    z = b.norm(y, 6, training_mode=1, outputs=3)[0] if why == "training" else b.norm(y, 6)
    model = b.model(z, *[y] * (why == "read twice"))
    assert not folds(graph_of(model, b.feeds), tmp_path)


@pytest.mark.parametrize("op", ["mm", "addmm", "convolution", "transposed"])
def test_aten_layers(tmp_path, op):
    b, graph = Builder(), kb.Graph()
    x, w, bias, mean, variance = b.random(3, 6), b.random(6, 6), *b.random(3, 6, low=0.2)
    y = x @ w + bias * (op != "mm")
    if op in ("mm", "addmm"):
        (weight,) = graph.call("aten.t", graph.constant(w.T.copy()))
        first = [graph.constant(bias)] * (op == "addmm")
        (value,) = graph.call(f"aten.{op}", *first, graph.input(kb.TensorSpec.of(x)), weight)
    else:
        # Two groups of a 1x1 window are a matrix with two blocks.
        y = np.hstack([x[:, :3] @ w[:3, :3], x[:, 3:] @ w[3:, 3:]]) + bias
        blocks = [block if op == "transposed" else block.T for block in (w[:3, :3], w[3:, 3:])]
        x = x[..., None]
        tensors = map(graph.constant, (np.vstack(blocks)[..., None], bias))
        window = [[1], [0], [1], op == "transposed", [0], 2]
        (value,) = graph.call(
            "aten.convolution", graph.input(kb.TensorSpec.of(x)), *tensors, *window
        )
    statistics = map(graph.constant, (mean, variance))
    value, *_ = graph.call(
        "aten.native_batch_norm", value, None, None, *statistics, False, 0.1, 0.5
    )
    graph.output(value)
    assert folds(graph, tmp_path)
    assert_equal(graph.compile("sim")(x), [((y - mean) / np.sqrt(variance + 0.5)).reshape(x.shape)])


def test_a_layer_of_16_bits_keeps_its_weights_and_is_still_one_launch(tmp_path, capsys):
    b = Builder(dtype=np.float16)
    y = b.Conv(b.input("x", b.random(1, 8, 6, 6)), b.random(16, 8, 3, 3))
    onnx.save(b.model(b.norm(y, 16)), tmp_path / "m.onnx")
    assert kb_command(capsys, "import", tmp_path / "m.onnx", "--out", tmp_path)[0] == 0
    [row] = run_jsonl(tmp_path / "m.mlir", "--check-only")
    assert (row["status"], row["launches"]) == ("passed", 1)
    assert "kb.folded_weight" not in kb_run(tmp_path / "m.mlir", "--emit", "op").stdout
