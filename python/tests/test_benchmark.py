"""`kb.Benchmark` and `kb bench` without a GPU or PyTorch."""

import csv
import json
import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import kb
from helpers import CASES, ROOT, random_layout, run_jsonl, write_cases
from kb.bench import arrays, compare, files, ptx

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.S)


def rows_of(bench, **arguments):
    return {row["implementation"]: row for row in bench.run(format=None, **arguments)}


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def relu(x):
    return np.maximum(x, 0)


def needs_nvcc():
    try:
        ptx.nvcc()
    except kb.NotInstalledError:
        pytest.skip("no nvcc")


def test_bad_implementations_are_rows_and_harm_no_other():
    given = X.copy()
    bench, calls = kb.Benchmark([given]), []
    bench.add(relu)
    bench.add(lambda x: np.maximum(x, 0, out=x), name="in place")
    bench.add(lambda x: np.maximum(x, 0, out=x), name="declared", overwrites=[0])
    bench.add(lambda x: x.__setitem__(x < 0, 0), name="returns nothing", overwrites=[0])
    bench.add(lambda x: 1 / 0, name="raises")
    bench.add(lambda x: sys.exit(3), name="exits")
    bench.add(np.abs)
    bench.add(lambda x: relu(x).astype(np.float16), name="narrow")
    bench.add(lambda x: relu(x)[:1], name="broadcastable")
    bench.add(lambda x: calls.append(1) or relu(x) * len(calls), name="right once")
    bench.add(lambda x: (x + abs(x)) / 2, name="right")
    rows = rows_of(bench)
    passed = ["relu", "declared", "returns nothing", "right"]
    assert statuses(rows) == {
        **dict.fromkeys(
            ["in place", "absolute", "narrow", "broadcastable", "right once"], "failed"
        ),
        **dict.fromkeys(["raises", "exits"], "error"),
        **dict.fromkeys(passed, "passed"),
    }
    assert "overwrites its argument 0" in rows["in place"]["message"]
    assert rows["raises"]["message"] == "ZeroDivisionError: division by zero"
    assert "6 of 12 elements differ; element 0 is 1.0, should be 0.0" in rows["absolute"]["message"]
    assert (rows["absolute"]["max_error"], rows["right"]["max_error"]) == (1, 0)
    assert [name for name, row in rows.items() if row["latency_us"]] == passed
    assert (rows["right"]["timer"], rows["right"]["bytes"]) == ("host", 96)
    np.testing.assert_array_equal(given, X)


def test_a_shared_result_buffer_does_not_hide_a_wrong_result():
    out, bench = np.empty_like(X), kb.Benchmark([X])
    bench.add(np.negative, out=out)
    bench.add(np.positive, out=out)
    assert statuses(rows_of(bench)) == {"negative": "passed", "positive": "failed"}


def test_without_the_baselines_result_nothing_counts_as_passed():
    bench = kb.Benchmark([X])
    bench.add(relu)
    bench.add(lambda x: x.missing, baseline=True)
    assert statuses(rows_of(bench)) == {"lambda": "error", "relu": "unchecked"}


def test_kb_is_checked_on_the_simulator_and_never_timed():
    bench = kb.Benchmark([X.T])
    bench.add(relu)
    bench.add("onnx.Relu")
    bench.add(kb.ops.aten.relu, options={"config": "threads=64"})
    bench.add("op mine(x: [M, N]) -> y: [M, N]\n y[i, j] = max(x[i, j], 0)", name="notation")
    bench.add(lambda x: kb.ops.relu(x).copy(), name="wrapped")
    bench.add("onnx.LeakyRelu", alpha=0.5, name="wrong")
    rows = rows_of(bench)
    assert statuses(rows) == dict.fromkeys(rows, "passed") | {"wrong": "failed"}
    assert [name for name, row in rows.items() if row["latency_us"] or row["timer"]] == ["relu"]
    assert (rows["kb"]["device"], rows["kb"]["launches"]) == ("sim", 1)
    assert "threads=64" in rows["kb-2"]["config"]


def test_two_benchmarks_share_nothing(tmp_path):
    def make(factor):
        text = f"op twin(x: [N]) -> y: [N]\n y[i] = x[i] * {factor}"
        (tmp_path / f"{factor}.kb").write_text(text)
        shapes = {"dtype": "float32", "shape": [8]}
        path = write_cases(
            tmp_path, "twin", [{"name": "a", "inputs": {"x": shapes}, "outputs": {"y": shapes}}]
        )
        bench = kb.Benchmark(kb.bench.cases(path, define=tmp_path / f"{factor}.kb"))
        bench.add(lambda x: x * factor, name=f"times {factor}", library="numpy")
        bench.add("kb")
        bench.add(text, name="notation")
        bench.metric(lambda *_: factor, f"metric {factor}")
        return bench

    for factor, bench in [(2, make(2)), (3, make(3))]:
        rows = rows_of(bench)
        assert statuses(rows) == dict.fromkeys([f"times {factor}", "kb", "notation"], "passed")
        assert rows["kb"]["metrics"] == {f"metric {factor}": factor}


