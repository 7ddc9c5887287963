"""The edge cases pass with the default config, and with others from the knob space."""

import os

import pytest

from helpers import CASES, assert_all_passed, run_jsonl

# "all" checks the whole knob space, which takes too long for CI.
CONFIGS = os.environ.get("KB_TEST_CONFIGS", "3")
OPERATORS = sorted(path.name for path in (CASES / "edge").iterdir())
# Only a GPU gets through these in reasonable time.
TOO_LARGE = {"output-past-2p31"}


def check(path, *flags):
    rows = run_jsonl(path, "--check-only", *flags)
    rows = [row for row in rows if row["status"] != "skipped" or row["name"] not in TOO_LARGE]
    assert_all_passed(rows)
    return rows


@pytest.mark.parametrize("name", OPERATORS)
def test_other_configs(name):
    limit = [] if CONFIGS == "all" else ["--max-configs", CONFIGS]
    rows = check(CASES / "edge" / name, "--all-configs", *limit)
    assert any(row.get("configs_checked", 0) > 1 for row in rows)


@pytest.mark.parametrize("name", sorted(set(OPERATORS) - {"integers.json"}))
def test_public_file_with_threads_reversed(data, name):
    check(data / "edge" / name, "--sim-reverse")
