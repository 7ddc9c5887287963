"""Compares kb's results for rows of traces, shrunk, with those of PyTorch on the CPU.

kb-run dumps the tensors that it ran with. PyTorch computes in float64 from the same inputs, and
once more in their own types to tell the results' types.
"""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import kb
from kb_bench import aten, trace
from kb_bench.cases import Json
from kb_bench.check import traces

# On a GPU their statistics are float32, or are there at all, where the CPU's are not.
_DEVICE_DEPENDENT = ("aten.native_batch_norm", "aten.native_layer_norm")


def _load(folder: Path, role: str, entry: Json) -> torch.Tensor:
    name = re.sub("[^A-Za-z0-9]", "_", entry["name"])
    values = torch.from_numpy(np.load(folder / f"{role}.{name}.npy"))
    return values.to(getattr(torch, entry["dtype"]))


def _shrunk_call(row: trace.Row, line: Json, names: Sequence[str]) -> trace.Call:
    """Only whole numbers, which may be sizes, are taken from kb."""

    def resized(name: str, value: object) -> object:
        items = value if isinstance(value, list) else [value]
        given = line["attrs"].get(name)
        return given if all(type(item) is int for item in items) and given is not None else value

    args, kwargs = row.call()
    return (
        [resized(name, value) for name, value in zip(names, args, strict=False)],
        {name: resized(name, value) for name, value in kwargs.items()},
    )


def _difference(row: trace.Row, line: Json, names: Sequence[str], folder: Path) -> str:
    call = _shrunk_call(row, line, names)
    inputs = [_load(folder, "input", entry) for entry in line["inputs"]]
    gots = [_load(folder, "output", entry) for entry in line["outputs"]]
    wants = aten.reference(row.op, call, inputs, torch.float64)
    if len(gots) != len(wants):
        return f"has {len(gots)} results, should have {len(wants)}"
    dtypes = [None] * len(wants)
    # The CPU lacks some mixes of types.
    with contextlib.suppress(RuntimeError):
        results = aten.reference(row.op, call, inputs)
        dtypes = [getattr(result, "dtype", None) for result in results]
    for place, (got, want, dtype) in enumerate(zip(gots, wants, dtypes, strict=True)):
        is_statistic = place > 0 and row.name in _DEVICE_DEPENDENT
        if want is None or (is_statistic and want.numel() == 0):
            continue
        typed = want.to(got.dtype if is_statistic or dtype is None else dtype)
        if message := aten.difference(row.op, place, got, typed, inputs, call):
            return f"result {place}: {message}"
    return ""


def _check(rows: Sequence[trace.Row], max_work: float, *flags: str) -> list[Json]:
    names = {op: [p.name for p in each.parameters] for op, each in kb.operators().items()}
    with tempfile.TemporaryDirectory(prefix="kb-check-") as dump:
        lines = traces.run(rows, max_work, *flags, dump=Path(dump))
        for row, line in zip(rows, lines, strict=True):
            if line["status"] != "passed":
                continue
            try:
                parameters = names.get(row.op) or names[row.name]
                if message := _difference(row, line, parameters, Path(line["dump"])):
                    line.update(status="failed", message=f"unlike PyTorch: {message}")
            except (RuntimeError, IndexError, ValueError, AttributeError, OSError) as error:
                line.update(status="error", message=f"with PyTorch: {error}")
    return lines


def run(rows: Sequence[trace.Row], max_work: float) -> list[Json]:
    """Inputs have both signs, unless that leaves the operator's domain."""
    torch.set_num_threads(1)
    lines = _check(rows, max_work, "--signed")
    again = [place for place, line in enumerate(lines) if "finite" in line["message"]]
    for place, line in zip(again, _check([rows[i] for i in again], max_work), strict=True):
        lines[place] = line
    return lines
