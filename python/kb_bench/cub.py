"""Builds and calls cub_select.cu."""

import ctypes
import hashlib
import math
import os
import subprocess
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

from kb.bench.ptx import nvcc
from kb_bench.cases import Case

SOURCE = Path(__file__).with_name("cub_select.cu")
ROW_BYTES = (1, 2, 4, 8, 12, 16)


def as_rows(case: Case, element_bytes: int) -> tuple[int, tuple[int, ...], int] | None:
    """The case as (rows, shape of a row, bytes of a row), or None if CUB cannot take it."""
    data, condition = case.inputs
    axis = case.attrs.get("axis")
    if axis not in (None, 0, -len(data.shape)):
        return None
    length, *row_shape = (data.elements,) if axis is None else data.shape
    row_bytes = math.prod(row_shape) * element_bytes
    rows = min(length, condition.elements)
    if not (data.is_contiguous and condition.is_contiguous and 0 < rows < 2**31):
        return None
    if row_bytes not in ROW_BYTES or data.offset * element_bytes % row_bytes:
        return None
    return rows, tuple(row_shape), row_bytes


def build(arch: str = "native", library: Path | None = None) -> Path:
    """Compile to `library`, or else to the user's cache unless it is there already."""
    if library is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]
        library = cache / "kb" / f"cub-{arch}-{digest}.so"
        if library.exists():
            return library
    library.parent.mkdir(parents=True, exist_ok=True)
    partial = library.with_suffix(f".{os.getpid()}.so").absolute()
    flags = ["-O3", "-std=c++17", f"-arch={arch}", "-shared", "-Xcompiler=-fPIC"]
    done = subprocess.run(
        [nvcc(), *flags, SOURCE, "-o", partial], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"nvcc failed: {done.stderr.strip()}")
    partial.replace(library)
    return library


class Select:
    def __init__(self, library: Path, rows: int, row_bytes: int) -> None:
        self._function = ctypes.CDLL(str(library.absolute())).select_rows
        self._function.argtypes = [POINTER(c_void_p), POINTER(c_size_t), c_int, c_int, c_void_p]
        self._function.restype = c_char_p
        self._sizes = (rows, row_bytes)
        self._scratch_bytes = c_size_t(0)
        self([0] * 5, 0)
        self.scratch_bytes = max(self._scratch_bytes.value, 1)

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        """`addresses` are those of scratch, data, flags, result and count."""
        buffers = (c_void_p * len(addresses))(*addresses)
        if error := self._function(buffers, byref(self._scratch_bytes), *self._sizes, stream):
            raise RuntimeError(f"CUB: {error.decode()}")
