"""A case's results as KernelIndex records, one for each contender."""

from pathlib import Path

from kb.results import writing
from kb_bench.cases import Json
from kb_bench.models.contenders import CONTENDERS
from kb_bench.models.documents import problem


def record(row: Json, name: str) -> Json:
    contender = CONTENDERS[name]
    title = f"torch.compile {name}" if contender.backend == "inductor" else name
    run = writing.Run(
        row["name"], title, contender.is_kb, row["observed_at"], row["contenders"][name]
    )
    return writing.record(run, *problem(row), row["environment"], harness="kb_bench.models")


def write(row: Json, folder: Path) -> None:
    for name in row["contenders"]:
        writing.write(record(row, name), folder, f"{row['name']}-{name}")
