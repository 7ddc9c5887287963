"""kb agrees with ONNX's node tests and with PyTorch, and runs the public files and traces."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from helpers import CASES, DATA, ROOT, assert_all_passed, run_jsonl
from kb_bench import trace
from kb_bench.cases import sample
from kb_bench.check import onnx_tests, results, traces

TORCH_PYTHON = os.environ.get("KB_TORCH_PYTHON", str(ROOT / ".toolchain/torch/bin/python"))
ONNX_PASSES = 1669
PUBLIC_FILES = sorted(
    f"{path.parent.name}/{path.name}"
    for folder in ("edge", "casefiles")
    for path in (DATA / folder).glob("*.json")
)
# Compress.test.json wants these ignored, and edge/Compress.json wants them refused, as kb does.
TRUE_PAST_THE_END = {"extra_condition_ignored", "parallel_axis0_condition_extra_f32"}


def assert_none(problems):
    assert not problems, "\n".join(problems)


def test_onnx_node_tests():
    rows = onnx_tests.run()
    assert_none(results.problems(rows))
    assert results.count_passed(rows) >= ONNX_PASSES


@pytest.mark.parametrize("name", ["aten.txt", "aten-convolutions.txt"])
def test_aten_agrees_with_pytorch(tmp_path, name):
    if not Path(TORCH_PYTHON).is_file():
        pytest.skip("no PyTorch; run scripts/setup.sh torch, or set KB_TORCH_PYTHON")
    out = tmp_path / "rows.jsonl"
    command = [TORCH_PYTHON, "-m", "kb_bench.check", "pytorch", CASES / name, "--out", out]
    done = subprocess.run(command, cwd=ROOT / "python", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert_none(results.problems(rows, results.STATUSES[1:]))


def test_a_sample_of_the_public_traces(data):
    rows = trace.distinct([data / "traces"])
    convolutions = [row for row in rows if row.kind == "convolution"]
    others = [row for row in rows if row.kind != "convolution"]
    lines = traces.run(sample(others, 300) + sample(convolutions, 20), 2e4)
    assert_none(results.problems(lines))
    assert results.count_passed(lines) >= 0.98 * len(lines)


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_public_file(data, name):
    # A shrunk case loses its expected values, and the edge files are there for theirs.
    max_work = "10000000" if name.startswith("edge") else "100000"
    rows = run_jsonl(data / name, "--check-only", "--shrink", "--max-work", max_work)
    for row in rows:
        if row["name"] in TRUE_PAST_THE_END:
            assert "is true past" in row["message"]
    assert_all_passed([row for row in rows if row["name"] not in TRUE_PAST_THE_END])
