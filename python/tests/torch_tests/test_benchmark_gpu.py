"""The benchmark with PyTorch: on the CPU, and its GPU branches against stand-ins."""

import ctypes
import os
import re
import struct
import sys

import numpy as np
import pytest
import torch
from backend_helpers import tf32_flags  # noqa: F401
from fake_gpu import PEAK_FLOPS_PER_US, CupyArray, FakeGpu

import kb
from helpers import CASES, ROOT, kb_run
from kb.bench import arrays, files, ptx, timing
from kb_bench import aten, cub, precompile, report, tables
from kb_bench.__main__ import main

X = torch.linspace(-1, 1, 12).reshape(3, 4)


@pytest.fixture
def fake(monkeypatch):
    return FakeGpu(monkeypatch)


def rows_of(bench):
    return {row["implementation"]: row for row in bench.run(format=None)}


def outcomes(rows):
    return {name: (row["status"], row["timer"], row["latency_us"]) for name, row in rows.items()}


def test_the_manuals_first_example(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.S)[1], {})
    assert re.findall(r"(\w+) +passed", capsys.readouterr().out) == ["softmax", "kb"] * 2


def test_libraries_mix_and_layouts_stay():
    x = torch.arange(40.0).bfloat16()[1:].as_strided((3, 2, 4), (1, 0, 5))
    bench, seen = kb.Benchmark([x]), []
    bench.add(lambda x: seen.append(kb.TensorSpec.of(x)) or -x, name="torch")
    bench.add(lambda x: seen.append(kb.TensorSpec.of(x)) or -x, name="numpy", library="numpy")
    bench.add("onnx.Neg")
    assert [row["status"] for row in bench.run(format=None)] == ["passed"] * 3
    assert set(seen) == {kb.TensorSpec("bfloat16", (3, 2, 4), (1, 0, 5), 1)}


def test_patterns_are_the_same_in_both_libraries():
    wave = {"kind": "wave", "sin_step": 0.3, "cos_step": 2, "offset": 1, "scale": 2}
    entry = {"dtype": "float64", "shape": [2, 3], "strides": [1, 4], "offset": 3, "fill": wave}
    at = np.arange(6).reshape(2, 3)
    for device in ("cpu", None):
        (got,) = files.make_arrays([entry], device)
        np.testing.assert_allclose(arrays.to_numpy(got), 1 + np.sin(at * 0.3) + np.cos(at * 2))


def test_timers_and_the_floor(fake):
    def relu(time_us, then=lambda: None):
        return lambda x: then() or fake.spend(time_us) or x.relu()

    def on_another_stream(x):
        fake.spend(-1 if fake.graph else 9)
        return x.relu()

    bench = kb.Benchmark([X], flops=5 * PEAK_FLOPS_PER_US)
    bench.add(relu(20), name="plain")
    bench.add(relu(30, fake.waits_for_host), name="waits")
    bench.add(relu(40, fake.cannot_be_captured), name="uncapturable")
    bench.add(on_another_stream)
    bench.add(lambda x: fake.spend(7) or x.relu() * (not fake.graph), name="half captured")
    bench.add(lambda x: fake.spend(10) or x.relu_(), name="in place", overwrites=[0])
    bench.add("aten.relu")
    rows = rows_of(bench)
    assert outcomes(rows) == {
        "plain": ("passed", "graph", 20),
        "waits": ("passed", "events", 30),
        "uncapturable": ("passed", "events", 40),
        "on_another_stream": ("passed", "events", 9),
        "half captured": ("passed", "events", 7),
        "in place": ("passed", "graph", 10),
        "kb": ("passed", "graph", 2),
    }
    assert "not permitted when stream is capturing" in rows["uncapturable"]["message"]
    figures = ("speedup", "stream_us", "floor_us", "floor_share", "gpu", "copies")
    assert [rows["in place"][key] for key in figures] == [2, 2, 5, 0.5, "Fake", 3]


@pytest.mark.parametrize("from_call", [2, 4, 12])
def test_one_that_turns_bad_while_it_is_timed_harms_no_other(fake, from_call):
    def after_a_while(misdeed):
        calls = []

        def run(x):
            calls.append(1)
            if from_call > 4:
                fake.waits_for_host()
            result = x.relu()
            if len(calls) >= from_call:
                misdeed(x)
            return result

        return run

    bench = kb.Benchmark([X])
    bench.add(torch.relu)
    bench.add("aten.relu")
    bench.add(after_a_while(torch.Tensor.zero_), name="overwrites")
    bench.add(after_a_while(lambda x: x.zero_().missing), name="raises")
    bench.add(lambda x: fake.waits_for_host() or x.relu(), name="last")
    rows = rows_of(bench)
    assert [name for name in rows if rows[name]["status"] == "passed"] == ["relu", "kb", "last"]
    assert "when called again, overwrites its argument 0" in rows["overwrites"]["message"]


