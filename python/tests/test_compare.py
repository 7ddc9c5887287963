"""`kb compare`, on made-up times, on runs of the simulator and on the public record."""

import csv
import gzip
import io
import json

import pytest

from helpers import CASES, ROOT, run_jsonl
from kb.results.records import digest
from kb.results.tables import Column, format_rows
from results_helpers import kb, record, write_records


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, *flags):
        sides = [
            write_records(tmp_path / name, side) if isinstance(side, list) else side
            for name, side in (("old", old), ("new", new))
        ]
        status, out, err = kb(capsys, "compare", *sides, "--format", "jsonl", *flags)
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


@pytest.mark.parametrize(
    ("old", "new", "verdict", "status"),
    [
        ({"us": 100}, {"us": 100}, "same", 0),
        ({"us": 100}, {"us": 103}, "same", 0),
        ({"us": 100}, {"us": 103.1}, "slower", 1),
        ({"us": 100}, {"us": 96}, "faster", 0),
        ({"us": 100, "spread": 0.06}, {"us": 110, "spread": 0.05}, "same", 0),
        ({"us": 100, "spread": 0.04}, {"us": 110, "spread": 0.05}, "slower", 1),
        ({"us": 0}, {"us": 1}, "slower", 1),
        ({"us": 0}, {"us": 0}, "same", 0),
        ({"us": 100}, {}, "passed", 0),
        ({"us": 100}, {"status": "timeout"}, "newly fails", 1),
        ({"status": "timeout"}, {"status": "compile_error"}, "still fails", 0),
        ({"status": "timeout"}, {"us": 100}, "fixed", 0),
    ],
)
def test_verdicts(compare, old, new, verdict, status):
    got, [row], _ = compare([record("a", **old)], [record("a", **new)])
    assert (row["verdict"], got) == (verdict, status)


@pytest.mark.parametrize(
    ("text", "status"), [("12", 0), ("12%", 0), ("0.5%", 1), ("0.5", 2), ("nan", 2)]
)
def test_threshold(compare, text, status):
    assert compare([record("a", 100)], [record("a", 110)], "--threshold", text)[0] == status


def test_cases_match_by_workload_and_not_by_name(compare):
    old = [record("a", 1), record("b", 2), record("c", 3)]
    new = [record("renamed", 1, workload="a"), record("b", 2, workload="other"), record("c", 3)]
    status, rows, _ = compare(old, new)
    assert status == 1
    assert [(row["name"], row["verdict"]) for row in rows] == [
        ("b", "missing"),
        ("c", "same"),
        ("renamed", "same"),
        ("b", "new"),
    ]
    assert "other shapes" in rows[0]["notes"][0]


def test_the_latest_run_counts_and_each_source_meets_its_own(compare):
    old = [record("a", 10), record("a", 50, source="torch"), record("a", 70, source="triton")]
    new = [record("a", 10, day=3), record("a", 99, day=2), record("a", 50, source="torch")]
    _, rows, _ = compare(old, new)
    assert {row["old_us"]: row["verdict"] for row in rows} == {
        10: "same",
        50: "same",
        70: "missing",
    }


def test_a_run_that_has_its_own_partner_stands_in_for_no_other(compare):
    eager, compiled = (record(name, us, workload="a") for name, us in (("eager", 9), ("fast", 2)))
    _, rows, _ = compare([eager, compiled], [eager])
    assert {row["name"]: row["verdict"] for row in rows} == {"eager": "same", "fast": "missing"}


def test_says_what_differs(compare, tmp_path, capsys):
    new = record("a", 2, gpu="H200", protocol="events", threads=256, driver="590")
    _, [row], _ = compare([record("a", 4)], [new])
    assert row["config_changes"] == ["kernel0_threads: 128 -> 256"]
    assert row["change_percent"] == -50
    table = kb(capsys, "compare", tmp_path / "old", tmp_path / "new")[1]
    for text in (
        "-50.0%  kernel0_threads: 128 -> 256",
        "protocol differs: replay -> events",
        "hardware differs: H100 -> H200",
        "software differs: driver: 580 -> 590",
    ):
        assert text in table


def _loose(text):
    """Two runs and their documents, one to a line, which only digests tie together."""
    found = json.loads(text)
    for key in ("environment", "implementation"):
        found["run"]["spec"][key + "Digest"] = digest(found[key])
    earlier = record("é", 1, day=1)["run"]
    earlier["spec"] |= {k: v for k, v in found["run"]["spec"].items() if k.endswith("Digest")}
    return "\n".join(map(json.dumps, [earlier, *found.values()])).encode()


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "fenced": lambda text: f"My {{best}} run:\n```json\n{text}\n```\nSee [1].".encode(),
    "from a web page": lambda text: text.replace("  ", "\xa0\xa0").encode(),
    "edited": lambda text: text.replace("{", "{ // note", 1).replace("\n}", ",\n}").encode(),
    "in a list": lambda text: f'{{"results": [{text}]}}'.encode(),
    "with units": lambda text: text.replace("8340000", '"8.34 ms"').encode(),
    "loose": _loose,
}


