"""The key `graph` of a case file."""

import numpy as np
import pytest

from helpers import case, check_cases, draw, run_jsonl, write_cases

A, B = (draw(np.random.default_rng(seed), (4, 4), np.float32) for seed in (1, 2))


def node(op, inputs, outputs, **attrs):
    return {"op": op, "inputs": inputs, "outputs": outputs, "attrs": attrs}


def test_nodes_pass_values_and_constants_by_name(tmp_path):
    inputs = {"image": np.int64([2, 2]), "b": B, "block": np.int64([1, 1]), "a": A[None]}
    graph = [
        node("MatMul", ["a", "b"], ["ab"]),
        node("Gemm", ["ab", "b", ""], ["abb"], alpha=0.5, transB=1),
        node("Col2Im", ["abb", "image", "block"], ["y"]),
    ]
    outputs = {"y": (A @ B @ B.T / 2).reshape(1, 4, 2, 2), "ab": (A @ B)[None]}
    (row,) = check_cases(tmp_path, "", [case("chain", inputs, outputs, graph=graph)])
    assert [entry["name"] for entry in row["inputs"]] == ["b", "a"]


@pytest.mark.parametrize(
    ("graph", "status", "message"),
    [
        ([], "error", "must be a list of 1 to 100000 nodes"),
        ([node("MatMul", ["a", 1], ["y"])], "error", "must be a list of at most 4096 names"),
        ([node("MatMul", ["a", "y"], ["y"])], "error", "'graph[0].inputs' has 'y', which is nei"),
        ([node("MatMul", ["a", "a", "a"], ["y"])], "error", "has 1 more than onnx.MatMul takes"),
        ([node("MatMul", ["a", "a"], ["a"])], "error", "has the name 'a', which is taken"),
        ([node("MatMul", ["a", "a"], [])], "error", "'graph[0].outputs' is empty"),
        ([node("MatMul", ["a", "a"], ["z"])], "error", "'outputs.y' is no node's output"),
        ([node("MatMull", ["a", "a"], ["y"])], "unsupported", "did you mean 'onnx.MatMul'"),
        (
            [node("MatMul", ["a", "a"], ["z"]), node("Col2Im", ["a", "z", "z"], ["y"])],
            "unsupported",
            "'image_shape' of onnx.Col2Im decides a shape",
        ),
    ],
)
def test_a_bad_graph_is_refused(tmp_path, graph, status, message):
    (row,) = run_jsonl(write_cases(tmp_path, "", [case("bad", {"a": A}, {"y": A}, graph=graph)]))
    assert row["status"] == status
    assert message in row["message"]