def test_kinds_of_inputs_and_their_names():
    def names(inputs):
        bench = kb.Benchmark(inputs)
        bench.add(lambda *args: 1)
        first, second = ([row["input"] for row in bench.run(format=None)] for _ in range(2))
        assert first == second
        return first

    assert names(x for x in (X, X, (X[0], 2))) == ["f32[3,4]", "f32[3,4] #2", "f32[4] 2"]
    assert names(lambda: iter([kb.bench.Input((X,), "mine")])) == ["mine"]
    assert names({7: X}) == ["7"]


def test_a_file_gives_layouts_attributes_and_its_bad_cases(tmp_path):
    def entry(name, **fields):
        x = {"dtype": "float32", "shape": [2, 3], "strides": [1, 4], "offset": 1}
        outputs = {"Y": {"dtype": "float32", "shape": [2, 3]}}
        return {"name": name, "inputs": {"X": x}, "outputs": outputs, **fields}

    path = write_cases(
        tmp_path, "onnx.LeakyRelu", [entry("bad", inputs={}), entry("good", attrs={"alpha": 0.25})]
    )
    bench, seen = kb.Benchmark(path), []

    @bench.add(per_input=True, library="numpy")
    def leaky(input):
        seen.append(kb.TensorSpec.of(input.args[0]))
        return lambda x: np.where(x < 0, x * input.attrs["alpha"], x)

    bench.add("kb")
    rows = bench.run(format=None)
    assert [row["status"] for row in rows] == ["error", "error", "passed", "passed"]
    assert "case 'bad'" in rows[0]["message"]
    assert seen == [kb.TensorSpec("float32", (2, 3), (1, 4), 1)]


def test_a_result_whose_size_depends_on_data():
    bench = kb.Benchmark(kb.bench.cases(CASES / "demo/compress.json", shrink=2000))
    axis_of = lambda input: input.attrs.get("axis")  # noqa: E731
    bench.add(
        lambda i: lambda x, keep: np.compress(keep, x, axis_of(i)), per_input=True, library="numpy"
    )
    bench.add("kb")
    assert {row["status"] for row in bench.run(format=None)} == {"passed"}


@pytest.mark.parametrize(
    ("dtype", "fill", "want"),
    [
        ("int64", {"kind": "values", "values": [2**62 + 1, -1]}, [2**62 + 1, -1, 2**62 + 1]),
        ("uint64", {"kind": "values", "values": [2**64 - 1]}, [2**64 - 1] * 3),
        ("bfloat16", {"kind": "values", "values": ["-Infinity", 1]}, [-np.inf, 1, -np.inf]),
        ("float32", {"kind": "linspace", "start": 1, "end": 2}, [1, 1.5, 2]),
        (
            "bool",
            {"kind": "linear_mod", "modulus": 2, "step": 1, "phase": 1, "offset": 0, "scale": 1},
            [1, 0, 1],
        ),
        ("int8", {"kind": "integer", "min": -4, "range": 1}, [-4] * 3),
    ],
)
def test_fills(dtype, fill, want):
    entry = {"dtype": dtype, "shape": [3], "strides": [2], "offset": 1, "fill": fill}
    assert files.make_arrays([entry], None)[0].tolist() == want


def test_a_case_has_the_values_that_kb_run_gives_it(tmp_path):
    y = {"dtype": "float16", "shape": [5, 7]}
    inputs = {"A": y | {"strides": [1, 6], "dist": "normal"}, "B": y | {"offset": 3}}
    path = write_cases(tmp_path, "onnx.Add", [{"name": "x", "inputs": inputs, "outputs": {"C": y}}])
    run_jsonl(path, "--check-only", "--dump", tmp_path)
    (case,) = kb.bench.cases(path)
    for name, array in zip(inputs, case.args, strict=True):
        want = np.load(tmp_path / "x" / f"input.{name}.npy")
        assert len(np.unique(want)) > 30
        np.testing.assert_array_equal(arrays.to_numpy(array), want)


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        ({"kind": "weights"}, "fill.kind"),
        ({"kind": "values", "values": []}, "has 0 values"),
        ({"kind": "linspace", "start": 0}, "'fill.end' must be a number"),
        (
            {"kind": "linear_mod", "modulus": 0, "step": 1, "phase": 1, "offset": 0, "scale": 1},
            "must be positive",
        ),
    ],
)
def test_a_damaged_fill_is_refused(fill, words):
    entry = {"dtype": "int8", "shape": [3], "strides": [1], "offset": 0, "fill": fill}
    with pytest.raises(kb.Error, match=words):
        files.make_arrays([entry], None)


