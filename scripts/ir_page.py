"""Prints docs/ir.md from the TableGen files. llvm-tblgen and mlir-tblgen must be on PATH.

MLIR's own doc backends give each operation a screen of tables, and this gives it a row.
"""

import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).resolve().parent.parent / "include"
OPENING = """\
# Operations and passes

`make docs` writes this page from the TableGen files in `include/kb/`. They have an example of each
operation, and the details of [`kbt`'s](../include/kb/Dialect/KBT). [dialects.md](dialects.md)
has the rules that all share.

In a form, `%name` is an operand, `NAME` a constant, and `(...)?` may be left out. Types are not
shown."""

Record = dict[str, Any]


class Records:
    """The definitions that one TableGen file sees."""

    def __init__(self, file: str) -> None:
        llvm, mlir = shutil.which("llvm-tblgen"), shutil.which("mlir-tblgen")
        if not llvm or not mlir:
            sys.exit("llvm-tblgen or mlir-tblgen is not on PATH: run `. .toolchain/env.sh`")
        mlir_include = Path(mlir).resolve().parent.parent / "include"
        command = [llvm, "--dump-json", f"-I{INCLUDE}", f"-I{mlir_include}", str(INCLUDE / file)]
        self._all = json.loads(subprocess.check_output(command))

    def __getitem__(self, reference: Record) -> Record:
        record: Record = self._all[reference["def"]]
        return record

    def of(self, kind: str) -> list[Record]:
        """In the order of the files."""

        def place(record: Record) -> tuple[str, int]:
            file, line = record["!locs"][0].rsplit(":", 1)
            return file, int(line)

        return sorted((self._all[name] for name in self._all["!instanceof"][kind]), key=place)


def meaning(record: Record) -> str:
    """The summary and the description on one line, without the examples."""
    prose = re.sub(r"```.*?```", "", record["description"], flags=re.DOTALL)
    return " ".join(f"{record['summary']}. {prose}".split())


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| `{key}` | {text} |" for key, text in rows]
    return "\n".join([f"| {heading} | Meaning |", "| --- | --- |", *lines])


def form(records: Records, op: Record) -> str:
    """An assembly format as a reader would write it: `$x `[` $i `]`` becomes `%x[%i]`."""
    shown = {name: "{...}" for _, name in op["regions"]["args"]}
    for reference, name in op["arguments"]["args"]:
        classes = records[reference]["!superclasses"]
        if reference["def"] == "UnitAttr":
            shown[name] = ""
        elif "Attr" in classes:
            shown[name] = re.sub(r"(?=[A-Z])", "_", name).upper()
        else:
            shown[name] = f"%{name}..." if "Variadic" in classes else f"%{name}"
    # kb.index alone has a parser of its own, which its description shows.
    text = op["assemblyFormat"] or ""
    text = re.sub(r"custom<\w+>\((\$\w+)\)", r"\1", text)
    text = re.sub(r"custom<\w+>\(.*\)|(functional-)?type\(.*?\)", "TYPE", text)
    text = re.sub(r"(`(:|->|,)`\s+TYPE\s*)+|attr-dict(-with-keyword)?|\^", "", text)
    text = re.sub(r"\$(\w+)", lambda match: shown[match[1]], text).replace("`", "")
    text = re.sub(r"(?<=[\[(]) | (?=[\]),])", "", " ".join(text.split()))
    return re.sub(r"(%\w+) \[", r"\1[", text)


def dialect_section(records: Records, dialect: Record) -> list[str]:
    name = dialect["name"]

    def own(kind: str, field: str) -> list[Record]:
        return [record for record in records.of(kind) if records[record[field]] is dialect]

    ops = [
        (
            f"{name}.{op['opName']} {form(records, op)}".strip(),
            meaning(op) if name == "kb" else f"{op['summary']}.",
        )
        for op in own("Op", "opDialect")
    ]
    others = []
    for sign, kind in (("#", "AttrDef"), ("!", "TypeDef")):
        for record in own(kind, "dialect"):
            fields = ", ".join(field for _, field in record["parameters"]["args"])
            listed = f" Its fields: `{fields}`." if fields else ""
            others.append((f"{sign}{name}.{record['mnemonic']}", meaning(record) + listed))
    for enum in records.of("I32EnumAttr"):
        if enum["cppNamespace"] == dialect["cppNamespace"]:
            cases = ", ".join(f"`{records[case]['str']}`" for case in enum["enumerants"])
            others.append((enum["className"], f"{enum['summary'].capitalize()}: {cases}."))
    return [
        f"## The `{name}` dialect",
        f"{dialect['summary']}.",
        textwrap.dedent(dialect["description"]).strip(),
        table("Operation", ops),
        table("Attribute or type", others),
    ]


def pass_section(records: Records) -> list[str]:
    rows = []
    for record in records.of("Pass"):
        options = [records[option] for option in record["options"]]
        listed = "".join(f" Option `{o['argument']}`: {o['description']}." for o in options)
        rows.append((f"--{record['argument']}", meaning(record) + listed))
    return ["## Passes", table("Flag of `kb-opt`", rows)]


def main() -> None:
    parts = [OPENING]
    for name in ("KB", "KBT"):
        records = Records(f"kb/Dialect/{name}/{name}Ops.td")
        (dialect,) = (d for d in records.of("Dialect") if d["name"] == name.lower())
        parts += dialect_section(records, dialect)
    parts += pass_section(Records("kb/Transforms/Passes.td"))
    print("\n\n".join(parts))


if __name__ == "__main__":
    main()
