"""Running kb-run, and writing case files from NumPy arrays.

x = np.float32([-1, 2])
check_cases(tmp_path, "onnx.Relu", [case("small", {"X": x}, {"Y": np.maximum(x, 0)})])
"""

import json
import math
import os
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KB_BUILD", ROOT / "build")).absolute()
CASES = ROOT / "cases"
DATA = Path(os.environ.get("KB_DATA", ROOT.parent / "shared" / "data")).absolute()
KB_RUN = BUILD / "bin" / "kb-run"
KB_OPT = BUILD / "bin" / "kb-opt"
ON_GPU = bool(os.environ.get("KB_TEST_GPU"))
DEVICE = "cuda" if ON_GPU else "sim"

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]


def kb_run(*args, timeout_s=900, **options):
    """Run kb-run with GPUs hidden, unless KB_TEST_GPU is set. Returns the finished process."""
    env = dict(options.pop("env", os.environ))
    if not ON_GPU:
        env["CUDA_VISIBLE_DEVICES"] = ""
    command = [str(word) for word in (KB_RUN, *args)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=timeout_s, env=env, check=False, **options
    )


def run_jsonl(*args, **options):
    """Return kb-run's lines as dicts. Cases may fail; a crash or a refused command may not."""
    done = kb_run(*args, "--format", "jsonl", **options)
    assert done.returncode in (0, 1), f"exit status {done.returncode}\n{done.stderr}"
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_all_passed(rows, cases=None):
    """There are rows, all passed, and they cover exactly `cases` if those are given."""
    assert rows, "kb-run reported no case"
    bad = [row for row in rows if row["status"] != "passed"]
    assert not bad, "\n".join(
        f"{row['name']} [{row.get('config')}]: {row['status']}: {row['message']}" for row in bad
    )
    if cases is not None:
        assert {row["name"] for row in rows} == {entry["name"] for entry in cases}


def assert_fits_schemas(record, data):
    """A record has KernelIndex's seven documents, and each is valid."""
    import jsonschema  # It is slow to import, and few tests need it.

    assert len({document["kind"] for document in record.values()}) == 7
    for document in record.values():
        name = re.sub(r"(?<!^)(?=[A-Z])", "-", document["kind"]).lower()
        schema = data / "kernelindex" / f"{name}.v1alpha1.schema.json"
        jsonschema.validate(document, json.loads(schema.read_text(encoding="utf-8")))


def tensor(array, **fields):
    """A case file's tensor. `fields` may be strides, offset, tolerance or relTolerance."""
    array = np.asarray(array)
    flat = array.ravel()
    if array.dtype.kind in "biu":
        values = [int(value) for value in flat]
    else:
        values = [_float_value(value) for value in flat.astype(np.float64).tolist()]
    return {
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "data": {"kind": "values", "values": values},
        **fields,
    }


def _float_value(value):
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


def case(name, inputs, outputs, attrs=None, **fields):
    """A case. Each input and expected output is an array, or a dict from `tensor`."""

    def tensors(named):
        return {key: t if isinstance(t, dict) else tensor(t) for key, t in named.items()}

    entry = {"name": name, "inputs": tensors(inputs), "outputs": tensors(outputs), **fields}
    return {**entry, "attrs": attrs} if attrs else entry


def write_cases(folder, op, cases):
    """Write `cases` of the operator `op`, such as "onnx.Relu", into `folder`. Returns the path."""
    path = Path(folder) / f"{op.replace('.', '-')}.json"
    path.write_text(json.dumps({"op": op, "cases": cases}))
    return path


def random_layout(rng, shape):
    """Strides and an offset for `tensor`: axes in any order, with gaps, and no overlap."""
    strides, step = [0] * len(shape), int(rng.choice([1, 1, 1, 2]))
    for axis in rng.permutation(len(shape)):
        strides[axis] = step
        step = step * max(int(shape[axis]), 1) + int(rng.choice([0, 0, 1, 3, 8]))
    return {"strides": strides, "offset": int(rng.choice([0, 0, 1, 2, 3, 8]))}


def draw(rng, shape, dtype):
    """Small whole numbers, whose sums and products are exact in any order."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.3)
    return np.asarray(rng.integers(0 if dtype.kind == "u" else -3, 4, shape)).astype(dtype)


def check_cases(folder, op, cases, *flags):
    """Require that kb-run passes every one of `cases`. Returns its rows."""
    rows = run_jsonl(write_cases(folder, op, cases), "--check-only", *flags)
    assert_all_passed(rows, cases)
    return rows
