"""Checks what each folder of lib/ and include/kb/ may know."""

import re
from collections.abc import Iterator
from pathlib import Path

from includes import ROOT, included_names, reachable, resolve

# A folder may include these folders, and whatever they may include.
USES: dict[str, tuple[str, ...]] = {
    "Support": (),
    "Program": ("Support",),
    "Runtime": ("Program",),
    "CAPI": ("Driver",),
    "Export": ("Runtime",),
    "Dialect": ("Support",),
    "Analysis": ("Dialect",),
    "Ops": ("Analysis",),
    "Emit": ("Analysis",),
    "Tile": ("Emit",),
    "Schedules": ("Tile",),
    "Transforms": ("Ops", "Schedules"),
    "Conversion": ("Transforms", "Program"),
    "Target": ("Conversion",),
    "Compiler": ("Target",),
    "BenchIR": ("Compiler",),
    "Workload": ("Ops",),
    "Record": ("Workload",),
    "Bench": ("BenchIR", "Runtime", "Workload"),
    "Tune": ("Bench",),
    "Driver": ("Tune", "Record", "Export"),
}
# The compiler's libraries.
SEES_MLIR = {
    "Dialect",
    "Analysis",
    "Ops",
    "Emit",
    "Tile",
    "Schedules",
    "Transforms",
    "Conversion",
    "Target",
    "Compiler",
    "BenchIR",
}
# The definitions, and the folders that deal in users' files and flags.
NAMES_OPERATORS = {"Ops", "Workload", "Record", "Driver"}

_OPERATOR = re.compile(r"\bonnx\.[A-Z]\w*|\baten\.\w+|(?i:col2im)")


def _allowed(layer: str) -> set[str]:
    return {layer}.union(*map(_allowed, USES[layer]))


def _layer_of(path: Path, root: Path) -> str | None:
    for base in (root / "lib", root / "include" / "kb"):
        if path.parent != base and path.is_relative_to(base):
            return path.relative_to(base).parts[0]
    return None


def _brings_mlir(header: Path, folders: list[Path]) -> bool:
    files = reachable(header, folders)
    return any(name.startswith("mlir/") for file in files for _, name in included_names(file))


def check(path: Path, root: Path = ROOT) -> Iterator[str]:
    """Yield the findings in one C++ file."""
    layer = _layer_of(path, root)
    if layer is None:
        return
    where = path.relative_to(root)
    if layer not in USES:
        yield f"{where}:1: the folder {layer} is not in USES, in scripts/layering.py"
        return
    folders = [root / "include"]
    for number, name in included_names(path):
        header = resolve(name, path, folders)
        used = _layer_of(header or root / "include" / name, root)
        if used and used not in _allowed(layer):
            yield f"{where}:{number}: {layer} must not include {used}"
        if layer not in SEES_MLIR and (
            name.startswith("mlir/") or (header and _brings_mlir(header, folders))
        ):
            yield f"{where}:{number}: {name} brings MLIR into {layer}, outside the compiler"
    if layer not in NAMES_OPERATORS:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if found := _OPERATOR.search(line.partition("//")[0]):
                yield f"{where}:{number}: {layer} must not name the operator {found[0]}"
