"""Files give the same result however they were saved or pasted, and slips get a hint."""

import json
import random
import subprocess

import pytest

from helpers import KB_OPT, kb_run

CASE_FILE = """{"op": "onnx.Gemm", "cases": [
{"name": "café", "preset": "smoke", "attrs": {"alpha": 0.5, "transB": 1},
"inputs": {"A": {"dtype": "float16", "shape": [4, 512], "dist": "normal"},
"B": {"dtype": "float16", "shape": [2, 512]}},
"outputs": {"Y": {"dtype": "float16", "shape": [4, 2]}},
"bench": {"metrics": [{"type": "bandwidth", "value": "2 * numel(shapes.A)"}]}}
]}
"""
ARGS = "((T([4, 512], f16), 1, T([4, 2], i64)), {'sparse_grad': False})"
TABLE = f'operator name,used in model,count,args\naten.gather.default,café,1200,"{ARGS}"\n'
TEXT_TRACE = f"Operator: aten.gather.default\ncnt: 1200, {ARGS}\n"
GRAPH = """// café
func.func @g(%x: tensor<4xf32> {kb.range = [0.0, 4.0]}) -> tensor<4xf32> {
  %y = kb.op "onnx.Softmax"(%x) {axis = 0} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
NOTATION = """# café
op f(x: [N], a = 2.0) -> y: [N]
  y[i] = (i < 1
    || i > 2) ? a * x[i] : 0
