"""Counts what passed and failed in the output of the soak's commands."""

import json
from dataclasses import dataclass, field

from kb_bench.commands import Command


@dataclass
class Tally:
    passed: int = 0
    problems: list[str] = field(default_factory=list)

    def add(self, command: Command, status: int | None) -> None:
        """`status` is None if the time ran out. Output other than JSON Lines is one check."""
        output, name = command.output.read_text(errors="replace"), command.output.stem
        cause = "out of time, or it hangs" if status is None else f"exit status {status}"
        trouble = "" if status == 0 else f"{cause}; see {command.log}"
        if command.output.suffix != ".jsonl":
            self.passed += not trouble
            self.problems += [f"{output}{name}: {trouble}"] if trouble else []
            return
        lines = [line for line in output.splitlines() if line[:1] + line[-1:] == "{}"]
        rows = [json.loads(line) for line in lines]
        self.passed += sum(row["status"] == "passed" for row in rows)
        for row in rows:
            if row["status"] not in ("passed", "skipped"):
                repeat = f"\n  repeat: {row['repeat']}" if "repeat" in row else ""
                self.problems.append(f"{row['status']}: {row['message']}{repeat}")
                trouble = "" if status == 1 else trouble
        if trouble or not rows:
            self.problems.append(f"{name}, after {len(rows)} cases: {trouble or 'none ran'}")