@pytest.mark.parametrize("seed", range(20))
def test_a_clone_has_the_layout_and_none_of_the_memory(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, rng.integers(4)).tolist()
    layout = random_layout(rng, shape)
    steps = [2 * step * int(rng.choice([1, 1, 0])) for step in layout["strides"]]
    x = np.ndarray(shape, np.float16, rng.random(9999).astype("f2"), 2 * layout["offset"], steps)
    x = x[::-1] if seed % 3 == 0 and shape else x
    clone = arrays.clone(x)
    np.testing.assert_array_equal(clone, x)
    assert (clone.strides, clone.ctypes.data % 16) == (x.strides, x.ctypes.data % 16)
    assert not np.shares_memory(clone, x)


@pytest.mark.parametrize(
    ("got", "want", "is_same"),
    [
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1.00001]), True),
        (np.float32([0, 1]), np.float32([np.nan, 1]), False),
        (np.float32([0, 0]), np.float32([1e30, 1e30]), False),
        (np.float32([0, 0]), np.float32([1e-30, 1e-30]), False),
        (np.int64([2**62]), np.int64([2**62 + 1]), False),
        (np.array([1.01], ml_dtypes.bfloat16), np.array([1], ml_dtypes.bfloat16), True),
        (0.1, np.float32(0.1), True),
        (1, np.float32(1.5), False),
        (np.zeros((0, 2)), np.zeros((2, 0)), False),
        ("text", "text", True),
    ],
)
def test_comparison(got, want, is_same):
    assert (compare.difference(got, want) == "") == is_same


def test_metrics_and_own_checks():
    bench = kb.Benchmark(
        [X],
        bytes=4000,
        flops=lambda x: x.size * 1e6,
        check=lambda _, got, want: None if got[0].sum() >= want[0].sum() else "too small",
    )
    for function in (relu, np.abs, np.negative):
        bench.add(function)
    bench.metric(lambda row, input, results: (results[0] - input.args[0]).max(), "gap")
    bench.metric(lambda *_: {}["key"], "broken")
    rows = rows_of(bench)
    row, time_us = rows["absolute"], rows["absolute"]["latency_us"]
    assert (row["status"], rows["negative"]["message"]) == ("passed", "too small")
    assert row["metrics"] == {"gap": 2, "broken": None}
    assert "the metric 'broken' raised KeyError" in row["message"]
    wanted = [4 / time_us, 12 / time_us, rows["relu"]["latency_us"] / time_us]
    assert [row["gb_per_s"], row["tflop_per_s"], row["speedup"]] == pytest.approx(wanted)
    assert rows_of(bench, metrics="accuracy", only="absolute")["relu"]["latency_us"] is None


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: kb.Benchmark(X), "must be a list of inputs"),
        (lambda b: kb.Benchmark("missing.json"), "missing.json: cannot be read"),
        (lambda b: kb.Benchmark([X]).run(), "has no implementation"),
        (lambda b: b.run(only="rel"), "no implementation 'rel'; choose from relu"),
        (lambda b: b.run(metrics=["speed"]), "no metric 'speed'"),
        (lambda b: b.run(format="xml"), "no format 'xml'"),
        (lambda b: b.add(abs, name="relu"), "already has an implementation 'relu'"),
        (lambda b: b.add(3), "must be a callable"),
        (lambda b: b.add("onnx.Nothing"), "unknown operator"),
        (lambda b: b.add("k.cu"), "needs a launch shape"),
        (lambda b: b.add(abs, library="jax"), "library is 'jax'"),
        (lambda b: b.add("kb", dim=1), "does not take 'dim'"),
        (lambda b: b.metric(abs, "status"), "already a metric or a field"),
        (lambda b: kb.bench.Kernel("missing.ptx", 1, 1), "missing.ptx: must be"),
    ],
)
def test_misuse(misuse, message):
    bench = kb.Benchmark([X])
    bench.add(relu)
    with pytest.raises(kb.Error, match=message):
        misuse(bench)


def test_kernel_files_are_compiled_without_a_gpu(tmp_path):
    needs_nvcc()
    (tmp_path / "bad.cu").write_text("__global__ void k() { oops; }")
    (tmp_path / "two.cu").write_text("""
        struct Pair { short a, b, c; };
        __global__ void first(float *) {}
        __global__ void second(Pair, double, char, long) {}""")
    bench = kb.Benchmark([X])
    bench.add(relu)
    bench.add(kb.bench.Kernel(tmp_path / "bad.cu", 1, 1))
    bench.add(second := kb.bench.Kernel(tmp_path / "two.cu", 1, 1, name="second"))
    rows = rows_of(bench)
    assert statuses(rows) == {"relu": "passed", "bad.cu": "error", "second": "skipped"}
    assert '"oops" is undefined' in rows["bad.cu"]["message"]
    entry = ptx.find_entry(second._ptx, "second")
    packed = [b"abcdef", np.float64(2).tobytes(), b"\xff", np.int64(2**40).tobytes()]
    assert entry.pack([b"abcdef", 2, -1, 2**40]) == packed
    with pytest.raises(kb.InvalidError, match=r"argument 2 of .* is no [us]8"):
        entry.pack([b"abcdef", 2, 300, 0])
    with pytest.raises(kb.InvalidError, match="must be one of the kernels"):
        ptx.find_entry(second._ptx, None)


