"""Right graphs whose rounding is hard to judge."""

import pytest

import kb
from helpers import assert_all_passed, run_jsonl


def rows_of(folder, graph, results, *flags):
    for result in results:
        graph.output(result)
    (path := folder / "graph.mlir").write_text(graph.mlir())
    return run_jsonl(path, "--signed", "--max-work", 0, *flags)


def floats(graph, *shape, **options):
    return graph.input(kb.TensorSpec("float32", shape), **options)


def normalised(graph, x):
    return graph.call("aten.native_batch_norm", x, None, None, None, None, True, 0.1, 1e-5)


def test_a_mean_keeps_the_rounding_of_weights_to_tf32(tmp_path):
    graph = kb.Graph(tf32=True)
    (x,) = graph.call("aten.relu", floats(graph, 8, 64, 56, 56))
    (x,) = graph.call("aten.add", x, 1)
    (y,) = graph.call("aten.convolution", x, floats(graph, 240, 64, 1, 1))
    assert_all_passed(rows_of(tmp_path, graph, normalised(graph, y)))


def test_a_partial_sum_may_overflow(tmp_path):
    graph = kb.Graph()
    # A few rows are scaled to the largest floats.
    (top,) = graph.call("aten.gt.Scalar", floats(graph, 2048, 1, value_range=(0, 1)), 0.995)
    (large,) = graph.call("aten.mul", floats(graph, 2048, 16), 3e38)
    (x,) = graph.call("aten.where", top, large, floats(graph, 2048, 16))
    assert_all_passed(rows_of(tmp_path, graph, graph.call("aten.mm", x, floats(graph, 16, 16))))


@pytest.mark.parametrize("seed", range(3))
def test_outliers_of_a_chaotic_graph_are_no_fault(tmp_path, seed):
    graph = kb.Graph(tf32=True)
    x, means = floats(graph, 2, 256), []
    for _ in range(12):
        x, *statistics = normalised(graph, graph.call("aten.mm", x, floats(graph, 256, 256))[0])
        means += statistics
    (row,) = rows_of(tmp_path, graph, [x, *means], "--seed", seed)
    assert row["status"] == "error"
    assert "cannot tell right from wrong" in row["message"]
