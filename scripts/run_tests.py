"""Runs the lit, unit and pytest suites of a finished build, and adds up their results."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
# A hang must end as a failure, with the other suites' results intact.
SUITE_TIMEOUT_S = 1800
TORCH_TESTS = "python/tests/torch_tests"
TORCH_PYTHON = os.environ.get("KB_TORCH_PYTHON", str(ROOT / ".toolchain/torch/bin/python"))


@dataclass
class Suite:
    name: str
    command: list[str]
    # Followed by a path, this makes the command write JUnit XML there.
    report_flag: str


def find_suites(build: Path, jobs: int) -> list[Suite]:
    """The longest come first."""
    python = Path(sys.executable)
    pytest = [str(python), "-m", "pytest", "-q", "-n", str(jobs), "--dist", "worksteal"]
    lit = [str(python.with_name("lit")), "-sv", "-j", str(jobs), str(build / "test")]
    pytest.append(f"--ignore={TORCH_TESTS}")
    suites = [Suite("pytest", pytest, "--junitxml="), Suite("lit", lit, "--xunit-xml-output=")]
    if Path(TORCH_PYTHON).is_file():
        # A handler on its loggers would make PyTorch write out a trace of all that it compiles.
        with_torch = [TORCH_PYTHON, "-m", "pytest", "-q", "-p", "no:logging", TORCH_TESTS]
        suites.insert(0, Suite("torch", with_torch, "--junitxml="))
    else:
        print("torch: skipped; run scripts/setup.sh torch, or set KB_TORCH_PYTHON", flush=True)
    for path in sorted(build.glob("bin/kb-test-*")):
        suites.append(Suite(path.name, [str(path), "--gtest_brief=1"], "--gtest_output=xml:"))
    return suites


def count_results(report: Path, exit_status: int) -> Counter[str]:
    """A suite that crashed, or ran nothing, counts as one failure whatever it reported."""
    counts: Counter[str] = Counter()
    try:
        tests = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        tests = []
    for test in tests:
        tags = {child.tag for child in test}
        if tags & {"failure", "error"}:
            counts["failed"] += 1
        elif "skipped" in tags or test.get("status") == "notrun":
            counts["skipped"] += 1
        else:
            counts["passed"] += 1
    if (exit_status != 0 or not tests) and not counts["failed"]:
        counts["failed"] = 1
    return counts


def run_suite(suite: Suite, build: Path) -> Counter[str]:
    with tempfile.TemporaryDirectory(prefix="kb-test-") as scratch:
        report, log = Path(scratch, "report.xml"), Path(scratch, "log")
        with log.open("w") as output:
            status = subprocess.call(
                ["timeout", str(SUITE_TIMEOUT_S), *suite.command, f"{suite.report_flag}{report}"],
                cwd=ROOT,
                env={**os.environ, "KB_BUILD": str(build), "KB_DB": f"{scratch}/tuning.sqlite"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        counts = count_results(report, status)
        line = f"{suite.name}: " + ", ".join(f"{kind} {n}" for kind, n in sorted(counts.items()))
        if counts["failed"]:
            line = f"{log.read_text(errors='replace')}\n{line} (exit status {status})"
    print(line, flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    args = parser.parse_args()
    build = args.build.resolve()
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda suite: run_suite(suite, build), find_suites(build, args.jobs))
        total = sum(results, Counter[str]())
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