def test_a_size_that_depends_on_data_is_captured(fake):
    bench = kb.Benchmark([(X.reshape(-1).numpy(), X.reshape(-1).numpy() > 0.5)])
    bench.add(lambda x, keep: x[keep])
    bench.add("onnx.Compress")
    rows = rows_of(bench)
    assert (rows["lambda"]["timer"], outcomes(rows)["kb"]) == ("host", ("passed", "graph", 2))


def test_cupy_works_on_the_capturing_stream_and_in_its_memory(fake):
    def negate(x):
        state = sys.modules["cupy"].state
        assert state["stream"] == fake.stream
        result = state["allocator"](x.nbytes).view(torch.float32).view(x.shape)
        fake.spend(4)
        return CupyArray(torch.neg(x.tensor, out=result))

    for given, library in ((X, "cupy"), (CupyArray(X), None)):
        bench = kb.Benchmark([given])
        bench.add(torch.neg, library="torch")
        bench.add(negate, library=library)
        assert outcomes(rows_of(bench))["negate"] == ("passed", "graph", 4)


def test_a_ptx_kernel(fake, tmp_path):
    def scale(argument):
        count = argument(3, ctypes.c_int)
        x, y = ((ctypes.c_float * count).from_address(argument(i, ctypes.c_uint64)) for i in (0, 1))
        y[:] = [value * argument(2, ctypes.c_float) for value in x]
        fake.spend(3)

    fake.kernel, path = scale, tmp_path / "k.ptx"
    path.write_text("""// .entry commented_out()
        .visible .entry scale(.param .u64 .ptr .align 4 x, .param .u64 y,
                              .param .f32 by, .param .u32 n) { ret; }""")
    bench = kb.Benchmark([(X, 3)])
    bench.add(torch.mul)

    def add(name, arguments, grid=lambda x, _: (len(x), 2), **settings):
        kernel = kb.bench.Kernel(path, grid, 32, arguments=arguments, shared_bytes=64)
        bench.add(kernel, name=name, **settings)

    add("right", lambda x, by, y: (x, y, by, 12))
    add("in place", lambda x, by: (x, x, by, 12), overwrites=[0])
    add("short", lambda x, by, y: (x, y, by, 11))
    add("too few", None)
    add("no pointer", lambda x, by, y: (x, y, by, y))
    add("no grid", None, grid=1.5)
    rows = rows_of(bench)
    assert outcomes(rows)["right"] == outcomes(rows)["in place"] == ("passed", "graph", 3)
    assert set(fake.launches) == {(3, 2, 1, 32, 1, 1, 64)}
    assert "element 11 is nan, should be 3.0" in rows["short"]["message"]
    assert "scale takes 4 arguments, and gets 3" in rows["too few"]["message"]
    assert "argument 3 of scale is no u32" in rows["no pointer"]["message"]
    assert "grid is 1.5" in rows["no grid"]["message"]


def test_the_floor_follows_the_newer_flag_for_tf32(fake, tf32_flags):  # noqa: F811
    input, flops = kb.bench.Input((torch.ones(1),)), 32 * PEAK_FLOPS_PER_US
    assert timing.floor_of(input, 4, flops)["floor_us"] == 32
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    assert timing.floor_of(input, 4, flops)["floor_us"] == 4


@pytest.mark.parametrize("trains", [False, True])
def test_a_batch_norm_has_saved_statistics_only_in_training(trains):
    call = [*[None] * 5, trains, 0.1, 1e-5], {}
    compared = [
        bool(
            aten.difference(
                "aten.native_batch_norm.default", place, *map(torch.ones, (0, 4)), [], call
            )
        )
        for place in range(3)
    ]
    assert compared == [True, trains, trains]


def test_a_kernel_takes_numpys_numbers_and_no_tensor_on_the_host():
    entry = ptx.find_entry(".entry k(.param .u32 n, .param .f32 by, .param .u64 x)", None)
    packed = entry.pack([np.int64(-2), np.float64(1.5), None])
    assert b"".join(packed) == struct.pack("<ifQ", -2, 1.5, 0)
    with pytest.raises(kb.InvalidError, match=r"argument 2 .* on the host"):
        entry.pack([1, 1.0, torch.ones(1)])


