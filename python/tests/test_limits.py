"""Past the limits of docs/limits.md comes a refusal, under a cap on memory."""

import json
import resource
import subprocess

import pytest

from helpers import KB_OPT, kb_run

ONE = {"dtype": "f32", "shape": [1]}
IDENTITY = "func.func @f(%x: {0}) -> {0} {{ return %x : {0} }}"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))


def case_file(op="Relu", **fields):
    return json.dumps({"op": op, "cases": [{"name": "c", "outputs": {"y": ONE}, **fields}]})


def chain(nodes):
    graph = [{"op": "Neg", "inputs": [f"v{n}"], "outputs": [f"v{n + 1}"]} for n in range(nodes)]
    return case_file(inputs={"v0": ONE}, graph=graph, outputs={f"v{nodes}": ONE})


def row(op, args):
    return f"Operator: aten.{op}\ncnt: 1, (({args},), {{}})\n"


def aliases(count, uses):
    return "#a0 = 1\n" + "".join(
        f"#a{n + 1} = [{', '.join([f'#a{n}'] * uses)}]\n" for n in range(count)
    )


MLIR = {
    "brackets": (lambda: "module {" * 201, "brackets must be at most 200 deep"),
    "alias depth": (lambda: aliases(5000, 1), "line 202"),
    "alias size": (lambda: aliases(60, 2), "an alias must stand for at most 64 MiB"),
    "affine": (lambda: "#m = affine_map<(i) -> (i" + " mod 2 + i" * 99999, "2000 operators"),
    "signs": (lambda: "#m = affine_map<(i) -> (" + "- " * 99999, "2000 operators"),
    "word": (lambda: IDENTITY.format("tensor<" + "1x" * 99999 + "f32>"), "1000 characters"),
    "width": (lambda: "#a = 0 : i16000000", "too wide"),
}
INPUTS = {
    **MLIR,
    "tokens": (lambda: "#a = [" + "1," * 2_500_000, "at most 5000000 tokens"),
    "mlir rank": (lambda: IDENTITY.format("tensor<" + "1x" * 17 + "f32>"), "has rank 17"),
    "mlir size": (lambda: IDENTITY.format(f"tensor<{2**32}x{2**32}xf32>"), "2^46 elements"),
    "nodes": (lambda: chain(100_001), "1 to 100000 nodes"),
    "keys": (lambda: case_file(vars=dict.fromkeys(range(100_001), 0)), "at most 100000 keys"),
    "strings": (lambda: '{"cases": [' + '"",' * (2**22 + 1), "4194304 strings"),
    "operands": (
        lambda: case_file("Sum", inputs=dict.fromkeys(range(4097), ONE)),
        "has 4097 inputs, must have at most 4096",
    ),
    "results": (lambda: row("split.Tensor", "T([4097], f32), 1"), "4096"),
    "rank": (lambda: row("relu", f"T({[1] * 17}, f32)"), "has rank 17"),
    "size": (lambda: row("relu", f"T([{2**62}, 4], f32)"), "2^46 elements"),
    "strides": (lambda: row("relu", f"T([5], f32, stride=({2**62},))"), "2^46 elements"),
    "result size": (lambda: row("mm", f"T([{2**32}, 0], f32), T([0, {2**32}], f32)"), "2^46"),
    "repeats": (lambda: row("repeat", f"T([4], f32), [{2**62}]"), "in [0, 2^31)"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_refusal(name):
    make, message = INPUTS[name]
    done = kb_run("-", "--db=none", input=make(), preexec_fn=cap_memory)
    assert done.returncode in (1, 2), done.stderr
    assert message in done.stdout + done.stderr


@pytest.mark.parametrize("name", MLIR)
def test_other_readers_of_mlir_refuse_too(tmp_path, name):
    make, message = MLIR[name]
    path = tmp_path / "stage.mlir"
    path.write_text(make())
    done = kb_run("-", "--db=none", "--from", path, input=case_file(inputs={"x": ONE}))
    assert message in done.stdout + done.stderr
    done = subprocess.run([KB_OPT, path], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("flags", [[], ["--list-ops", "--define"]])
def test_an_endless_file(flags):
    done = kb_run(*flags, "/dev/zero", preexec_fn=cap_memory)
    assert done.returncode == 2
    assert "must be at most 64 MiB" in done.stderr


def test_a_graph_of_thousands_of_nodes_is_read():
    done = kb_run("-", "--db=none", "--emit=op", input=chain(2000))
    assert done.stdout.count("onnx.Neg") == 2000, done.stderr
