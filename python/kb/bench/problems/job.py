"""What the command tells a worker."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from kb.bench.entrant import Row
from kb.bench.inputs import Input
from kb.bench.rows import new_row


@dataclass(frozen=True)
class Job:
    name: str
    path: Path
    #: Among "eager", which comes first, "compile" and "kb".
    contenders: tuple[str, ...]
    baseline: str
    precision: str
    #: For tuning; None leaves kb untuned.
    budget_s: float | None
    timeout_s: float
    on_gpu: bool
    #: Of the file's bytes.
    digest: str

    @property
    def key(self) -> str:
        """Equal for jobs whose rows can stand for each other."""
        what = self.name, self.digest, self.contenders, self.baseline, self.precision
        return hashlib.sha256(ascii((*what, self.budget_s, self.on_gpu)).encode()).hexdigest()[:16]

    def row(self, contender: str, status: str, message: str = "") -> Row:
        folder, _, stem = self.name.rpartition("/")
        is_baseline = contender == self.baseline
        row = new_row(folder, Input((), name=stem), contender, is_baseline, status, message)
        return row | {"problem": self.key}
