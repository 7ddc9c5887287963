"""The parts of the peer benchmark that need neither a GPU nor PyTorch."""

import json
from pathlib import Path

import pytest

from kb.errors import InvalidError
from kb_bench import cub, report, trace
from kb_bench.__main__ import main
from kb_bench.cases import Case, Layout, load_cases, parse_labelled, sample
from kb_bench.triton_plan import NO_UNIT_AXIS, Access, access_of, variants_of


def write_lines(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def kb_run_line(name, **fields):
    operand = {"dtype": "float16", "shape": [2, 3], "strides": [1, 2], "offset": 4, "fill": {}}
    line = {"file": "t.csv", "name": name, "op": "aten.mm", "status": "passed", "bytes": 64}
    return {**line, "inputs": [operand], "program": f"saved/{name}.kbp", **fields}


def test_runs_join_by_case_and_keep_their_failures(tmp_path):
    refused = {"file": "t.csv", "name": "b", "op": "aten.mm", "status": "error", "message": "no"}
    tuned = write_lines(tmp_path / "tuned.jsonl", kb_run_line("a"), refused)
    untuned = write_lines(tmp_path / "untuned.jsonl", kb_run_line("b"), kb_run_line("a"))
    a, b = load_cases({"tuned": [tuned], "untuned": [untuned]})
    assert a.runs["tuned"].program == tmp_path / "saved" / "a.kbp"
    assert (b.runs["tuned"].program, b.runs["tuned"].message) == (None, "kb-run: error: no")
    assert b.inputs == [Layout("float16", (2, 3), (1, 2), 4)]
    assert b.inputs[0].storage_elements == 10


def test_the_shards_of_a_trace_join_in_its_order(tmp_path):
    shards = [
        write_lines(tmp_path / f"{i}", *(kb_run_line(f"row{n}", line=n) for n in (1 + i, 3 + i)))
        for i in range(2)
    ]
    assert [case.name for case in load_cases({"kb": shards})] == ["row1", "row2", "row3", "row4"]


def test_labels():
    assert parse_labelled(["t=a", "t=b", "c", "x/y=z"]) == {
        "t": [Path("a"), Path("b")],
        "kb": [Path("c"), Path("x/y=z")],
    }


def test_a_sample_is_repeatable_and_in_order():
    drawn = sample(range(95), 10, seed=3)
    assert drawn == sorted(set(drawn)) == sample(range(95), 10, seed=3) != sample(range(95), 10)
    assert len(drawn) == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n{", "2: not JSON"), ("[]", "1: must be a JSON object"), ("{}", "1: field 'name'")],
)
def test_a_bad_line_is_named(tmp_path, capsys, text, message):
    (tmp_path / "run.jsonl").write_text(text)
    assert main(["run", str(tmp_path / "run.jsonl"), "--out", str(tmp_path / "out")]) == 2
    assert f"run.jsonl:{message}" in capsys.readouterr().err


def result(name, tuned_us, *, calls=1, floor_us=1, status="passed", **peers_us):
    case = {"format_version": 1, "file": "t.csv", "input": name, "benchmark": "aten.bmm"}
    case |= {"calls": calls, "floor_us": floor_us, "stream_us": 1, "status": "passed"}
    entries = [("peers", *peer) for peer in peers_us.items()]
    entries += [("streams", "neg", 2), ("kb", "tuned", tuned_us)]
    lines = [
        case | {"group": group, "implementation": who, "latency_us": us, "baseline": place == 0}
        for place, (group, who, us) in enumerate(entries)
    ]
    lines[-1] |= {"status": status, "message": "element 7"}
    return lines


def test_summary_figures(tmp_path):
    path = write_lines(
        tmp_path / "r",
        *result("a", 1, calls=3, cublas=16, triton=32),
        *result("b", 8, floor_us=2, cublas=8, triton=2),
        *result("c", None, status="failed", cublas=1000),
    )
    rows = report.read_rows([path])
    lines = {line[0]: line[1:] for line in report.summary_table(rows)}
    assert lines["tuned: speed-up over cublas"] == ["2/3", "4.000", "8.000", "1.000", "b"]
    assert lines["tuned: speed-up over the best peer"] == ["2/3", "2.000", "5.657", "0.250", "b"]
    assert lines["tuned / floor"] == ["2/3", "2.000", "1.414", "4.000", "b"]
    assert report.problems(rows[2]) == ["c: kb tuned: failed: element 7"]


def test_a_summary_of_the_first_cases_of_each_file(tmp_path, capsys):
    one = write_lines(tmp_path / "one", *result("a", 1, cublas=2), *result("b", 1, cublas=100))
    other = write_lines(tmp_path / "other", *result("c", 1, cublas=8))
    assert main(["summary", "--first=1", str(one), str(other)]) == 0
    assert "| tuned: speed-up over cublas | 2/2 | 4.000 |" in capsys.readouterr().out


def test_markdown_has_the_latest_row_and_keeps_names_as_text(tmp_path, capsys):
    lines = result("a|<b>", 9, cublas=6) + result("a|<b>", 2, cublas=6)
    path = write_lines(tmp_path / "r", *lines)
    assert main(["summary", str(path)]) == 0
    printed = capsys.readouterr().out
    assert r"| a\|\<b\> | 2.00 | 6.00 | 1.00 | 2.00 | 3.00 | 2.00 |" in printed
    assert "9.00" not in printed


def test_results_of_another_version_are_refused(tmp_path):
    with pytest.raises(InvalidError, match="version 1"):
        report.read_rows([write_lines(tmp_path / "r", result("a", 1)[0] | {"format_version": 2})])


@pytest.mark.parametrize(
    ("shape", "strides", "axis", "expected"),
    [
        ((6, 4), (4, 1), None, (5, (), 4)),
        ((6, 4), (4, 1), -2, (5, (4,), 16)),
        ((6, 4), (4, 1), 1, None),
        ((6, 5), (5, 1), 0, None),
        ((6, 4), (1, 6), 0, None),
    ],
)
def test_cub_takes_short_contiguous_rows(shape, strides, axis, expected):
    inputs = [Layout("float32", shape, strides), Layout("bool", (5,), (1,))]
    assert cub.as_rows(Case("", "", "", inputs=inputs, attrs={"axis": axis}), 4) == expected


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "expected"),
    [
        ((2, 5, 16), (80, 16, 1), 0, Access(1, 8)),
        ((1, 16, 5), (3, 1, 16), 0, Access(0, 8)),
        ((2, 5, 16), (84, 16, 1), 0, Access(1, 1)),
        ((2, 5, 16), (80, 16, 1), 4, Access(1, 1)),
        ((5, 12), (16, 1), 0, Access(1, 1)),
        ((5, 16), (32, 2), 0, Access(NO_UNIT_AXIS, 1)),
    ],
)
def test_triton_is_promised_only_true_alignment(shape, strides, offset, expected):
    assert access_of(Layout("float16", shape, strides, offset)) == expected