def kb_command(folder, *words):
    env = os.environ | {"PYTHONPATH": str(ROOT / "python"), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "kb", *words]
    return subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=600, check=False
    )


SCRIPT = """
import sys, kb, numpy as np
print("noise")
first = kb.Benchmark({"=1+1\\x1b[2J": np.float32([-1, 2])}, "first")
for function in np.abs, np.fabs, np.negative:
    first.add(function)
first.metric(lambda *_: " ".join(sys.argv[1:]), "words")
first.run(format="jsonl")
second = kb.Benchmark([np.float32([3])], "second")
second.add(np.positive)
second.add(np.fabs)
"""


def test_the_command_selects_and_keeps_names_as_text(tmp_path):
    (tmp_path / "s.py").write_text(SCRIPT)
    flags = ["--only=absolute,positive", "--baseline=fabs", "--metrics=words,accuracy"]
    done = kb_command(tmp_path, "bench", *flags, "--format=csv", "--out=o", "--", "s.py", "--x")
    assert (done.returncode, done.stderr) == (0, "noise\n")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    names = [(row["benchmark"], row["implementation"]) for row in rows]
    assert names == [
        ("first", "fabs"),
        ("first", "absolute"),
        ("second", "fabs"),
        ("second", "positive"),
    ]
    assert (rows[0]["input"][:5], rows[0]["words"]) == ("'=1+1", "'--x")
    assert "latency_us" not in rows[0]

    done = kb_command(tmp_path, "bench", "s.py", "--out=o")
    assert done.returncode == 1
    assert re.search(r"=1\+1\\x1b\[2J +negative +failed", done.stdout)
    assert len(list(tmp_path.glob("o/*.jsonl"))) == 2
    assert kb_command(tmp_path, "report", "o").returncode == 0
    assert "negative" in next(tmp_path.rglob("*.html")).read_text()


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        (SCRIPT, ["--only=fab"], "no implementation 'fab'; choose from absolute, fabs"),
        (SCRIPT + "1 / 0", [], "ZeroDivisionError"),
        ("pass", [], "s.py builds no kb.Benchmark"),
    ],
)
def test_an_unusable_script(tmp_path, script, flags, message):
    (tmp_path / "s.py").write_text(script)
    done = kb_command(tmp_path, "bench", "s.py", *flags)
    assert done.returncode == 2
    assert message in done.stderr
    assert ("negative" in done.stdout) == ("Zero" in message)


FAULTY = """
import kb, numpy as np
faults = []
kb.bench.gpu.has_faulted = lambda: bool(faults)
def sound(x):
    assert not faults
    return x
def stray(x):
    if len(x) == 2:
        faults.append(1)
        raise RuntimeError("an illegal memory access")
    return x
bench = kb.Benchmark(np.ones(n) for n in (1, 2, 3))
for function in sound, stray, sound:
    bench.add(function)
rows = bench.run()
"""


def test_the_command_goes_on_after_a_gpu_fault(tmp_path):
    (tmp_path / "s.py").write_text(FAULTY)
    done = kb_command(tmp_path, "bench", "s.py", "--format=jsonl")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["status"] for row in rows] == ["passed"] * 4 + ["error"] + ["passed"] * 4
    assert "the GPU faulted: RuntimeError: an illegal" in rows[4]["message"]


def test_a_plain_run_stops_at_a_gpu_fault(monkeypatch):
    monkeypatch.setattr(kb.bench.gpu, "has_faulted", None)
    exec(FAULTY, names := {})
    assert [row["status"] for row in names["rows"][3:]] == ["skipped", "error", "skipped"]


@pytest.mark.parametrize("place", [1, 2])
def test_the_manuals_examples(tmp_path, monkeypatch, capsys, place):
    if ".cu" in EXAMPLES[place]:
        needs_nvcc()
    (tmp_path / "cases").symlink_to(CASES)
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[place], {})
    found = re.findall(r"  (passed|failed|error|skipped|unchecked)\b", capsys.readouterr().out)
    assert found == [
        "passed",
        *(["passed", "skipped", "unchecked"], ["skipped", "passed", "skipped"])[place - 1],
    ]
