"""kb.Graph and kb.Program on the simulator, against NumPy."""

import copy
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kb
from helpers import ROOT, assert_all_passed, draw, run_jsonl

F32 = kb.TensorSpec("float32", (4, 6))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def single(op, *specs, **params):
    graph = kb.Graph()
    for value in graph.call(op, *map(graph.input, specs), **params):
        graph.output(value)
    return graph


def test_inputs_calls_and_held_constants_in_any_order(rng):
    x, w, b = (draw(rng, shape, np.float32) for shape in [(16, 32), (24, 32), (24,)])
    graph = kb.Graph()
    (product,) = graph.call("aten.mm", graph.input(kb.TensorSpec.of(x), "x"), graph.constant(w.T))
    (total,) = graph.call("onnx.Add", product, graph.input(kb.TensorSpec.of(b), "b"))
    assert (total.dtype, total.shape) == ("float32", (16, 24))
    graph.output(total)
    program = graph.compile("sim")
    assert [buffer.name for buffer in program.inputs] == ["x", "b"]
    assert program.flops == 2 * 16 * 32 * 24
    assert program.bytes_moved == x.nbytes + w.nbytes + b.nbytes + 16 * 24 * 4
    assert {name for launch in program.launches for name in launch.operators} == {
        "aten.mm#0",
        "onnx.Add#1",
    }
    np.testing.assert_array_equal(program(x, b)[0], x @ w.T + b)


def test_a_refused_call_leaves_the_graph_usable(rng):
    graph = kb.Graph()
    x = graph.input(F32)
    with pytest.raises(kb.InvalidError, match=r"aten\.mm"):
        graph.call("aten.mm", x, x)
    with pytest.raises(kb.UnsupportedError, match=r"aten\.nothing"):
        graph.call("aten.nothing", x)
    with pytest.raises(kb.InvalidError, match="value of this graph"):
        graph.call("aten.relu", kb.Graph().input(F32))
    with pytest.raises(kb.InvalidError, match="no output"):
        graph.compile("sim")
    graph.output(*graph.call("aten.neg", x))
    data = draw(rng, (4, 6), np.float32)
    np.testing.assert_array_equal(graph.compile("cpu")(data)[0], -data)


