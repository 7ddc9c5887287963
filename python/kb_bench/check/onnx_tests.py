"""Runs ONNX's node tests. They are converted once, into the build folder."""

import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path

from kb import UnsupportedError, tool_path
from kb_bench.cases import Json
from kb_bench.check.results import kb_run, past_crashes
from kb_bench.trace import select


def _write_cases(folder: Path) -> None:
    """A file for each operator and one for its expansions, and an index of all tests."""
    from onnx.backend.test.case.node import collect_testcases

    from kb_bench.check.onnx_cases import Disputed, convert

    tests = {test.name: test for test in collect_testcases(None)}
    files: dict[str, list[Json]] = {}
    index = []
    for name, test in tests.items():
        model = tests.get(name.partition("_expanded")[0], test).model
        assert model is not None
        op = "onnx." + model.graph.node[-1].op_type + (".expanded" if "_expanded" in name else "")
        index.append({"name": name, "op": op})
        try:
            case = convert(test)
        except UnsupportedError as reason:
            index[-1].update(status="unsupported", message=str(reason))
        except Disputed as reason:
            index[-1].update(status="skipped", message=str(reason))
        else:
            files.setdefault(op, []).append(case)
    for op, cases in files.items():
        content = {"op": op.removesuffix(".expanded"), "cases": cases}
        (folder / f"{op}.json").write_text(json.dumps(content))
    (folder / "index").write_text(json.dumps(index))


def case_folder() -> Path:
    root = Path(__file__).parents[2]
    paths = sorted([*root.glob("kb_bench/check/onnx_*"), *root.glob("kb/onnx/*.py")])
    sources = b"".join(path.read_bytes() for path in paths)
    digest = hashlib.sha256(sources).hexdigest()[:8]
    build = tool_path("kb-run").parents[1]
    folder = build / "onnx-node" / f"{metadata.version('onnx')}-{digest}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(dir=folder.parent)
        with warnings.catch_warnings(action="ignore"):
            _write_cases(Path(draft))
        try:
            os.rename(draft, folder)
        except OSError:
            # Another process may have been quicker.
            if not folder.is_dir():
                raise
    return folder


def _run(folder: Path, tests: Sequence[Json]) -> tuple[dict[int, Json], str]:
    files = sorted({folder / f"{test['op']}.json" for test in tests})
    rows, crash = kb_run([*files, *(f"--case={test['name']}" for test in tests)])
    places = {test["name"]: place for place, test in enumerate(tests)}
    return {places[row["name"]]: row for row in rows}, crash


def run(ops: Sequence[str] = (), shard: tuple[int, int] = (0, 1)) -> list[Json]:
    """A row for each test. `ops` may hold "Softmax", "Softmax.expanded" or "expanded"."""
    folder = case_folder()
    index = json.loads((folder / "index").read_text())[shard[0] :: shard[1]]
    tests = [
        test
        for test in index
        if select(test["op"], ops) or ("expanded" in ops and test["op"].endswith(".expanded"))
    ]
    rows = iter(past_crashes(partial(_run, folder), [t for t in tests if "status" not in t]))
    return [test if "status" in test else {**next(rows), **test} for test in tests]