@pytest.mark.parametrize("form", SAVED)
def test_reads_records_as_people_save_them(compare, tmp_path, form):
    item = record("é", 8340, day=2)
    (tmp_path / "saved").write_bytes(SAVED[form](json.dumps(item, indent=2, ensure_ascii=False)))
    status, [row], _ = compare([record("é", 8340, threads=64)], tmp_path / "saved")
    assert (status, row["name"], row["new_us"], row["differences"]) == (0, "é", 8340, [])
    assert row["config_changes"] == ["kernel0_threads: 64 -> 128"]


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32", "cp1252"])
def test_another_encoding_is_named_with_its_cure(compare, tmp_path, encoding):
    (tmp_path / "saved").write_text(json.dumps(record("é", 1), ensure_ascii=False), encoding)
    status, rows, err = compare([record("é", 1)], tmp_path / "saved")
    assert (status, rows) == (2, [])
    assert "saved: is not text in UTF-8" in err
    assert "save it as UTF-8" in err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "damaged JSON"),
        (lambda text: "", "holds no KernelIndex record"),
        (lambda text: text.replace("v1alpha1", "v2"), "field 'apiVersion'"),
        (lambda text: text.replace("workloadDigest", "x"), "field 'spec.workloadDigest'"),
        (lambda text: text.replace('"median": 1000', '"median": -1'), "latencyNs.median' is -1"),
        (lambda text: text.replace("{}", "[" * 100000), "nested too deeply"),
    ],
)
def test_a_damaged_record_is_named(compare, tmp_path, damage, message):
    folder = write_records(tmp_path / "some", [record("b", 1)])
    (folder / "bad.record.json").write_text(damage(json.dumps(record("a", 1))))
    status, rows, err = compare([record("b", 1)], folder)
    assert (status, rows) == (2, [])
    assert "bad.record.json" in err
    assert message in err


def test_two_runs_of_one_build_pass_and_a_changed_config_shows(compare, tmp_path):
    command = [CASES / "edge/bmm.json", "--shard", "0/4", "--out"]
    for name in ("first", "second"):
        lines = run_jsonl(*command, tmp_path / name)
    status, rows, _ = compare(tmp_path / "first", tmp_path / "second")
    assert (status, len(rows)) == (0, sum("record" in line for line in lines))
    assert {(row["verdict"], *row["config_changes"], *row["differences"]) for row in rows} == {
        ("passed",)
    }
    (tmp_path / "add.txt").write_text(
        "Operator: aten.relu.default\ncnt: 1, ((T([4096], f32),), {})\n"
    )
    for threads in (64, 128):
        run_jsonl(
            tmp_path / "add.txt", f"--config=threads={threads}", "--out", tmp_path / str(threads)
        )
    _, [row], _ = compare(tmp_path / "64", tmp_path / "128")
    assert "kernel0_threads: 64 -> 128" in row["config_changes"]


def test_the_public_record_equals_its_pasted_copy(compare, data):
    path = data / "shufflenet-torch-compile.record.json"
    status, [row], _ = compare(path, data / "pasted/record.txt")
    assert (status, row["verdict"], row["new_us"], row["differences"]) == (0, "same", 8340, [])
    found = json.loads(path.read_text(encoding="utf-8"))
    assert digest(found["protocol"]) == found["run"]["spec"]["protocolDigest"]


def test_names_stay_text_in_every_format():
    names = ["=1+1", "+1", "-1", "@x", "\t=1", 'a,"b"\nc', "a;=1", "\x1b[2J\u202e", "\ud800"]
    rows = [{"name": name, "change": -1.5} for name in names]
    columns = [Column("name"), Column("change")]
    text = format_rows(rows, columns, "csv")
    assert '"a;=1",-1.5' in text
    cells = [row["name"] for row in csv.DictReader(io.StringIO(text))]
    assert cells == [*("'" + name for name in names[:5]), *names[5:-1], "\\ud800"]
    table = format_rows(rows, columns).splitlines()
    assert len(table) == len(rows) + 1
    assert all(line.isprintable() for line in table)
    assert [json.loads(line) for line in format_rows(rows, columns, "jsonl").splitlines()] == rows
    assert format_rows([{"x": [float("nan")]}], [], "jsonl") == '{"x": ["NaN"]}\n'


def test_the_manuals_records_pair_up_and_hold_its_figures(compare):
    docs = ROOT / "docs"
    status, (row,), _ = compare(
        *(docs / "records" / f"shufflenet-{who}.record.json" for who in ("reduce-overhead", "kb"))
    )
    assert (status, row["verdict"], row["differences"]) == (0, "faster", [])
    lines = (docs / "performance.md").read_text().splitlines()
    (line,) = (x for x in lines if x.startswith("| ShuffleNet, f32"))
    for cell in (round(row["old_us"]), round(row["new_us"])):
        assert f"| {cell} |" in line
    assert f"| {row['old_us'] / row['new_us']:.2f}x |" in line
