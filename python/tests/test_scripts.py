"""CI's own checks fail when they should."""

import pytest

import layering
from run_tests import count_results


def findings(root, path, text):
    files = {"include/kb/Ops/Builder.h": '#include "mlir/IR/Value.h"', "lib/Tune/Own.h": ""}
    for name, content in {**files, path: text}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return list(layering.check(root / path, root))


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("lib/Transforms/A/A.cpp", '#include "kb/Tune/Tuner.h"', "must not include Tune"),
        ("lib/Bench/A.cpp", '#include "../Tune/Own.h"', "must not include Tune"),
        ("include/kb/Tune/A.h", '#include "mlir/IR/Value.h"', "brings MLIR into Tune"),
        ("lib/Workload/A.cpp", '#include "kb/Ops/Builder.h"', "brings MLIR into Workload"),
        ("lib/Transforms/A.cpp", 'if (name == "aten.bmm")', "the operator aten.bmm"),
        ("lib/New/A.cpp", "", "is not in USES"),
    ],
)
def test_layering_reports(tmp_path, path, text, message):
    (finding,) = findings(tmp_path, path, text)
    assert finding.startswith(f"{path}:1: ")
    assert message in finding


def test_layering_allows_lower_folders_and_comments(tmp_path):
    text = '#include "kb/Support/Error.h"\n#include "kb/Ops/Builder.h" // as for onnx.Relu'
    assert findings(tmp_path, "lib/Transforms/A.cpp", text) == []


@pytest.mark.parametrize(
    ("tests", "status", "expected"),
    [
        ("<testcase/><testcase><skipped/></testcase>", 0, {"passed": 1, "skipped": 1}),
        ("<testcase><failure/></testcase><testcase><error/></testcase>", 1, {"failed": 2}),
        ("<testcase/>", 139, {"passed": 1, "failed": 1}),
        ("", 0, {"failed": 1}),
        ("<cut short", 0, {"failed": 1}),
    ],
)
def test_a_suite_is_counted(tmp_path, tests, status, expected):
    (tmp_path / "report.xml").write_text(f"<testsuite>{tests}</testsuite>")
    assert count_results(tmp_path / "report.xml", status) == expected
