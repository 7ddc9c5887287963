"""The PTX of a user's kernel, and the parameters that it declares."""

import numbers
import operator
import os
import re
import shutil
import struct
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kb._arrays import library_name
from kb._files import read_text
from kb.bench import arrays
from kb.errors import InvalidError, NotInstalledError

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?")
_TYPE = re.compile(r"\.([busf])(8|16|32|64)\b[^\[]*(?:\[(\d+)\])?")


def nvcc() -> str:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    found = shutil.which("nvcc") or shutil.which(f"{home}/bin/nvcc")
    if not found:
        raise NotInstalledError("this needs nvcc: install the CUDA toolkit, and set CUDA_HOME")
    return found


def read(path: Path, arch: str, flags: Sequence[str]) -> str:
    if path.suffix != ".cu":
        return read_text(path)
    command = [nvcc(), "-ptx", f"-arch={arch}", *flags, "-o", "-", f"./{path.name}"]
    done = subprocess.run(
        command, cwd=path.parent, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != 0:
        raise InvalidError(f"nvcc failed: {done.stderr.strip()}")
    return done.stdout


@dataclass(frozen=True)
class _Parameter:
    #: PTX's letter: bits, unsigned, signed or float.
    kind: str
    size_bytes: int

    def pack(self, value: Any) -> bytes:
        if isinstance(value, numbers.Real) and hasattr(value, "item"):
            # NumPy's numbers take the declared type too.
            value = value.item()
        if arrays.is_on_gpu(value) or value is None:
            packed = struct.pack("<Q", 0 if value is None else arrays.to_torch(value).data_ptr())
        elif library_name(value) == "torch":
            raise ValueError("it is a tensor on the host")
        elif hasattr(value, "tobytes") or isinstance(value, bytes):
            packed = value if isinstance(value, bytes) else value.tobytes()
        elif self.kind == "f" or (self.kind == "b" and isinstance(value, float)):
            packed = struct.pack({2: "<e", 4: "<f"}.get(self.size_bytes, "<d"), value)
        else:
            # C's `int` is declared unsigned in PTX.
            packed = operator.index(value).to_bytes(self.size_bytes, "little", signed=value < 0)
        if len(packed) != self.size_bytes:
            raise ValueError(f"it has {len(packed)} bytes")
        return packed


@dataclass(frozen=True)
class Entry:
    name: str
    parameters: tuple[_Parameter, ...]

    def pack(self, values: Sequence[Any]) -> list[bytes]:
        """The driver checks nothing, so a wrong argument would be a fault or a crash."""
        if len(values) != len(self.parameters):
            raise InvalidError(
                f"{self.name} takes {len(self.parameters)} arguments, and gets {len(values)}"
            )
        packed = []
        for place, (parameter, value) in enumerate(zip(self.parameters, values, strict=True)):
            try:
                packed.append(parameter.pack(value))
            except (TypeError, ValueError, OverflowError, struct.error) as error:
                kind = f"{parameter.kind}{8 * parameter.size_bytes}"
                raise InvalidError(
                    f"argument {place} of {self.name} is no {kind}: {error}"
                ) from None
        return packed


def find_entry(ptx: str, name: str | None) -> Entry:
    """A C++ kernel goes by its plain name too, and a file's only kernel needs none."""
    entries = dict(_ENTRY.findall(_COMMENT.sub("", ptx)))
    mangled = [e for e in entries if not name or (e[:2] == "_Z" and f"{len(name)}{name}" in e)]
    found = [name] if name in entries else mangled
    if len(found) != 1:
        raise InvalidError(f"name is {name!r}, must be one of the kernels {list(entries)}")
    parameters = tuple(
        _Parameter(kind, int(bits) // 8 * int(count or 1))
        for declared in entries[found[0]].split(",")
        for kind, bits, count in _TYPE.findall(declared)[:1]
    )
    return Entry(str(found[0]), parameters)
