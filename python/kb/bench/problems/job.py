"""What the command tells a worker."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from kb.bench.entrant import Row
from kb.bench.inputs import Input
from kb.bench.rows import new_row
from kb.results.text import Json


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
    #: Fewer checks and calls, in a process that other problems have used.
    is_quick: bool = False

    @property
    def key(self) -> str:
        """Equal for jobs whose rows can stand for each other."""
        what = self.name, self.digest, self.contenders, self.baseline, self.precision
        how = self.budget_s, self.on_gpu, self.is_quick
        return hashlib.sha256(ascii((*what, *how)).encode()).hexdigest()[:16]

    def keeps_worker(self, outcome: Json) -> bool:
        """Whether its process takes another problem."""
        return self.is_quick and "error" not in outcome

    def row(self, contender: str, status: str, message: str = "") -> Row:
        folder, _, stem = self.name.rpartition("/")
        is_baseline = contender == self.baseline
        row = new_row(folder, Input((), name=stem), contender, is_baseline, status, message)
        return row | {"problem": self.key}
