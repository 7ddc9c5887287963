"""Models as files: external data, damage, wrong calls, and `kb import` with kb-run after it."""

import json
import random

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from safetensors import safe_open
from safetensors.numpy import save_file

import kb
from helpers import DEVICE, assert_all_passed, kb_run, run_jsonl
from onnx_models import Builder, check, cnn, transformer
from results_helpers import kb as kb_command


def affine(shape=("batch", 4)):
    b = Builder()
    y = b.MatMul(b.input("x", b.random(2, 4), shape), b.random(4, 3))
    return b.model(b.Add(y, b.Constant(value=onnx.numpy_helper.from_array(b.random(3))))), b.feeds


@pytest.fixture
def external(tmp_path):
    """A model's path, with its weights and its Constant in data.bin beside it."""
    path = tmp_path / "model/m.onnx"
    path.parent.mkdir()
    options = {"location": "data.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(affine()[0], path, save_as_external_data=True, **options)
    return path


def test_external_data_also_through_the_links_of_a_download_cache(external, tmp_path):
    check(kb.compile(external, device=DEVICE), *affine())
    for name in ("m.onnx", "data.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(external.parent / name)
    kb.compile(tmp_path / "snapshot/m.onnx")
    with pytest.raises(kb.InvalidError, match="give the model's path"):
        kb.compile(external.read_bytes())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../other.bin", "outside the model's folder"),
        ("{tmp}/other.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("gone.bin", "not beside the model"),
        ("short.bin", "needs 48 bytes"),
    ],
)
def test_external_data_that_cannot_be_used(external, tmp_path, location, message):
    (tmp_path / "other.bin").write_bytes(bytes(100))
    (external.parent / "link.bin").symlink_to(tmp_path / "other.bin")
    (external.parent / "short.bin").write_bytes(bytes(5))
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp=tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(kb.InvalidError, match=rf"m\.onnx: initializer 'w0': .*{message}"):
        kb.compile(external)


def _recursive(model):
    node = helper.make_node("Self", ["a"], ["b"], domain="mine")
    model.functions.append(helper.make_function("mine", "Self", ["a"], ["b"], [node], []))
    model.graph.node[0].CopyFrom(helper.make_node("Self", ["x"], ["v0_0"], domain="mine"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: setattr(m.graph.node[0], "op_type", "Frob"), "unknown operator 'Frob', in node"),
        (lambda m: setattr(m.graph.node[0], "op_type", "LSTM"), r"'v0_0' \(LSTM\): kb has no op"),
        (lambda m: m.graph.node[0].input.append("gone"), "nothing defines the value 'gone'"),
        (lambda m: m.graph.node[0].input.append("v2_0"), "cycle"),
        (lambda m: m.graph.node[0].input.append("x"), "has 3 inputs"),
        (lambda m: m.graph.node[2].output.append("x"), "'x' is defined twice"),
        (lambda m: m.graph.initializer[0].dims.append(2), "initializer 'w0': is damaged"),
        (lambda m: m.graph.initializer[0].dims.reverse(), r"\(MatMul\): .*'B' has the shape"),
        (lambda m: m.ClearField("opset_import"), "opset_import"),
        (lambda m: m.Clear(), "is no ONNX model"),
        (_recursive, "functions call themselves"),
    ],
)
def test_a_bad_model_is_named(tmp_path, damage, message):
    model, _ = affine()
    damage(model)
    (tmp_path / "bad.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(kb.Error, match=rf"bad\.onnx: .*{message}"):
        kb.compile(tmp_path / "bad.onnx", sizes={"batch": 1}, device=DEVICE)


def test_random_damage_gives_a_message_or_a_graph(tmp_path, capsys):
    data, rng, statuses = transformer()[0].SerializeToString(), random.Random(1), set()
    # The nodes come first, and the inputs and outputs last; between them lie the weights.
    places = [*range(2000), *range(len(data) - 120, len(data))]
    for trial in range(80):
        damaged = bytearray(data[: rng.randrange(len(data))] if trial < 5 else data)
        if trial >= 5:
            damaged[rng.choice(places)] = rng.randrange(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        sizes = ["--size=batch=1", "--size=tokens=2"]
        status, _, err = kb_command(capsys, "import", tmp_path / "m.onnx", "-o", tmp_path, *sizes)
        assert status == 0 or "m.onnx: " in err
        statuses.add(status)
    assert statuses == {0, 2}


@pytest.mark.parametrize(
    ("shape", "sizes", "message"),
    [
        (["batch", "k"], {"k": 4}, "input 'x': no value for the symbolic size 'batch'"),
        (["batch", 4], {"bach": 1}, "no symbolic size or input 'bach', only 'batch', 'x'"),
        (["batch", 4], {"batch": -1}, "the size 'batch' is -1"),
        ([None, 4], {}, "input 'x' has no size for axis 0"),
        ([None, 4], {"x": (2, 5)}, r"has the shape \[2, 5\], must have \[\?, 4\]"),
    ],
)
def test_wrong_sizes_are_named(shape, sizes, message):
    with pytest.raises(kb.InvalidError, match=message):
        kb.compile(affine(shape)[0], sizes=sizes)


def test_wrong_calls_are_named():
    model, feeds = affine()
    compiled, x = kb.compile(model, device=DEVICE), feeds["x"]
    for args, named, message in [
        ((), {}, "input 'x' is missing"),
        ((x, x), {}, "takes the 1 inputs"),
        ((x,), {"x": x}, "given twice"),
        ((), {"y": x}, "has no input 'y'"),
        ((x.astype(np.float64),), {}, "input 'x' is float64, must be float32"),
        ((x.T,), {}, r"must have \[batch, 4\]"),
        ((x.tolist(),), {}, "is a list"),
    ]:
        with pytest.raises(kb.InvalidError, match=message):
            compiled(*args, **named)


@pytest.fixture
def imported(tmp_path, capsys):
    def run(model, *flags):
        onnx.save(model, tmp_path / 'my "net".onnx')
        command = ["import", tmp_path / 'my "net".onnx', "--out", tmp_path / "out", *flags]
        status, out, err = kb_command(capsys, *command)
        assert (status, err) == (0, "")
        return out.split()

    return run


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        (cnn, ["--size=batch=2"]),
        (cnn, ["--size=batch=2:6:2"]),
        (
            transformer,
            ["--size=ids=2x5", "--size=mask=2x5", "--range=ids=0:20", "--range=mask=1:2"],
        ),
    ],
)
def test_kb_run_computes_an_imported_model_with_its_weights(imported, tmp_path, build, flags):
    model, feeds = build()
    graph, weights = imported(model, *flags)
    [row] = run_jsonl(graph, "--check-only", "--dump", tmp_path / "dump")
    assert_all_passed([row])
    assert row["name"] == "my__net_"
    assert len(json.dumps(row)) < 20_000
    feeds = {name: np.load(next(tmp_path.glob(f"dump/*/input.*{name}.npy"))) for name in feeds}
    [got] = map(np.load, tmp_path.glob("dump/*/output.*.npy"))
    np.testing.assert_allclose(got, ReferenceEvaluator(model).run(None, feeds)[0], 1e-5, 1e-5)
    with safe_open(weights, "numpy") as file:
        assert file.metadata() == {"kb_format_version": "1"}
        largest = max(model.graph.initializer, key=lambda t: len(t.raw_data))
        assert file.get_tensor(largest.name).tobytes() == largest.raw_data


