"""Makes an installed kb stand alone: it adds the shared libraries that a host may lack, and the
notices of all that it ships from others.

    vendor.py PREFIX FILE...    the files that were built in, such as LLVM's archives
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_SYSTEM = re.compile(r"ld-linux|lib(c|m|dl|pthread|rt|kb.*)\.so")


def _output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def add_libraries(prefix: Path) -> list[Path]:
    """Return the originals of the copies.

    The loader keeps one library of each name in a process. So each copy gets a name of its own,
    or kb's SQLite would become Python's too.
    """
    binaries = [*prefix.glob("bin/kb-*"), *prefix.glob("lib/libkb*.so")]
    needed = {
        name: Path(path)
        for binary in binaries
        for name, path in re.findall(r"(\S+) => (.+) \(0x", _output("ldd", binary))
        if not _SYSTEM.match(name)
    }
    copies = {name: prefix / "lib" / name.replace("lib", "libkb-", 1) for name in needed}
    for name, copy in copies.items():
        shutil.copyfile(needed[name], copy)
        _output("patchelf", "--set-soname", copy.name, copy)
    for binary in (*binaries, *copies.values()):
        for name in copies.keys() & set(_output("patchelf", "--print-needed", binary).split()):
            _output("patchelf", "--replace-needed", name, copies[name].name, binary)
        # A conda compiler adds its own folder to the search path, and that may be a temporary one.
        _output("patchelf", "--set-rpath", "$ORIGIN/../lib", binary)
    return list(needed.values())


def _debian_notices(file: Path) -> Iterator[Path]:
    # A package may list /usr/lib/x as /lib/x.
    command = ["dpkg", "-S", f"*{str(file).removeprefix('/usr')}"]
    owners = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    notice = Path("/usr/share/doc", owners.partition(":")[0], "copyright")
    if owners and notice.is_file():
        yield notice
        cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text("utf-8"))
        yield from map(Path, sorted(set(cited)))


def _notices_in(folder: Path, file: Path) -> Iterator[Path]:
    """`folder` lies above `file`, and may be a conda environment or a toolkit, or hold wheels."""
    for record in folder.glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        if str(file.relative_to(folder)) in package["files"]:
            yield from Path(package["extracted_package_dir"]).glob("info/licenses/**/*")
    for record in (*folder.glob("*.dist-info/RECORD"), *folder.glob("*/*.dist-info/RECORD")):
        if f"/{file.name}," in record.read_text("utf-8"):
            yield from record.parent.glob("**/[Ll][Ii][Cc][Ee][Nn]*")
    yield from folder.glob("EULA.txt")


def notices_of(file: Path) -> list[Path]:
    """From the package that installed it."""
    for folder in file.parents[:-2]:
        if found := [path for path in _notices_in(folder, file) if path.is_file()]:
            return found
    return list(filter(Path.is_file, _debian_notices(file))) if shutil.which("dpkg") else []


def main(prefix: Path, built_in: list[Path]) -> None:
    for file in (*built_in, *add_libraries(prefix)):
        folder = prefix / "share/kb/notices" / file.name.partition(".")[0]
        notices = notices_of(file.resolve())
        if not notices:
            print(f"warning: no notice of {file} was found to ship with it", file=sys.stderr)
        for notice in notices:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(notice, folder / notice.name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
