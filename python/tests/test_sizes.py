"""Programs whose sizes vary, against NumPy and against Programs of fixed sizes."""

import os
import re
import subprocess

import numpy as np
import pytest

import kb
from helpers import CASES, DEVICE, KB_OPT, assert_all_passed, case, kb_run, run_jsonl, write_cases

SEED = int(os.environ.get("KB_TEST_SEED", "0"))


class Ops:
    """`ops.mm(a, b)` adds aten.mm to a graph."""

    def __init__(self, graph):
        self.graph = graph

    def __getattr__(self, name):
        return lambda *args, **params: self.graph.call(f"aten.{name}", *args, **params)[0]


def build(function, shapes, dtype, **sizes):
    """A size is an integer, or the arguments of `Graph.size`."""
    graph = kb.Graph()
    dims = {k: graph.size(k, *v) if isinstance(v, tuple) else v for k, v in sizes.items()}
    inputs = [graph.input(kb.TensorSpec(dtype, shape)) for shape in shapes(**dims)]
    results = function(Ops(graph), *inputs)
    for result in results if isinstance(results, tuple) else [results]:
        graph.output(result)
    return graph


def run_after_poison(program, arrays):
    """A run on NaN at the upper bounds leaves that past the extent of every temporary."""
    program(*(np.full(x.spec.at().shape, np.nan, x.spec.dtype) for x in program.inputs))
    return program(*arrays)


