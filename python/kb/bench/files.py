"""Inputs from case files, traces and graph files, which kb-run reads."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from kb import _kb_run
from kb._files import read_text
from kb._install import require
from kb.bench import arrays, gpu, harness
from kb.bench.inputs import Case, Input
from kb.errors import InvalidError
from kb.signatures import add_definitions
from kb.spec import ML_DTYPES, TensorSpec

PathName = str | os.PathLike[str]


def default_device() -> str | None:
    """PyTorch's name for where inputs go, or `None` for NumPy."""
    if find_spec("torch") is None:
        return None
    return gpu.DEVICE if gpu.is_usable() else "cpu"


def make_arrays(entries: Sequence[Mapping[str, Any]], device: str | None) -> tuple[Any, ...]:
    """From the field `inputs` of kb-run's line: PyTorch's on `device`, or NumPy's without one."""
    made = []
    for place, entry in enumerate(entries):
        spec = TensorSpec(entry["dtype"], entry["shape"], entry["strides"], entry["offset"])
        if device:
            require("torch")
            array = arrays.poisoned(spec, device).detach()
            base = array.untyped_storage().data_ptr()
        else:
            np = require("numpy")
            if spec.dtype in ML_DTYPES:
                require("ml_dtypes")  # It registers their names.
            dtype = np.dtype(spec.dtype)
            storage = np.empty(spec.storage_bytes, np.uint8)
            steps = [step * dtype.itemsize for step in spec.strides]
            offset = spec.offset * dtype.itemsize if storage.size else 0
            array, base = np.ndarray(spec.shape, dtype, storage, offset, steps), storage.ctypes.data
        if spec.storage_bytes:
            # A stored line may have no seeds.
            seeded = {**entry, "fill": {"seed": place, **entry["fill"]}}
            harness.fill(seeded, base, on_gpu=device not in (None, "cpu"))
        made.append(array)
    return tuple(made)


def case_of(line: Mapping[str, Any]) -> Case:
    """From a line of kb-run that has the field `inputs`."""
    case = Case(
        args=(),
        name=line["name"],
        bytes=line["bytes"],
        flops=line["flops"],
        op=line["op"],
        attrs=line["attrs"],
        calls=line["calls"],
        arithmetic_us=line.get("arithmetic_us"),
    )
    try:
        return replace(case, args=make_arrays(line["inputs"], default_device()))
    except (MemoryError, RuntimeError, ValueError, OverflowError) as error:
        return replace(case, refusal=("error", f"its inputs cannot be made: {error}"))


@dataclass(frozen=True)
class _Cases:
    arguments: tuple[str, ...]
    #: Of defined operators in this process, where a name that was defined before is "name@2".
    names: tuple[str, ...]

    def __iter__(self) -> Iterator[Input]:
        """kb-run stays a few cases ahead, so a long trace starts at once."""
        flags = ("--emit=op", "--format=jsonl", "--device=sim", "--db=none", "--jobs=1")
        with (
            tempfile.TemporaryFile() as stderr,
            _kb_run.start(*self.arguments, *flags, stderr=stderr) as process,
        ):
            try:
                for text in process.stdout or ():
                    yield self._case(json.loads(text))
                if (status := process.wait()) not in (0, 1):
                    stderr.seek(0)
                    said = stderr.read().decode(errors="replace").strip()[-2000:]
                    raise InvalidError(f"kb-run ended with status {status}: {said}")
            finally:
                process.kill()

    def _case(self, line: Mapping[str, Any]) -> Case:
        if "inputs" in line and line["status"] != "skipped":
            graph = line.get("emitted", "")
            for name in self.names:
                graph = graph.replace(f'kb.op "{name.partition("@")[0]}"', f'kb.op "{name}"')
            return replace(case_of(line), graph=graph, tf32="--tf32" in self.arguments)
        # A case that passes with no inputs is one that was refused as it asked.
        status = "skipped" if line["status"] in ("passed", "skipped") else "error"
        return Case((), line["name"], op=line["op"], refusal=(status, line["message"]))


def cases(
    *files: PathName,
    op: str | None = None,
    case: str | Sequence[str] = (),
    define: PathName | Sequence[PathName] = (),
    shrink: float | None = None,
    tf32: bool = False,
) -> Iterable[Input]:
    """Return the cases of case files, traces and graph files, as a benchmark's inputs.

    `op`, `case`, `define` and `tf32` are kb-run's flags. With `shrink`, a case that visits more
    elements than that is made smaller. The arrays are PyTorch's, on the GPU if there is one;
    without PyTorch they are NumPy's.
    """
    definitions = [define] if isinstance(define, str | os.PathLike) else define
    arguments = [
        *map(_kb_run.file_argument, files),
        *(f"--case={glob}" for glob in ([case] if isinstance(case, str) else case)),
        *(f"--define={os.fspath(path)}" for path in definitions),
        *([f"--op={op}"] if op else []),
        *([] if shrink is None else ["--shrink", f"--max-work={shrink}"]),
        *(["--tf32"] if tf32 else []),
    ]
    # An unusable file is reported now, and not after the others have been timed.
    listing = _kb_run.run(*arguments, "--list-cases")
    if listing.returncode != 0:
        raise InvalidError(listing.stderr.replace("kb-run: error: ", "").strip())
    sys.stderr.write(listing.stderr)
    names = tuple(
        signature.name
        for path in definitions
        for signature in add_definitions(read_text(path), os.fspath(path))
    )
    return _Cases(tuple(arguments), names)