def test_import_refuses_what_is_not_one_program(tmp_path, capsys):
    b = Builder()
    onnx.save(b.model(b.Neg(b.NonZero(b.input("x", b.random(3), ["n"])))), tmp_path / "m.onnx")
    command = ["import", tmp_path / "m.onnx", "--out", tmp_path / "out"]
    assert "symbolic size 'n'" in kb_command(capsys, *command)[2]
    assert "(Neg): its shapes depend on data" in kb_command(capsys, *command, "--size=n=3")[2]
    assert not (tmp_path / "out").exists()


GRAPH = """module attributes {kb.weights = "%s"} {
  func.func @f(%%w: tensor<3xi32> {kb.constant}) -> tensor<3xi32> {
    %%y = kb.op "onnx.Neg"(%%w) : (tensor<3xi32>) -> tensor<3xi32>
    return %%y : tensor<3xi32>
  }
}"""
W = np.int32([4, 5, 6])


def test_weights_that_the_safetensors_library_wrote(tmp_path):
    save_file({"first": np.float64([1]), "w": W}, tmp_path / "w")
    (tmp_path / "g.mlir").write_text(GRAPH % "w")
    assert_all_passed(run_jsonl(tmp_path / "g.mlir", "--dump", tmp_path / "dump"))
    assert np.load(next(tmp_path.glob("dump/*/output.*.npy"))).tolist() == [-4, -5, -6]


@pytest.mark.parametrize(
    ("name", "tensors", "keep", "message"),
    [
        ("gone", {"w": W}, None, "gone: cannot read the weights"),
        ("../w", {"w": W}, None, "must be a file in the graph's folder"),
        (".", {"w": W}, None, "is not a regular file"),
        ("w", {"v": W}, None, "has no tensor 'w'"),
        ("w", {"w": W[:2]}, None, "field 'shape' is [2], must be [3]"),
        ("w", {"w": W.view(np.float32)}, None, """field 'dtype' is "F32", must be "I32\""""),
        ("w", {"w": W}, -1, "field 'data_offsets'"),
        ("w", {"w": W}, 20, "is cut short"),
        ("w", {"w": W}, 0, "is cut short"),
        ("w2", {"w": W}, None, 'kb_format_version is "2"'),
    ],
)
def test_bad_weights_are_named(tmp_path, name, tensors, keep, message):
    save_file(tensors, tmp_path / "w2", {"kb_format_version": "2"})
    save_file(tensors, tmp_path / "w")
    (tmp_path / "w").write_bytes((tmp_path / "w").read_bytes()[:keep])
    (tmp_path / "g.mlir").write_text(GRAPH % name)
    done = kb_run(tmp_path / "g.mlir")
    assert done.returncode in (1, 2)
    assert "g.mlir" in done.stdout + done.stderr
    assert message in done.stdout + done.stderr