def check(function, expected, shapes, points, dtype="float32", config="", **ranges):
    program = build(function, shapes, dtype, **ranges).compile(DEVICE, config=config)
    rng = np.random.default_rng(SEED)
    tolerance = 1e-5 if dtype == "float32" else 4e-3
    for point in points:
        sizes = dict(zip(ranges, np.atleast_1d(point).tolist(), strict=True))
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes(**sizes)]
        wanted = expected(*(x.astype(np.float64) for x in arrays))
        got = run_after_poison(program, arrays)
        for one, want in zip(got, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
            assert one.shape == want.shape
            scale = np.abs(want).max(initial=0)
            np.testing.assert_allclose(one, want, 0, tolerance * scale, err_msg=str(sizes))
    return program


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


ONE_TENSOR = {
    "map": (lambda o, x: o.tanh(x), np.tanh),
    "transpose": (lambda o, x: o.permute(x, [2, 0, 1]), lambda x: x.transpose(2, 0, 1)),
    "flatten": (lambda o, x: o.view(x, [-1]), np.ravel),
    "flip": (lambda o, x: o.flip(x, [0, 1, 2]), np.flip),
    "last": (lambda o, x: o.select(x, 1, -1), lambda x: x[:, -1]),
    "concatenation": (lambda o, x: o.cat([x, o.neg(x)], 1), lambda x: np.concatenate([x, -x], 1)),
    "mean": (lambda o, x: o.mean(x, [1]), lambda x: x.mean(1)),
    "variance": (
        lambda o, x: o.graph.call("aten.var.correction", x, [1])[0],
        lambda x: x.var(1, ddof=1),
    ),
    "total": (lambda o, x: o.sum(o.abs(x)), lambda x: np.abs(x).sum()),
    "maximum": (lambda o, x: o.amax(x, [0, 2]), lambda x: x.max((0, 2))),
    "argmax": (lambda o, x: o.argmax(x, 2), lambda x: x.argmax(2)),
    "softmax": (lambda o, x: o._softmax(x, -1, False), softmax),
    "norm": (lambda o, x: o.native_layer_norm(x, x.shape[-1:], None, None, 1e-5), norm),
    "scan": (lambda o, x: o.cumsum(x, 1), lambda x: x.cumsum(1)),
    "sort": (lambda o, x: o.topk(x, x.shape[2], 2, False), np.sort),
    "triangle": (lambda o, x: o.tril(x), np.tril),
}


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("name", ONE_TENSOR)
def test_any_axis_may_vary(name, axis):
    def shapes(n):
        return [tuple(n if at == axis else size for at, size in enumerate((3, 5, 8)))]

    check(*ONE_TENSOR[name], shapes, [2, 17, 39, 40], n=(2, 40))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("axis", ["batch", "m", "n", "k"])
def test_every_axis_of_a_product_may_vary(axis, dtype):
    def shapes(s):
        b, m, n, k = ({"batch": 2, "m": 72, "n": 64, "k": 80} | {axis: s}).values()
        return [(b, m, k), (b, k, n)]

    high = 5 if axis == "batch" else 200
    check(lambda o, a, b: o.bmm(a, b), np.matmul, shapes, [1, high - 3, high], dtype, s=(1, high))


WGMMA = "copy_a=tensor,copy_b=tensor,tile_m=64,tile_n=64"


@pytest.mark.parametrize(
    "config",
    [WGMMA, f"{WGMMA},split_k=2", f"{WGMMA},loader=warp", "tile_m=32,tile_n=32,split_k=3"],
)
@pytest.mark.parametrize("axis", ["m", "k"])
def test_products_leave_out_what_is_past_the_extent(axis, config):
    def shapes(s):
        return [(s, 512), (512, 128)] if axis == "m" else [(s, 128), (s, 64)]

    def function(o, a, b):
        return o.mm(a if axis == "m" else o.t(a), b)

    def expected(a, b):
        return (a if axis == "m" else a.T) @ b

    check(function, expected, shapes, [1, 65, 511], "float16", config, s=(1, 512))


def test_a_wide_split_leaves_out_what_is_past_the_extent():
    def shapes(s):
        return [(s, 64), (s, 64)]

    config = f"{WGMMA},split_k=16"
    function, expected = (lambda o, a, b: o.mm(o.t(a), b)), (lambda a, b: a.T @ b)
    check(function, expected, shapes, [1, 700, 2047], "float16", config, s=(1, 2048))


@pytest.mark.parametrize(
    ("batch", "config"),
    [(2, ""), *((batch, "tile_m=64,tile_n=128,loader=multicast") for batch in (2, 3))],
)
def test_a_batch_of_sequences_and_its_weights_gradient(batch, config):
    def function(o, x, w):
        rows = o.view(x, [-1, 128])
        y = o.mm(rows, w)
        return y, o.mm(o.t(rows), y)

    def expected(x, w):
        rows = x.reshape(-1, 128)
        return rows @ w, rows.T @ (rows @ w)

    def shapes(n):
        return [(batch, n, 128), (128, 128)]

    check(function, expected, shapes, [1, 130], "float16", config, n=(1, 256))


@pytest.mark.parametrize("loader", ["all", "warp", "pingpong"])
def test_blocks_that_loop_over_tiles_take_only_live_steps(loader):
    def function(o, x):
        return o.mm(o.t(x), x)

    config = f"{WGMMA},resident=1,loader={loader}"
    check(function, lambda x: x.T @ x, lambda n: [(n, 768)], [70], "float16", config, n=(1, 192))


def test_pieces_of_f32_are_cut_only_from_live_rows():
    def function(o, x, w):
        return o.mm(o.view(x, [-1, 127]), w)

    text = build(function, lambda n: [(8, n, 127), (127, 64)], "float32", n=(1, 64)).mlir()
    # With one multiprocessor, a small product is worth cutting.
    text = text.replace("attributes {", "attributes {kb.sms = 1, ", 1)
    command = [KB_OPT, "--kb-pipeline=last=kernel"]
    text = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    assert re.search(r'xbf16, #kb.layout<.*live "8, n', text)
    program = kb.Graph.parse(text).compile(DEVICE)
    rng = np.random.default_rng(SEED)
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(8, 21, 127), (127, 64)])
    want = x.reshape(-1, 127).astype(np.float64) @ w
    np.testing.assert_allclose(run_after_poison(program, [x, w])[0], want, 0, 1e-4)


