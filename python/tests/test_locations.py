"""From a launch back to the Python line, the ONNX node or the line of a definition."""

import inspect
import re

import numpy as np
import pytest

import kb
from helpers import CASES, kb_run
from onnx_models import Builder

SPEC = kb.TensorSpec("float32", (4, 8))


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


def test_a_launch_names_the_lines_of_its_calls():
    graph = kb.Graph()
    first = next_line()
    (y,) = graph.call("aten.exp", graph.input(SPEC))
    with graph.located("last"):
        graph.output(*graph.call("aten.neg", y))
    (launch,) = graph.compile("sim").launches
    assert launch.name == "kb_exp_neg_32"
    assert set(launch.sources) == {first, "last"}


def test_a_defined_operator_adds_its_statements():
    twice = kb.define("op two_steps(x: [N]) -> y: [N]\n t[i] = exp(x[i])\n\n y[i] = t[i] + 1")
    call = next_line()
    (launch,) = twice.compile(np.ones(4, np.float32)).launches
    assert call in launch.sources
    assert {source.rpartition(":")[2] for source in launch.sources if source != call} == {"2", "4"}


def test_the_ptx_of_a_defined_operator_has_its_statements(tmp_path):
    (source := tmp_path / "total.kb").write_text(
        "op total(x: [M, N]) -> y: [M]\n t[i, j] = exp(x[i, j])\n y[i] = sum(j: t[i, j])"
    )
    (graph := tmp_path / "graph.mlir").write_text("""
func.func @main(%x: tensor<2x4096xf32>) -> tensor<2xf32> {
  %y = kb.op "total"(%x) : (tensor<2x4096xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}""")
    ptx = kb_run(graph, "--define", source, "--line-info", "--emit=ptx").stdout
    (number,) = re.findall(r'\.file\s+(\d+) ".*total.kb"', ptx)
    assert set(re.findall(rf"\.loc\s+{number} ([1-9]\d*)", ptx)) == {"2", "3"}


def test_an_onnx_node_gives_its_name():
    b = Builder()
    model = b.model(b.Relu(b.input("x", b.random(4, 8))))
    model.graph.node[0].name = "block/relu"
    (launch,) = kb.compile(model, device="sim").programs[0].launches
    assert launch.sources == ("block/relu",)


def test_a_graph_file_keeps_the_names_of_nodes():
    graph = kb.Graph()
    (y,) = graph.call("aten.exp", graph.input(SPEC))
    with graph.located('the "last"'):
        graph.output(*graph.call("aten.neg", y))
    (launch,) = kb.Graph.parse(graph.mlir()).compile("sim").launches
    assert set(launch.sources) == {"<text>:3", 'the "last"'}


def test_stored_kernels_take_the_lines_of_today(tmp_path):
    def launches(file):
        graph = kb.Graph()
        x = graph.input(SPEC)
        for line in range(1, 21):
            with graph.located(file=file, line=line):
                (x,) = graph.call("aten.cumsum", x, 1)
        graph.output(x)
        return graph.compile("sim", db=tmp_path / "tuning.db").launches

    old, new = launches("old.py"), launches("new.py")
    assert old == new
    assert [launch.sources for launch in new] == [(f"new.py:{n}",) for n in range(1, 21)]


def test_dump_writes_each_stage_with_its_lines(tmp_path):
    graph = kb.Graph()
    with graph.located(file="model.py", line=41):
        graph.output(*graph.call("aten.exp", graph.input(SPEC)))
    graph.compile("sim", dump=tmp_path / "stages", line_info=True)
    assert '"model.py":41' in (tmp_path / "stages" / "2-kernel.mlir").read_text()
    assert '"model.py"' in (tmp_path / "stages" / "5-ptx.ptx").read_text()


@pytest.mark.parametrize("name", ['a "quoted" é', "back\\", "ends/", "*/ // %s", "two\nlines"])
def test_any_name_can_stand_in_a_line_table(name, tmp_path):
    graph = kb.Graph()
    with graph.located(name):
        graph.output(*graph.call("aten.neg", graph.input(SPEC)))
    graph.compile("sim", dump=tmp_path, line_info=True)
    assert re.search(r'\.file\s+1 "[^"\\]+"\n', (tmp_path / "5-ptx.ptx").read_text())


def test_a_graph_of_primitives_compiles():
    graph = kb.Graph.parse((CASES.parent / "test" / "Compiler" / "example.mlir").read_text())
    x = np.arange(512, dtype=np.float32).reshape(8, 64) % 7
    np.testing.assert_array_equal(graph.compile("sim")(x)[0], np.square(x).sum(axis=1))
    with pytest.raises(kb.UnsupportedError, match="cannot be added to"):
        graph.input(SPEC)


def test_a_failed_check_names_its_line_without_the_folder():
    graph = kb.Graph()
    table, indices = graph.input(SPEC), graph.input(kb.TensorSpec("int64", (1,)))
    line = next_line().rpartition("/")[2]
    (rows,) = graph.call("aten.embedding", table, indices)
    graph.output(*graph.call("aten.neg", rows))
    with pytest.raises(kb.InvalidError, match=re.escape(f"[0, 4) (compiled from {line})")):
        graph.compile("sim")(np.ones((4, 8), np.float32), np.int64([4]))