def test_infer_binds_absent_tensors_lists_and_results():
    scalar = kb.TensorSpec("f32", ())
    assert kb.infer("onnx.Clip", F32, None, scalar) == (F32,)
    assert kb.infer("aten.cat", [F32, F32], dim=1)[0].shape == (4, 12)
    assert kb.infer("aten.index", F32, [None, kb.TensorSpec("i64", (9,))])[0].shape == (4, 9)
    assert kb.infer("aten._to_copy", F32, dtype=np.float16)[0].dtype == "float16"
    assert kb.infer("onnx.TopK", F32, 2, results=[None, "int32"])[1].dtype == "int32"
    assert len(kb.infer("onnx.Split", F32, axis=1, num_outputs=3, results=3)) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kb.infer("aten.relu", F32, F32), "takes 1 arguments"),
        (lambda: kb.infer("aten._softmax", F32, axis=0), "'axis' is not a parameter"),
        (lambda: kb.infer("aten._softmax", F32, 0, dim=0), "'dim' is given twice"),
        (lambda: kb.infer("aten._softmax", F32, 1 << 64), "does not fit"),
        (lambda: kb.infer("aten._softmax", F32, {}), "'dim' must be"),
        (lambda: kb.infer("aten._softmax", F32, F32), "takes no tensor"),
        (lambda: kb.infer("aten.relu", [F32, F32]), "not a list"),
        (lambda: kb.infer("aten.relu", kb.TensorSpec("f32", (-1,))), "shape"),
        (lambda: kb.infer("aten.relu", kb.TensorSpec("f32", (1,) * 17)), "rank"),
        (lambda: kb.TensorSpec("f32", (2,), (1, 1)), "strides"),
        (lambda: single("aten.relu", F32).compile("tpu"), "'tpu'"),
        (lambda: single("aten.relu", F32).compile("sim", tuning=True), "'tuning'"),
        (lambda: single("aten.relu", F32).compile("sim", budget=0), "'budget'"),
        (lambda: single("aten.relu", F32).compile("sim", config="speed=9"), "speed"),
        (lambda: single("aten.relu", F32).compile("sim", tune=True, db="none"), "none"),
        (lambda: kb.Program.load(b"rubbish"), "[Pp]rogram"),
        (lambda: kb.Graph.parse("func.func @", file_name="g.mlir"), r"g\.mlir:1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(kb.InvalidError, match=message):
        call()


def test_calls_check_their_arrays():
    program = single("aten.relu", F32).compile("sim")
    good = np.zeros((4, 6), np.float32)
    frozen = np.broadcast_to(good, good.shape)
    for args, options, message in [
        ((), {}, "takes 1 inputs"),
        ((good.T,), {}, r"it is float32 \[6, 4\], must be float32 \[4, 6\]"),
        ((good.astype(np.float64),), {}, "it is float64"),
        (([1.0],), {}, "it is a list"),
        ((good,), {"out": [frozen]}, "read-only"),
        ((good,), {"out": good}, "'out' must be a list"),
    ]:
        with pytest.raises(kb.InvalidError, match=message):
            program(*args, **options)
    with pytest.raises(kb.InvalidError, match="takes 2 addresses"):
        program.launch([good.ctypes.data])


def test_other_layouts_are_copied_in_and_out(rng):
    graph = kb.Graph()
    x = graph.input(kb.TensorSpec("bf16", (4, 4), (1, 5), offset=3))
    graph.output(*graph.call("aten.cumsum", x, 1), strides=(1, 4))
    program = graph.compile("sim")
    data = draw(rng, (4, 4), ml_dtypes.bfloat16)
    wanted = np.cumsum(data, 1)
    (result,) = program(data)
    assert result.strides == (2, 8)
    np.testing.assert_array_equal(result, wanted)
    assert program(data, out=[data])[0] is data
    np.testing.assert_array_equal(data, wanted)


def test_a_result_replaces_its_input_even_under_two_names(rng):
    graph = kb.Graph()
    a, b = (graph.input(kb.TensorSpec("int32", (5, 5))) for _ in range(2))
    graph.output(*graph.call("aten.add", a, *graph.call("aten.t", b)), replaces=a)
    program = graph.compile("sim")
    x, y = (draw(rng, (5, 5), np.int32) for _ in range(2))
    for first, second in [(x, y), (x, x), (x.T, y)]:
        wanted = first + second.T
        assert program(first, second)[0] is first
        np.testing.assert_array_equal(first, wanted)


@pytest.mark.parametrize("starts", [(0, 8, 16), (0, 8, 4), (16, 4, 0), (0, 12, 8)])
def test_several_replaced_inputs_may_overlap_others_anywhere(starts):
    graph = kb.Graph()
    a, b, c = (graph.input(kb.TensorSpec("int32", (8,))) for _ in range(3))
    for own in (a, b):
        graph.output(
            *graph.call("aten.add", own, *graph.call("aten.flip", c, dims=[0])), replaces=own
        )
    memory = np.arange(24, dtype=np.int32) ** 2
    x, y, z = (memory[at:][:8] for at in starts)
    wanted = y + z[::-1]
    np.testing.assert_array_equal(graph.compile("sim")(x, y, z)[1], wanted)


@pytest.mark.parametrize("replaces", [False, True])
def test_outputs_may_interleave_but_not_share_elements(replaces):
    graph = kb.Graph()
    for step in (1, 2):
        own = graph.input(kb.TensorSpec("int32", (8,)))
        graph.output(*graph.call("aten.add", own, step), replaces=own if replaces else None)
    program = graph.compile("sim")
    memory = np.zeros(16, np.int32)

    def run(*arrays):
        program(*arrays, out=None if replaces else arrays)

    unaligned = memory.view(np.uint8)[30:62].view(np.int32)
    for other in (memory[:8], memory[7:15], memory[::2], memory[14:6:-1], unaligned):
        with pytest.raises(kb.InvalidError, match="outputs 0 and 1 share memory"):
            run(memory[:8], other)
    assert not memory.any()
    run(memory[::2], memory[1::2])
    assert memory.tolist() == [1, 2] * 8
    memory[:] = 0
    run(memory[::2], memory[::-2])
    assert memory.tolist() == [1, 2] * 8


def test_constants_are_prepared_again_when_they_change(rng):
    graph = kb.Graph()
    x = graph.input(F32)
    (total,) = graph.call("aten.cumsum", graph.input(F32, constant=True), 1)
    graph.output(*graph.call("aten.mm", x, *graph.call("aten.t", total)))
    program = graph.compile("sim")
    assert len(program.launches) == 1
    data = draw(rng, (4, 6), np.float32)

    def check(weight):
        np.testing.assert_array_equal(program(data, weight)[0], data @ np.cumsum(weight, 1).T)

    # A freed array's address is soon taken again, and so is that of a copy.
    for _ in range(3):
        check(draw(rng, (4, 6), np.float32))
        check(draw(rng, (6, 4), np.float32).T)
    check(weight := draw(rng, (4, 6), np.float32))
    weight += 1
    program.constants_changed()
    check(weight)


def test_a_size_that_depends_on_data(rng):
    data, keep = draw(rng, (4, 6), np.float32), np.array([1, 0, 0, 1, 1, 0], bool)
    graph = kb.Graph()
    (kept,) = graph.call("onnx.Compress", graph.input(F32), graph.input(kb.TensorSpec.of(keep)), 1)
    assert (kept.shape, kept.dynamic_axis) == ((4, 6), 1)
    with pytest.raises(kb.UnsupportedError, match="depend on data"):
        graph.call("onnx.Relu", kept)
    graph.output(kept)
    program = graph.compile("sim")
    np.testing.assert_array_equal(program(data, keep)[0], data[:, keep])
    count, full = np.zeros((), np.int64), np.zeros_like(data)
    program.launch([array.ctypes.data for array in (data, keep, full, count)])
    assert count == 3


def test_text_and_bytes_round_trip(rng, tmp_path):
    graph = kb.Graph(tf32=True)
    table = graph.input(F32, 'the "table"', constant=True)
    rows = graph.input(kb.TensorSpec("int64", (3,)), "rows", value_range=(0, 4))
    graph.output(*graph.call("onnx.Gather", table, rows), strides=(1, 3))
    text = graph.mlir()
    assert kb.Graph.parse(text).mlir() == text
    (tmp_path / "graph.mlir").write_text(text)
    assert_all_passed(run_jsonl(tmp_path / "graph.mlir"))

    program = kb.Program.load(graph.compile("sim").serialize())
    data = draw(rng, (4, 6), np.float32)
    np.testing.assert_array_equal(program(data, np.int64([3, 0, 3]))[0], data[[3, 0, 3]])
    with pytest.raises(kb.InvalidError, match="indices"):
        program(data, np.int64([3, 4, 3]))
    assert copy.deepcopy(program) is program


def test_a_tuned_config_is_stored_and_pins_are_obeyed(rng):
    graph = single("aten.neg", kb.TensorSpec("f32", (2048,)))
    assert graph.compile("sim").launches[0].config_source == "default"
    # With all but a few configs pinned away, the search ends long before its budget.
    pins = "threads=64,items=1"
    tuned = graph.compile("sim", tune=True, budget=300, config=pins)
    assert tuned.tuning["trials"] > 0
    again = graph.compile("sim", config=pins).launches[0]
    assert (again.config_source, again.config) == ("database", tuned.launches[0].config)
    assert again.threads == 64
    assert graph.compile("sim", config=pins, db="none").launches[0].config_source == "pinned"
    data = draw(rng, (2048,), np.float32)
    np.testing.assert_array_equal(tuned(data)[0], -data)


def test_an_unusable_database_is_a_warning(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="database"):
        single("aten.relu", F32).compile("sim", db=tmp_path / "file" / "db")


def test_threads_compile_and_share_programs():
    shared = single("aten.neg", F32).compile("sim")

    def work(number):
        data = np.full((4, 6), number, np.float32)
        own = single("aten.mul", F32, other=number).compile("sim")
        return [shared(own(data)[0])[0][0, 0] for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[-n * n] * 10 for n in range(4)]


INTERRUPTED = """
import os, signal, threading, time, kb
graph = kb.Graph()
a = graph.input(kb.TensorSpec("f16", (256, 256)))
graph.output(*graph.call("aten.mm", a, a))

def has_child():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True

def interrupt_the_search():
    while not has_child():
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt_the_search, daemon=True).start()
try:
    graph.compile("sim", tune=True, budget=100000)
except KeyboardInterrupt:
    print(len(graph.compile("sim").launches), has_child())
"""


def test_ctrl_c_ends_a_search():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED],
        env={**os.environ, "PYTHONPATH": str(ROOT / "python")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        text=True,
        timeout=600,
        check=True,
    )
    assert done.stdout == "1 False\n"


def norm_of_values_in(low, high):
    graph = kb.Graph()
    x = graph.input(kb.TensorSpec("f32", (8, 64)), value_range=(low, high))
    (norm,) = graph.call("onnx.ReduceL2", *graph.call("aten.mul", x, x), axes=[1])
    graph.output(*graph.call("aten.log", norm))
    return graph


def test_tuning_checks_the_whole_program():
    options = {"tune": True, "budget": 0.2}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The norm's squares overflow in f32, and not in the reference's f64.
        with pytest.raises(kb.InternalError, match=r"fails its check .* got inf"):
            norm_of_values_in(1e12, 2e12).compile("sim", **options)
    with pytest.warns(RuntimeWarning) as caught:
        norm_of_values_in(1e-30, 2e-30).compile("sim", **options)
    assert any("the whole Program is not checked" in str(each.message) for each in caught)