def attention(q, k, v, causal):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    hidden = np.triu(np.ones(scores.shape[-2:], bool), 1) & causal
    return softmax(np.where(hidden, -np.inf, scores)) @ v


@pytest.mark.parametrize(
    ("batch", "queries", "causal"), [(1, None, True), (2, None, False), (1, 1, False)]
)
def test_a_layer_with_attention_stays_fused(batch, queries, causal):
    def shapes(n):
        return [(batch, queries or n, 64), (batch, n, 64), *[(64, 128)] * 3]

    def function(o, x, memory, *weights):
        def heads(tokens, weight):
            rows = o.mul(o.mm(o.view(tokens, [-1, 64]), weight), 0.125)
            return o.permute(o.view(rows, [batch, -1, 2, 64]), [0, 2, 1, 3])

        q, k, v = map(heads, (x, memory, memory), weights)
        return o._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, causal, results=1)

    def expected(x, memory, *weights):
        pairs = zip((x, memory, memory), weights, strict=True)
        heads = ((t @ w / 8).reshape(batch, -1, 2, 64).swapaxes(1, 2) for t, w in pairs)
        return attention(*heads, causal)

    program = check(function, expected, shapes, [2, 70, 191], "float16", n=(2, 192))
    assert [x.schedule for x in program.launches].count("chain") == 1


def test_a_definition_may_reshape_its_result():
    def function(o, x):
        return o.native_group_norm(x, None, None, x.shape[0], 6, x.shape[2], 2, 1e-5)

    def expected(x):
        return norm(x.reshape(len(x), 2, -1)).reshape(x.shape)

    check(function, expected, lambda b, n: [(b, 6, n)], [(1, 2), (3, 17)], b=(1, 4), n=(2, 20))


@pytest.mark.parametrize("shapes", [lambda n: [(n, 3, 64, 32)], lambda n: [(3, n, 64, 32)]])
def test_rows_are_skipped_in_the_order_that_threads_take_them(shapes):
    def function(o, x):
        return o.sum(o.permute(x, [0, 3, 1, 2]), [3])

    check(function, lambda x: x.sum(2).swapaxes(1, 2), shapes, [2, 5], n=(2, 8))


def test_two_sizes_vary_apart_and_may_be_0():
    def function(o, x, w):
        rows = o.mm(o.view(x, [x.shape[0] * x.shape[1], 16]), w)
        return o.relu(rows), o.sum(rows, [0])

    def expected(x, w):
        rows = x.reshape(-1, 16) @ w
        return np.maximum(rows, 0), rows.sum(0)

    points = [(0, 3), (2, 0), (1, 1), (3, 19), (4, 24)]
    check(function, expected, lambda b, n: [(b, n, 16), (16, 8)], points, b=(0, 4), n=(0, 24))


def test_a_convolution_takes_any_batch_and_height():
    def function(o, x, w):
        return o.convolution(x, w, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)

    def expected(x, w):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, w)

    def shapes(b, h):
        return [(b, 8, h, 6), (16, 8, 3, 3)]

    check(function, expected, shapes, [(1, 4), (3, 9), (4, 12)], "float16", b=(1, 4), h=(4, 12))


def random_graph(rng, o, *inputs):
    """Each step keeps the rank at 3, and takes no decision from a size that varies."""
    values = list(inputs)
    for _ in range(6):
        x, axis = values[rng.integers(len(values))], int(rng.integers(3))
        steps = [
            lambda x=x: o.sin(x),
            lambda x=x, a=axis: o.sub(x, o.mean(x, [a], True)),
            lambda x=x, a=axis: o._softmax(x, a, False),
            lambda x=x, a=axis: o.cumsum(x, a),
            lambda x=x, a=axis: o.flip(x, [a]),
            lambda x=x, a=axis: o.cat([x, o.cos(x)], a),
            lambda x=x, a=axis: o.transpose(x, a, (a + 1) % 3),
            lambda x=x, a=axis: o.topk(x, x.shape[a], a),
            lambda x=x, a=axis: o.constant_pad_nd(x, [0, 0] * a + [1, 2], 0.5),
            lambda x=x: o.view(x, [1, -1, x.shape[2]]),
            lambda x=x: o.tanh(o.bmm(o.transpose(x, 1, 2), x)),
        ]
        values.append(steps[rng.integers(len(steps))]())
    return tuple(values[-2:])