"""
FILES = {"json": CASE_FILE, "csv": TABLE, "txt": TEXT_TRACE, "mlir": GRAPH, "kb": NOTATION}


def replacing(*pairs):
    def change(text):
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        return text

    return change


def as_table(text, first_cell="", header=""):
    rows = [line.replace("|", r"\|").replace("_", r"\_") for line in text.splitlines()]
    return header + "".join(f"|{first_cell.format(n)} {row} |\n" for n, row in enumerate(rows))


def with_title(text):
    return "Results, March [draft]\n\n" + text


def with_columns(separator, edge=""):
    rows = [
        ["Note", " ARGS ", "Count", "Used_In_Model", "Operator Name"],
        ["x", ARGS, "1 200", "café", "aten.gather.default"],
    ]
    return lambda _: "".join(edge + separator.join(row) + edge + "\n" for row in rows)


DTYPES = [replacing(("f16", name)) for name in ("half", "torch.float16", "fp16", "'float16'")]
TRACE_EDITS = [replacing(("512", "512.0")), *DTYPES, with_title]
# Each list is one choice, and they apply in this order.
EDITS = {
    "json": [
        [replacing(("float16", name)) for name in ("f16", "half", "torch.float16", "FP16")],
        [replacing(("512", "512.0")), replacing(("512", '"512.0"'))],
        [replacing(("]}}\n", "],},}, // last\n"), ("[\n", "[ /* all */ # first\n"))],
        [replacing(('"shape"', '"Shape"'), ('"cases"', '"Cases"'), ('"attrs"', '"ATTRS"'))],
        [with_title],
    ],
    "csv": [[with_columns(mark) for mark in ",;\t"], TRACE_EDITS],
    "txt": [[replacing(("1200", "1,200"), ("Operator:", "operator :"))], TRACE_EDITS],
    "mlir": [],
    "kb": [],
}
PASTED = [
    [replacing(("\n", "\n\n")), replacing((" ", "\u00a0"))],
    [
        as_table,
        lambda text: as_table(text, " {} |"),
        lambda text: as_table(text, " {} |", "| Line | Text |\n| --: | --- |\n"),
    ],
    [lambda text: f"Run\n```sh\nkb-run 'x'\n```\non {{this}}:\n```text\n{text}```\nThanks!\n"],
]
LINE_ENDINGS = [replacing(("\n", "\r\n")), replacing(("\n", "\r"))]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


def outcome(folder, kind, data):
    """What kb understood, without what tells of the file itself."""
    path = folder / "é (copy 2)" / f"net.{kind}"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    flags = ["--db", "none", "--max-work", "1", "--format", "jsonl"]
    if kind == "kb":
        spec = {"dtype": "f32", "shape": [4]}
        cases = {"op": "f", "cases": [{"name": "c", "inputs": {"x": spec}, "outputs": {"y": spec}}]}
        done = kb_run("--define", path, "-", "--emit", "kb", input=json.dumps(cases))
    else:
        done = kb_run(path, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stderr
    if kind == "kb":
        return done.stdout
    (row,) = map(json.loads, done.stdout.splitlines())
    return {key: row[key] for key in row.keys() - {"line", "message", "compile_s"}}


@pytest.mark.parametrize("kind", FILES)
def test_each_form_alone_and_combined(tmp_path, kind):
    clean, rng = FILES[kind], random.Random(kind)
    choices = [*EDITS[kind], *([] if kind == "kb" else PASTED), LINE_ENDINGS]
    forms = [([edit], "utf-8") for edits in choices for edit in edits]
    forms += [([], encoding) for encoding in ENCODINGS]
    forms += [([rng.choice(edits) for edits in choices], encoding) for encoding in ENCODINGS]
    if kind == "csv":
        forms.append(([with_columns(" | ", "|")], "utf-8"))
    want = outcome(tmp_path, kind, clean.encode())
    for edits, encoding in forms:
        text = clean
        for edit in edits:
            text = edit(text)
        assert outcome(tmp_path, kind, text.encode(encoding)) == want, (text, encoding)


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32", "latin-1"])
@pytest.mark.parametrize("kind", ["json", "csv", "mlir", "kb"])
def test_another_encoding_is_named_with_its_cure(tmp_path, kind, encoding):
    path = tmp_path / f"net.{kind}"
    path.write_text(FILES[kind], encoding=encoding)
    done = kb_run(*(["--define", path, "--list-ops"] if kind == "kb" else [path]))
    assert done.returncode == 2
    assert f"net.{kind}: is not text in UTF-8: it has the byte 0x" in done.stderr
    assert "; save it as UTF-8" in done.stderr


def test_kb_opt_takes_marked_utf16(tmp_path):
    path = tmp_path / "graph.mlir"
    path.write_text(GRAPH, encoding="utf-16")
    done = subprocess.run([KB_OPT, path], capture_output=True, text=True, check=True)
    assert "onnx.Softmax" in done.stdout


def said(tmp_path, kind, old, new, *flags):
    path = tmp_path / f"net.{kind}"
    path.write_text(replacing((old, new))(FILES[kind]), encoding="utf-8")
    files = ["--define", path, "--list-ops"] if kind == "kb" else [path]
    done = kb_run(*files, "--db=none", "--max-work=1", *flags)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("kind", "old", "new", "meant"),
    [
        ("json", "Gemm", "Gemmm", "onnx.Gemm"),
        ("json", '"preset"', '"prest"', "preset"),
        ("json", '"attrs"', '"atrs"', "attrs"),
        ("json", "alpha", "alhpa", "alpha"),
        ("json", '"attrs": {"alpha"', '"args": {"alhpa": 1}, "attrs": {"beta"', "alpha"),
        ("json", "float16", "flaot16", "float16"),
        ("json", "normal", "nromal", "normal"),
        ("json", "bandwidth", "bandwith", "bandwidth"),
        ("json", "shapes.A", "shape.A", "shapes.A"),
        ("csv", "operator name", "opertor name", "operator name"),
        ("csv", "args", "agrs", "args"),
        ("csv", "count", "cuont", "count"),
        ("csv", "gather", "gahter", "aten.gather"),
        ("txt", "f16", "flaot16", "float16"),
        ("txt", "sparse_grad", "sparse_grd", "sparse_grad"),
        ("txt", "False", "false", "False"),
        ("txt", "cnt", "cnts", "cnt"),
        ("mlir", "onnx.Softmax", "onnx.Sofmax", "onnx.Softmax"),
        ("mlir", "onnx.Softmax", "Softmax", "onnx.Softmax"),
        ("mlir", "axis", "axsi", "axis"),
        ("mlir", "kb.range", "kb.rnage", "kb.range"),
        ("kb", "x: [N]", "x: flaot32[N]", "float32"),
    ],
)
def test_a_slip_in_a_file_gets_a_hint(tmp_path, kind, old, new, meant):
    assert f"did you mean '{meant}'?" in said(tmp_path, kind, old, new)


@pytest.mark.parametrize(
    ("kind", "flags", "meant"),
    [
        ("json", "--format=jsnol", "jsonl"),
        ("json", "--emit=pxt", "ptx"),
        ("json", "--device=smi", "sim"),
        ("json", "--search=guidde", "guided"),
        ("json", "--protocol=repaly", "replay"),
        ("json", "--arch=sm90", "sm_90"),
        ("json", "--preset=smoek", "smoke"),
        ("json", "--case=cafe", "café"),
        ("json", "--case=café --case=caffé", "café"),
        ("json", "--op=Gemmm", "onnx.Gemm"),
        ("txt", "--op=gahter", "aten.gather"),
        ("txt", "--config=thraeds=64", "threads"),
    ],
)
def test_a_slip_in_a_flag_gets_a_hint(tmp_path, kind, flags, meant):
    assert f"did you mean '{meant}'?" in said(tmp_path, kind, "", "", *flags.split())


def test_a_misspelt_input_says_whose_place_it_took():
    inputs = {name: {"dtype": "bool", "shape": [4]} for name in ("conditoin", "data")}
    cases = {"op": "Compress", "cases": [{"name": "c", "inputs": inputs, "outputs": {}}]}
    message = kb_run("-", "--max-work=1", input=json.dumps(cases)).stderr
    assert (
        "'inputs.conditoin' stands for 'input', by its place; did you mean 'condition'?" in message
    )


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("json", '"preset"', "'preset'", "line 2, column 18: not valid JSON"),
        ("json", '"preset"', "\u201cpreset\u201d", "needs straight double quotes"),
        ("json", '"preset"', '"attrs"', "the key 'attrs' is given twice"),
        ("json", '"preset": "smoke"', '"Attrs": {}', "name the same field"),
        ("json", "\n]}", "", "line 6, column 79: the file is cut off"),
        ("csv", "1200", "45.000", "may mark thousands or decimals"),
        ("csv", "1200", "1,200", "the row has 5 cells, and the header 4"),
        ("csv", '})"', "", "line 2"),
        ("txt", "})\n", "})\nOperator: aten.mm", "line 3: case 'line-3': the file is cut off"),
        ("txt", "'sparse_grad'", "\u2018sparse_grad\u2019", "expected a straight quote"),
        ("mlir", "\n}", "", "net.mlir:4:"),
        ("kb", "a *", "a \u00d7", "net.kb:4:19: unexpected character '\u00d7'"),
    ],
)
def test_what_is_ambiguous_gets_its_cause_and_place(tmp_path, kind, old, new, message):
    assert message in said(tmp_path, kind, old, new)