def test_triton_has_a_tile_for_the_smallest_product():
    assert variants_of(Case("", "", "", inputs=[Layout("float16", (1, 1), (1, 1))] * 2))


def test_a_sample_of_trace_rows(tmp_path, capsys):
    def row(op, size):
        return f"Operator: aten.{op}\ncnt: 2, ((T([{size}], f16),), {{'a': -inf}})\n"

    kept = [row("relu.default", 50), row("add.Tensor", 5)]
    others = [row("relu.default", 51), row("relu.default", 0), row("mm.default", 5)]
    (tmp_path / "all.txt").write_text("".join([*kept, *others, row("neg.default", 5), kept[0]]))
    known = tmp_path / "known.table"
    known.write_text("operator name,args\naten.neg.default,\"((T([5],f16),), {'a': -inf})\"\n")
    command = ["sample", str(tmp_path), "--not-in", str(known), "--max-bytes", "100"]
    assert main([*command, "--without", "contraction", "empty"]) == 0
    printed = capsys.readouterr().out.replace("cnt: 4", "cnt: 2", 1)
    assert printed in (kept[0] + kept[1], kept[1] + kept[0])
    assert main([*command, "--op", "relu", "--without", "empty"]) == 0
    assert capsys.readouterr().out == kept[0].replace("cnt: 2", "cnt: 4")


def test_a_rows_arguments_keep_their_python_types(tmp_path):
    path = tmp_path / "rows.txt"
    arguments = "[T([2, 0], f16), None], True, 1, 1.0, -inf, 'f32', f32"
    path.write_text(
        f"Operator: aten.any.default\ncnt: 1, (({arguments}), {{'layout': torch.strided}})\n"
        "cnt: 1, ((print(1),), {})\n"
    )
    row, code = trace.read(path)
    tensors, dtype = [trace.TensorArg((2, 0), "float16"), None], trace.Symbol("float32")
    want = [tensors, True, 1, 1.0, -float("inf"), "f32", dtype], {"layout": trace.Symbol("strided")}
    assert (repr(row.call()), row.kind) == (repr(want), "empty")
    with pytest.raises(InvalidError, match=r"line 3: .*'print"):
        code.call()
    path.write_text("Operator: aten.any.default\ncnt: many, ((), {})\n")
    with pytest.raises(InvalidError, match=r"rows.txt: line 2: the count of calls"):
        trace.read(path)