@pytest.mark.parametrize("seed", range(8))
def test_seeded_graphs_equal_those_of_fixed_sizes(seed):
    rng = np.random.default_rng([SEED, seed])
    order = rng.permutation(3)

    def shapes(b, n):
        return [tuple((b, n, 6)[axis] for axis in order)]

    def graph(**sizes):
        def function(o, x):
            return random_graph(np.random.default_rng([SEED, seed]), o, x)

        return build(function, shapes, "float32", **sizes).compile(DEVICE)

    ranged = graph(b=(1, 5), n=(2, 20))
    sizes = {"b": int(rng.integers(1, 6)), "n": int(rng.integers(2, 20))}
    x = rng.standard_normal(shapes(**sizes)[0], np.float32)
    for got, want in zip(run_after_poison(ranged, [x]), graph(**sizes)(x), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4)


def sum_of_two():
    return build(lambda o, a, b: o.add(a, b), lambda n: [(n, 2), (n, 2)], "float32", n=(4, 16, 2))


def test_bad_sizes_are_named():
    program = sum_of_two().compile(DEVICE)
    four, five, six, many = (np.ones((n, 2), np.float32) for n in (4, 5, 6, 18))
    with pytest.raises(kb.InvalidError, match=r"input1.* is 6.* is 4 by .*input0"):
        program(four, six)
    for wrong in (five, many):
        with pytest.raises(kb.InvalidError, match="from 4 to 16, a multiple of 2"):
            program(wrong, wrong)
    with pytest.raises(kb.InvalidError, match="the size 'n' is 18, must be from 4 to 16"):
        program.launch([many.ctypes.data] * 2 + [many.copy().ctypes.data, 18])


def test_an_index_is_checked_against_the_live_size():
    graph = kb.Graph()
    x = graph.input(kb.TensorSpec("float32", (graph.size("n", 2, 9),)))
    graph.output(Ops(graph).index_select(x, 0, graph.input(kb.TensorSpec("int64", (1,)))))
    program, values = graph.compile(DEVICE), np.float32([5, 6, 7])
    assert program(values, np.int64([2]))[0] == 7
    with pytest.raises(kb.InvalidError):
        program(values, np.int64([3]))


def test_a_size_that_is_needed_as_a_number_is_refused():
    with pytest.raises(kb.UnsupportedError, match="needs the size 'n' as a number"):
        build(lambda o, x: o.slice(x, 0, 0, 10), lambda n: [(n,)], "float32", n=(2, 40)).compile()


def test_a_parameter_that_means_something_else_at_0_is_needed_as_a_number():
    graph = kb.Graph()
    x, power = graph.input(kb.TensorSpec("float32", (4,))), graph.size("p", 0, 9)
    with pytest.raises(kb.UnsupportedError, match="needs the size 'p' as a number"):
        Ops(graph).topk(x, 2, 0, power)


def test_formulas_must_give_the_type():
    text = build(lambda o, x: o.neg(x), lambda n: [(n, 2)], "float32", n=(4, 16)).mlir()
    text = text.replace('kb.shape = "n, 2"', 'kb.shape = "32"')
    with pytest.raises(kb.InvalidError, match=r"must be \[16, 2\] at the upper bounds"):
        kb.Graph.parse(text).compile()


