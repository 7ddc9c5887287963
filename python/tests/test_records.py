"""Records of `kb-run --out`, against the KernelIndex schemas and digests computed here."""

import hashlib
import json
import re
from decimal import Decimal

import numpy as np
import pytest

from helpers import (
    ON_GPU,
    ROOT,
    assert_all_passed,
    assert_fits_schemas,
    case,
    run_jsonl,
    tensor,
    write_cases,
)

LINKS = [
    ("run", ["implementationDigest"], "implementation"),
    ("run", ["workloadDigest"], "workload"),
    ("run", ["protocolDigest"], "protocol"),
    ("run", ["environmentDigest"], "environment"),
    ("workload", ["operationSpecDigest"], "operation"),
    ("implementation", ["operation", "specDigest"], "operation"),
]
ODD_NAME = '../<b>"é\n' + "長" * 300


def canonical(value):
    """RFC 8785, for documents whose keys are ASCII."""
    if isinstance(value, dict):
        return "{" + ",".join(f'"{key}":{canonical(value[key])}' for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, float):
        plain = value == 0 or 1e-6 <= abs(value) < 1e21
        return format(Decimal(repr(value + 0.0)).normalize(), "f" if plain else "e")
    return json.dumps(value, ensure_ascii=False)


def digest(document):
    identity = {key: document[key] for key in ("apiVersion", "kind", "spec")}
    return "sha256:" + hashlib.sha256(canonical(identity).encode()).hexdigest()


def read_records(folder):
    paths = sorted(folder.glob("*.json"))
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


def compress_case(name, kept):
    inputs = {"input": tensor(np.float32([1, 2, 3]), offset=1), "condition": np.bool([1, 0, 1])}
    output = tensor(np.float32(kept), tolerance=1e-7, relTolerance=1e-5)
    return case(name, inputs, {"output": output}, {"axis": 0})


@pytest.fixture
def records(tmp_path):
    """The records of one case that passes and one that fails, by status."""
    cases = [compress_case(ODD_NAME, [1, 3]), compress_case("wrong", [1, 4])]
    path = write_cases(tmp_path, "onnx.Compress", cases)
    run_jsonl(path, "--out", tmp_path / "out")
    found = {record["run"]["spec"]["status"]: record for record in read_records(tmp_path / "out")}
    assert set(found) == {"passed", "incorrect_numerical"}
    return found


def test_every_document_fits_its_schema(data, records):
    for record in records.values():
        assert_fits_schemas(record, data)


def test_digests_link_the_documents(records):
    for record in records.values():
        for source, keys, target in LINKS:
            value = record[source]["spec"]
            for key in keys:
                value = value[key]
            assert value == digest(record[target])


@pytest.mark.skipif(ON_GPU, reason="is about the simulator")
def test_a_simulated_run_has_its_config_and_no_time(records):
    record = records["passed"]
    assert not {"timing", "measurements"} & set(record["run"]["spec"])
    assert record["environment"]["spec"]["hardware"]["product"] == "simulator"
    build = record["implementation"]["spec"]["buildVariants"][0]["requirements"]
    assert build["launches"] == "1"
    assert int(build["kernel0_threads"]) % 32 == 0


def test_a_second_run_keeps_the_first_record(tmp_path):
    path = write_cases(tmp_path, "onnx.Compress", [compress_case("same", [1, 3])])
    run_jsonl(path, "--out", tmp_path / "out")
    [first] = read_records(tmp_path / "out")
    run_jsonl(path, "--out", tmp_path / "out")
    both = read_records(tmp_path / "out")
    assert len(both) == 2
    assert first in both
    assert len({record["run"]["spec"]["workloadDigest"] for record in both}) == 1


def test_the_examples_of_the_manual_pass_under_the_names_it_gives():
    manual = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```\w+\n.*?^```", manual, re.DOTALL | re.MULTILINE)
    assert len(examples) == 4
    for example in examples:
        rows = run_jsonl("-", "--check-only", input=example)
        assert_all_passed(rows)
        assert rows[0]["name"] in manual


def test_a_defined_operator_is_known_by_its_text_and_not_its_layout(tmp_path):
    path = write_cases(
        tmp_path, "mine", [case("zero", {"x": np.float32([0])}, {"y": np.float32([0])})]
    )
    digests = []
    for body in ("y[i] = 2 * x[i]", "y[ i ]=2*x[i]  # doubled", "y[i] = 3 * x[i]"):
        text = f"op mine(x: [N]) -> y: [N]\n  {body}\n"
        (row,) = run_jsonl(path, "--define", "-", "--out", tmp_path / "out", input=text)
        with open(row["record"], encoding="utf-8") as file:
            digests.append(json.load(file)["run"]["spec"]["workloadDigest"])
    assert digests[0] == digests[1] != digests[2]
