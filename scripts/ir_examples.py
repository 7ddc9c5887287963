"""Checks the example in the description of every operation and pass. kb-opt must be on PATH."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

from ir_page import Record, Records

ROOT = Path(__file__).resolve().parent.parent


def examples(record: Record) -> list[str]:
    blocks = re.findall(r"```mlir\n(.*?)```", record["description"], flags=re.DOTALL)
    return [textwrap.dedent(block) for block in blocks]


def kb_opt(text: str, *flags: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["kb-opt", *flags], input=text, capture_output=True, text=True, check=False
    )


def operation_faults() -> list[str]:
    """Each example shows its operation, and verifies in a function that has its operands."""
    frame = (ROOT / "test/Docs/Inputs/operation.mlir").read_text()
    faults, modules = [], []
    for dialect in ("kb", "kbt"):
        records = Records(f"kb/Dialect/{dialect.upper()}/{dialect.upper()}Ops.td")
        for op in records.of("Op"):
            name, text = f"{dialect}.{op['opName']}", "".join(examples(op))
            if not re.search(rf"{re.escape(name)}\b", text):
                faults.append(f"the description of {name} has no example of it")
            place = "on tensors" if "tensor<" in text else "of one thread's code"
            modules.append(frame.replace(f"// An example {place}.", text))
    result = kb_opt("// -----\n".join(modules), "--split-input-file")
    return [*faults, result.stderr] if result.returncode else faults


def pass_faults() -> list[str]:
    """Each description links to a lit test that runs the pass and checks what comes out."""
    faults = []
    for record in Records("kb/Transforms/Passes.td").of("Pass"):
        link = re.search(r"\[Example\]\((.*?)\)", record["description"])
        test = (ROOT / "docs" / link[1]).read_text() if link else ""
        if not re.search(rf"RUN: .*--{record['argument']}\b.*(FileCheck|verify-diag)", test):
            faults.append(f"the description of {record['argument']} links to no test of it")
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(operation_faults() + pass_faults()) or 0)
