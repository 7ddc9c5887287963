"""`kb report`, and its page in a real browser."""

import json
import shutil

import numpy as np
import pytest

import browser as chromium
from helpers import case, kb_run, write_cases
from results_helpers import kb, record, write_records

HOSTILE = [
    "</script><script>document.title='taken'</script>",
    "<img src=x onerror=\"document.title='taken'\">",
    "\"'><svg onload=document.title='taken'>&amp;",
    "</pre></title></style><!--",
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not chromium.PROGRAM:
        pytest.skip("no Chromium; run scripts/setup.sh browser")
    with chromium.Browser(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def show(browser, capsys):
    def open_report(folder):
        status, out, err = kb(capsys, "report", folder)
        assert (status, out, err) == (0, f"{folder}/report.html\n", "")
        browser.open(folder / "report.html")
        return browser

    yield open_report
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    assert len(browser.seen("Network.requestWillBeSent")) == 1


def timed(name, us, **fields):
    """A line of kb-run for a megabyte and 10 million flops, on roofs of 1 TB/s and 20 TFLOP/s."""
    curve = [
        {"seconds": 1, "trials": 1, "best_us": 2 * us},
        {"seconds": 2, "trials": 5, "best_us": us},
    ]
    return {
        **{"name": name, "op": "aten.bmm", "device": "cuda:0", "status": "passed"},
        **{"latency_us": us, "default_latency_us": 2 * us, "bytes": 1e6, "flops": 1e7},
        **{"floor_us": 1, "stream_us": 1, "arithmetic_us": 0.5, "format_version": 1},
        "tuning": {"seconds": 3, "trials": 9, "default_us": 2 * us, "best_us": us, "curve": curve},
        **fields,
    }


def write_lines(folder, lines):
    (folder / "run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_sorts_numbers_as_numbers_with_empty_cells_last_and_filters(show, tmp_path):
    broken = {"name": "case 3", "op": "aten.mm", "status": "failed", "format_version": 1}
    lines = [timed("case 10", 9), broken, timed("case 2", 1200), timed("case 1", 80)]
    page = show(write_lines(tmp_path, lines))

    def order():
        return [int(text.split()[1]) for text in page.texts("#cases td:first-child")]

    assert order() == [10, 3, 2, 1]
    for heading, expected in [
        ("Time", [10, 1, 2, 3]),
        ("Time", [2, 1, 10, 3]),
        ("Case", [1, 2, 3, 10]),
    ]:
        page.click("#cases th", heading)
        assert order() == expected
    page.click("#filter")
    page.send("Input.insertText", text="FAILED mm")
    assert order() == [3]


def test_charts_show_the_figures(show, tmp_path):
    page = show(write_lines(tmp_path, [timed("at the floor", 1), timed("slow", 4)]))
    assert page.texts(".tile b") == ["2 of 2", "2.00x", "50%"]
    assert page.texts("#speed-ups .number") == ["2.00x", "2.00x", "100%", "25%"]
    hints = page.evaluate("[...document.querySelectorAll('circle')].map((e) => e.textContent)")
    assert "slow: 2.50 TFLOP/s at 10 flops a byte" in hints
    assert "slow: 250 GB/s at 1 M bytes" in hints
    assert "trial 5: 4 µs" in hints
    on_roof = page.evaluate(
        "[...document.querySelector('#roofline svg').querySelectorAll('circle')].map((e) =>"
        "document.querySelector('.roof').isPointInStroke("
        "new DOMPoint(e.cx.baseVal.value, e.cy.baseVal.value)))"
    )
    assert on_roof == [True, False]


def test_benchmarks_and_records_have_speed_ups_over_their_rivals(show, tmp_path):
    common = {"format_version": 1, "benchmark": "add", "input": "1k", "status": "passed"}
    lines = [
        {**common, "implementation": "eager", "baseline": True, "latency_us": 6, "speedup": 1},
        {**common, "implementation": "mine", "latency_us": 2, "speedup": 3, "metrics": {"w": 7}},
    ]
    write_records(tmp_path, [record("net", 4), record("net", 10, source="inductor")])
    page = show(write_lines(tmp_path, lines))
    assert page.texts("#speed-ups figcaption") == [
        "mine over eager: 3.00x in geometric mean",
        "kb over inductor: 2.50x in geometric mean",
    ]
    assert page.texts("#cases th")[-1] == "w"
    assert page.texts("#cases td:last-child") == ["", "7", "", ""]


def test_names_stay_text(show, tmp_path):
    lines = [
        timed(
            text, 2, op=text, device=text, kernels=[dict.fromkeys(("name", "config", "ptx"), text)]
        )
        for text in HOSTILE
    ]
    page = show(write_lines(tmp_path, lines))
    assert page.texts("#cases td:first-child") == HOSTILE
    assert (
        page.evaluate("[...document.querySelectorAll('pre')].map((e) => e.textContent)") == HOSTILE
    )
    assert page.evaluate("[document.title, document.scripts.length, document.images.length]") == [
        "kb results",
        1,
        0,
    ]


def test_a_simulated_run_shows_each_case_once_with_its_curve_config_and_ptx(show, tmp_path):
    x = np.arange(-300, 300, dtype=np.float32)
    cases = [case(HOSTILE[0], {"X": x}, {"Y": np.maximum(x, 0)}), case("wrong", {"X": x}, {"Y": x})]
    cases.append({**cases[1], "name": "odd", "inputs": {"X": {"dtype": "complex64", "shape": [1]}}})
    path = write_cases(tmp_path, "onnx.Relu", cases)
    flags = ["--device=sim", "--tune", "--config=threads=64", "--budget=300", "--format=jsonl"]
    done = kb_run(path, *flags, "--out", tmp_path / "out")
    (tmp_path / "out/saved.jsonl").write_text(done.stdout)
    page = show(shutil.move(tmp_path / "out", tmp_path / "moved"))

    assert sorted(page.texts("#cases .status")) == ["failed", "passed", "unsupported"]
    assert page.texts("header .note") == [
        "simulator (simulated_sm_90). These results were checked, not timed."
    ]
    assert not any("µs" in text for text in page.texts("#cases th, svg text"))
    assert "best score" in page.texts("#tuning-curves svg text")
    assert page.texts("pre") == []
    page.click("#cases a", HOSTILE[0])
    assert "threads=64" in page.texts(".knobs code")
    page.click(".ptx summary")
    [ptx] = page.texts("pre")
    assert ".target sm_90a" in ptx


def test_a_damaged_file_is_named_and_the_rest_is_shown(tmp_path, capsys):
    assert kb(capsys, "report", tmp_path)[0] == 2
    whole = json.dumps(timed("whole", 1))
    (tmp_path / "killed.jsonl").write_text(f"{whole}\n{whole[:-30]}")
    (tmp_path / "later.jsonl").write_text(json.dumps(timed("later", 1, format_version=2)))
    status, _, err = kb(capsys, "report", tmp_path, "--out", tmp_path / "page.html")
    assert status == 1
    assert "killed.jsonl: line 2" in err
    assert "later.jsonl: field 'format_version' is 2" in err
    assert ">whole<" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_no_value_of_any_field_breaks_the_page(tmp_path, capsys):
    good = timed("a", 2, kernels=[{"ptx": "x"}], profile=[{"share": 1}], record="0.record.json")
    odd = [None, 0, -1, 1e-90, 1e90, 10**400, float("nan"), "\ud800\0", [], [[1]], {"a": {}}, True]
    lines = [good | {key: value} for key in good.keys() - {"format_version"} for value in odd]
    lines += [good | {"tuning": good["tuning"] | {k: v}} for k in good["tuning"] for v in odd]
    assert kb(capsys, "report", write_lines(tmp_path, lines))[0] == 0
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('class="case"') > 150