def test_sizes_survive_text_and_saving():
    text = sum_of_two().mlir()
    assert kb.Graph.parse(text).mlir() == text
    program = kb.Program.load(kb.Graph.parse(text).compile(DEVICE).serialize(), DEVICE)
    x = np.arange(12, dtype=np.float32).reshape(6, 2)
    np.testing.assert_array_equal(program(x, x)[0], 2 * x)


def product_file(folder):
    a, b = ({"dtype": "float16", "shape": shape} for shape in ([8, 64], [64, 64]))
    return write_cases(folder, "onnx.MatMul", [case("rows", {"A": a, "B": b}, {"Y": a})])


@pytest.mark.parametrize("axes", ["A.0=1:150", "A.1,1.0=8:200:8"])
def test_kb_run_checks_both_ends_and_sizes_between(tmp_path, axes):
    rows = run_jsonl(product_file(tmp_path), "--range", axes, "--tune", "--budget", "0.3")
    assert_all_passed(rows)
    low, high = map(int, axes.split("=")[1].split(":")[:2])
    first, *between, last = (item["at"]["n"] for item in rows[0]["sizes"] if item["confirmed"])
    assert (first, last) == (low, high)
    assert between


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("A=1:9", "must be INPUT.AXIS"),
        ("A.0=9:1", "low <= high"),
        ("C.0=1:9", "the input 'C' must be one of A, B"),
        ("A.2=1:9", "must be below 2"),
        ("A.1=1:64", "needs the size 'n' as a number"),
    ],
)
def test_kb_run_refuses_a_bad_range(tmp_path, axes, message):
    done = kb_run(product_file(tmp_path), "--range", axes)
    assert message in done.stdout + done.stderr


def varied(row, rng):
    """The text of a call in which every number that equals one of its sizes varies with it."""
    sizes = sorted({size for x in row["inputs"] for size in x["shape"] if size > 2})
    if not sizes:
        return None
    high = sizes[rng.integers(len(sizes))]
    graph = kb.Graph()
    n = graph.size("n", int(rng.choice([1, high // 2 + 1])), high)
    text = row["emitted"]
    for x in row["inputs"]:
        shape = [n if size == high else size for size in x["shape"]]
        strides, step = list(x["strides"]), 1
        for axis in sorted(range(len(shape)), key=lambda a: (strides[a], x["shape"][a])):
            if strides[axis] == kb.sizes.bound(step):
                strides[axis], step = step, step * shape[axis]
        formulas = f'kb.shape = "{str(shape)[1:-1]}", kb.live_strides = "{str(strides)[1:-1]}", '
        name = f'kb.name = "{x["name"]}"'
        text = text.replace(name, formulas * (high in x["shape"]) + name, 1)
    lists = {k: v for k, v in row["attrs"].items() if isinstance(v, list) and high in v}
    formulas = ", ".join(
        f'{k} = "{str([n if x == high else x for x in v])[1:-1]}"' for k, v in lists.items()
    )
    if lists:
        text = text.replace(
            "} : (tensor", f"}} attributes {{kb.formulas = {{{formulas}}}}} : (tensor"
        )
    declared = f'kb.sizes = [{{name = "n", low = {n.ranges[0].low}, high = {high}}}], '
    return text.replace("module attributes {", "module attributes {" + declared)


def test_operators_are_right_at_every_size_or_need_it_as_a_number(tmp_path):
    rng = np.random.default_rng(SEED)
    rows = run_jsonl(CASES / "aten.txt", "--shrink", "--max-work=3e4", "--emit=op")
    texts = [text for row in rng.permutation(rows)[:40] if (text := varied(row, rng))]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.mlir").write_text(text)
    results = run_jsonl(*tmp_path.glob("*.mlir"))
    served = [row for row in results if "needs the size 'n' as a number" not in row["message"]]
    assert_all_passed(served)
    assert len(served) > len(texts) / 2
