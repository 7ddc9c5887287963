"""The parts of the soak. Each gives a few commands, most of them runs of kb-run."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kb_bench.cases import Json
from kb_bench.commands import Command
from kb_bench.soak.attention import random_attention
from kb_bench.soak.graphs import random_graph
from kb_bench.soak.windows import random_convolution

# A checkout and the bundle both have cases/ and examples/ here.
ROOT = Path(__file__).resolve().parents[3]
# Each file of graphs has other flags, and a crash costs no more than one file.
_GRAPHS_A_FILE = 125
_SANITIZERS = ("memcheck", "racecheck", "synccheck")


class UnavailableError(Exception):
    """Says why a part cannot run here."""


@dataclass
class Soak:
    kb_run: Path
    device: str
    out: Path
    seed: int
    graphs: int
    most_elements: int
    configs: int
    runs: int

    def check(self, name: str, *args: object, under: Sequence[object] = ()) -> Command:
        """A run of kb-run, whose lines are kept as `name`.jsonl."""
        flags = ("--device", self.device, "--db", "none", "--format", "jsonl")
        timed = () if "--tune" in args else ("--check-only",)
        words = [*under, self.kb_run, *args, *flags, *timed, "--seed", self.seed]
        return Command(words, self.out / f"{name}.jsonl", self.out / f"{name}.log")

    def graph_files(
        self, name: str, count: int, draw: Callable[[int, int], Json] = random_graph
    ) -> Iterator[Path]:
        """The first `count` graphs from the seed on."""
        seeds = range(self.seed, self.seed + count)
        for start in range(0, count, _GRAPHS_A_FILE):
            batch = seeds[start : start + _GRAPHS_A_FILE]
            cases = [json.dumps(draw(seed, self.most_elements)) for seed in batch]
            path = self.out / f"{name}-{batch[0]}.json"
            path.write_text('{"cases": [\n' + ",\n".join(cases) + "\n]}\n")
            yield path


def _edge_files() -> list[Path]:
    data = Path(os.environ.get("KB_DATA", ROOT.parent / "shared" / "data"))
    return [*sorted((ROOT / "cases" / "edge").glob("*.json")), *sorted(data.glob("edge/*.json"))]


def edges(soak: Soak) -> Iterator[Command]:
    """The edge cases, with the default config and with a sample of others."""
    yield soak.check("edges", *_edge_files(), "--max-configs", soak.configs)


def graphs(soak: Soak) -> Iterator[Command]:
    """Random graphs with a random legal config for every kernel; a quarter of them with TF32."""
    for number, path in enumerate(soak.graph_files("graphs", soak.graphs)):
        yield soak.check(path.stem, path, "--config", "random", *["--tf32"][: number % 4 == 1])


def attention(soak: Soak) -> Iterator[Command]:
    """Random attentions and their gradients, a fifth as many as graphs, with random configs."""
    for path in soak.graph_files("attention", -(-soak.graphs // 5), random_attention):
        yield soak.check(path.stem, path, "--config", "random", "--repeat", -(-soak.runs // 50))


def windows(soak: Soak) -> Iterator[Command]:
    """Random convolutions and their gradients, a tenth as many as graphs, loaded by TMA."""
    seeds = range(soak.seed, soak.seed - (-soak.graphs // 10))
    path = soak.out / "windows.mlir"
    path.write_text("".join(random_convolution(seed, soak.most_elements) for seed in seeds))
    pins = "copy_a=tensor,copy_b=tensor"
    yield soak.check("windows", path, "--config", pins, "--max-configs", soak.configs)


def repeats(soak: Soak) -> Iterator[Command]:
    """Equal bits in every run, on two streams at once: a tenth of the graphs, and real sizes."""
    flags = ("--repeat", soak.runs)
    for path in soak.graph_files("repeats", -(-soak.graphs // 10)):
        yield soak.check(path.stem, path, "--config", "random", *flags)
    if soak.device != "sim":
        cases = ROOT / "cases"
        files = [cases / "compress.json", cases / "demo" / "matmul.txt", cases / "gemm.txt"]
        yield soak.check("repeats-large", *files, *sorted(cases.glob("graphs/*.mlir")), *flags)
        yield soak.check("repeats-edges", *_edge_files(), *flags)


def tuning(soak: Soak) -> Iterator[Command]:
    """The longest graphs, one in 500: tuned, profiled, and timed call by call."""
    cases = [random_graph(soak.seed + n, soak.most_elements) for n in range(soak.graphs)]
    cases.sort(key=lambda case: -len(case["graph"]))
    path = soak.out / "tuning.json"
    path.write_text(json.dumps({"cases": cases[: -(-soak.graphs // 500)]}))
    yield soak.check("tuning", path, "--tune", "--profile", "--protocol", "kernelbench")


def sanitizer(soak: Soak) -> Iterator[Command]:
    """A fiftieth of the graphs under each tool of compute-sanitizer."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program or soak.device == "sim":
        raise UnavailableError("it needs a GPU and compute-sanitizer")
    for path in soak.graph_files("sanitizer", -(-soak.graphs // 50)):
        for tool in _SANITIZERS:
            name = f"{path.stem}-{tool}"
            log = soak.out / f"{name}.txt"
            under = (program, "--tool", tool, "--error-exitcode", 9, "--log-file", log)
            yield soak.check(name, path, "--config", "random", under=under)


def export(soak: Soak) -> Iterator[Command]:
    """The example that exports a graph to C, builds it and runs it."""
    if soak.device == "sim" or not shutil.which(os.environ.get("CXX", "c++")):
        raise UnavailableError("it needs a GPU and a C++ compiler")
    script = ROOT / "examples" / "export" / "run.sh"
    words = ["bash", script, soak.kb_run, soak.out / "export", "--device", soak.device]
    yield Command([*words, "--db", "none"], soak.out / "export.txt", soak.out / "export.log")


#: The longest commands come first.
PARTS: dict[str, Callable[[Soak], Iterator[Command]]] = {
    part.__name__: part
    for part in (edges, repeats, attention, windows, sanitizer, export, graphs, tuning)
}
#: These measure times, and so have the GPU alone.
TIMED = ("tuning",)
