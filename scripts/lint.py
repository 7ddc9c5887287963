"""Checks formatting, layering, clang-tidy, ruff and mypy, and prints only the findings."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import layering
from includes import ROOT
from tidy import Tidy

CHECKS = ("format", "layering", "ruff", "mypy", "tidy")
RUFF = (sys.executable, "-m", "ruff")


def list_files(paths: Sequence[Path]) -> list[Path]:
    """The files at or under `paths` that git tracks or would track."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *(p.resolve() for p in paths)], cwd=ROOT, text=True)
    return sorted({ROOT / name for name in names.split("\0") if (ROOT / name).is_file()})


def run_tool(command: Sequence[str], files: Sequence[Path]) -> list[str]:
    """Return the tool's output if it fails."""
    if not files:
        return []
    names = [str(path.relative_to(ROOT)) for path in files]
    done = subprocess.run([*command, *names], cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return []
    return [(done.stdout + done.stderr).strip() or f"{command[0]} failed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; by default all")
    parser.add_argument("--format", action="store_true", help="reformat the files instead")
    parser.add_argument("--only", action="append", choices=CHECKS, help="may be repeated")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    args = parser.parse_args()
    for path in args.paths:
        if not path.exists():
            parser.error(f"{path} does not exist")

    files = list_files(args.paths)
    cxx = [path for path in files if path.suffix in (".h", ".cpp", ".cu")]
    python = [path for path in files if path.suffix == ".py"]
    typed = [path for path in python if not {"test", "tests"} & set(path.relative_to(ROOT).parts)]

    def reformat() -> list[str]:
        return (
            run_tool(["clang-format", "-i"], cxx)
            + run_tool([*RUFF, "check", "--select=I", "--fix"], python)
            + run_tool([*RUFF, "format"], python)
        )

    def check_format() -> list[str]:
        clang_format = ["clang-format", "--dry-run", "-Werror", "--ferror-limit=1"]
        return run_tool(clang_format, cxx) + run_tool([*RUFF, "format", "--check"], python)

    steps: dict[str, Callable[[], Iterable[str]]] = {
        "reformat": reformat,
        "format": check_format,
        "layering": lambda: [finding for path in cxx for finding in layering.check(path)],
        "ruff": lambda: run_tool([*RUFF, "check", "--output-format=concise"], python),
        "mypy": lambda: run_tool([sys.executable, "-m", "mypy"], typed),
        "tidy": lambda: Tidy(args.build.resolve()).check(cxx, args.jobs),
    }
    status = 0
    for name in ["reformat"] if args.format else args.only or CHECKS:
        for finding in steps[name]():
            print(finding, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