ROWS = """Operator: aten.bmm.default
cnt: 3, ((T([2, 9, 8], f16), T([2, 8, 5], f16, stride=(40, 1, 8))), {})
Operator: aten.convolution.default
cnt: 1, ((T([1, 4, 6, 6], f32), T([2, 4, 3, 3], f32), T([2], f32), [1, 1], [1, 1], [1, 1], False, [0, 0], 1), {})
Operator: aten.add_.Tensor
cnt: 1, ((T([4, 6], f32), T([6], f32)), {})
Operator: aten.no_such_operator.default
cnt: 1, ((T([4], f32),), {})
"""  # noqa: E501


class FakeSelect:
    scratch_bytes = 1

    def __init__(self, library, rows, row_bytes):
        self.rows, self.row_bytes = rows, row_bytes

    def __call__(self, addresses, stream):
        _, data, flags, out, count = addresses
        kept = [i for i, flag in enumerate(ctypes.string_at(flags, self.rows)) if flag]
        for place, row in enumerate(kept):
            ctypes.memmove(
                out + place * self.row_bytes, data + row * self.row_bytes, self.row_bytes
            )
        ctypes.c_int.from_address(count).value = len(kept)


def test_the_peers_on_the_loader(fake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.txt").write_text(ROWS)
    files = ["rows.txt", CASES / "demo/col2im.json", CASES / "demo/compress.json"]
    done = kb_run(*files, "--format=jsonl", "--save-programs=saved")
    (tmp_path / "run.jsonl").write_text(done.stdout)
    modes, convolve = [], torch.ops.aten.convolution.default
    monkeypatch.setitem(
        aten._ADAPTERS,
        "aten.convolution.default",
        lambda *args: modes.append(torch.backends.cudnn.benchmark) or convolve(*args),
    )
    command = ["run", "mine=run.jsonl", "--out=r.jsonl", "--peers=eager,static,compile,cub"]
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(precompile, "run", lambda tasks, _: [task() for task in tasks])
    monkeypatch.setattr(cub, "build", lambda: tmp_path)
    monkeypatch.setattr(cub, "Select", FakeSelect)
    assert main(command) == main([*command, "--resume"]) == 1

    rows = report.read_rows([tmp_path / "r.jsonl"])
    assert len(rows) == done.stdout.count("\n")
    (problem,) = (problem for row in rows for problem in report.problems(row))
    assert "no_such_operator" in problem
    assert [list(row["peers"]) for row in rows[:3]] == [["cublas"], ["cudnn"], ["eager", "compile"]]
    assert [e["status"] for e in rows[-2]["peers"].values()] == ["passed"] * 4
    timed = [row for row in rows if row["peers"]]
    assert {(r["kb"]["mine"]["status"], r["kb"]["mine"]["timer"]) for r in timed} == {
        ("passed", "graph")
    }
    # Only the reference runs outside benchmark mode.
    assert modes.count(False) == 1 < modes.count(True)


def test_a_table_goes_on_where_it_stopped(tmp_path, capfd):
    row = ROWS.splitlines()[1].removeprefix("cnt: 3, ")
    (tmp_path / "bmm.csv").write_text(f'operator name,args\naten.bmm.default,"{row}"\n')
    command = ["table", "bmm", f"--data={tmp_path}", f"--work={tmp_path}"]
    assert tables.take(["bmm"], tmp_path, tmp_path, seconds=0) == tables.UNFINISHED
    assert main(command) == 0
    assert "| bmm-f16-2x9x8-2x8x5t |" in capfd.readouterr().out
    (row,) = report.read_rows([tmp_path / "bmm/results.jsonl"])
    assert [entry["status"] for entry in row["kb"].values()] == ["passed", "passed"]
    assert tables.take(["bmm"], tmp_path, tmp_path, seconds=0) == 0
    (tmp_path / "bmm/table.md").unlink()
    assert main(command) == 0
    assert capfd.readouterr().err == "bmm: table.md\n"

    # The folder has no traces, so this table cannot be taken.
    assert tables.take(["convolution", "bmm"], tmp_path, tmp_path, seconds=600) == 2
    assert "## bmm" in capfd.readouterr().out


def test_a_terminated_table_leaves_no_step_running(tmp_path, monkeypatch):
    noted = tmp_path / "pid"
    command = ["sh", "-c", 'echo $$ > "$0"; sleep 1; kill -TERM $PPID; exec sleep 600', noted]
    monkeypatch.setattr(tables, "_steps", lambda *_: [tables._Step(tmp_path / "out", command)])
    with pytest.raises(SystemExit):
        tables.take(["bmm"], tmp_path, tmp_path, seconds=600)
    with pytest.raises(ProcessLookupError):
        os.kill(int(noted.read_text()), 0)
