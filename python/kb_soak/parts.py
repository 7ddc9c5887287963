"""The parts of the soak. Each is a few runs of kb-run."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kb_soak.graphs import random_graph

# A checkout and the bundle both have cases/ and examples/ here.
ROOT = Path(__file__).resolve().parents[2]
# Each file of graphs has other flags, and a crash costs no more than one file.
_GRAPHS_A_FILE = 250
_SANITIZERS = ("memcheck", "racecheck", "synccheck")


@dataclass
class Tally:
    passed: int = 0
    problems: list[str] = field(default_factory=list)
    # Why the part did not run.
    skipped: str = ""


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
    deadline: float

    def execute(self, command: Sequence[object], log: Path) -> tuple[str, str]:
        """Returns the output, and what went wrong if anything did. Errors go to `log`."""
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                errors="replace",
                start_new_session=True,
            ) as process,
        ):
            try:
                output = process.communicate(timeout=max(0, self.deadline - time.monotonic()))[0]
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as cause:
                os.killpg(process.pid, signal.SIGKILL)
                if isinstance(cause, KeyboardInterrupt):
                    raise
                return process.communicate()[0], f"out of time, or it hangs; see {log}"
        return output, f"exit status {process.returncode}; see {log}" if process.returncode else ""

    def check(self, tally: Tally, name: str, *args: object, under: Sequence[object] = ()) -> None:
        """Runs kb-run, and keeps its lines as `name`.jsonl."""
        flags = ("--device", self.device, "--db", "none", "--format", "jsonl")
        timed = () if "--tune" in args else ("--check-only",)
        command = [*under, self.kb_run, *args, *flags, *timed, "--seed", self.seed]
        output, trouble = self.execute(command, self.out / f"{name}.log")
        (self.out / f"{name}.jsonl").write_text(output)
        lines = [line for line in output.splitlines() if line[:1] + line[-1:] == "{}"]
        rows = [json.loads(line) for line in lines]
        tally.passed += sum(row["status"] == "passed" for row in rows)
        for row in rows:
            if row["status"] not in ("passed", "skipped"):
                repeat = f"\n  repeat: {row['repeat']}" if "repeat" in row else ""
                tally.problems.append(f"{row['status']}: {row['message']}{repeat}")
                trouble = "" if trouble.startswith("exit status 1;") else trouble
        if trouble or not rows:
            tally.problems.append(f"{name}, after {len(rows)} cases: {trouble or 'none ran'}")

    def graph_files(self, name: str, count: int) -> Iterator[Path]:
        """The first `count` graphs from the seed on."""
        seeds = range(self.seed, self.seed + count)
        for start in range(0, count, _GRAPHS_A_FILE):
            batch = seeds[start : start + _GRAPHS_A_FILE]
            cases = [json.dumps(random_graph(seed, self.most_elements)) for seed in batch]
            path = self.out / f"{name}-{batch[0]}.json"
            path.write_text('{"cases": [\n' + ",\n".join(cases) + "\n]}\n")
            yield path


def _edge_files() -> list[Path]:
    data = Path(os.environ.get("KB_DATA", ROOT.parent / "shared" / "data"))
    return [*sorted((ROOT / "cases" / "edge").glob("*.json")), *sorted(data.glob("edge/*.json"))]


def edges(soak: Soak, tally: Tally) -> None:
    """The edge cases, with the default config and with a sample of others."""
    soak.check(tally, "edges", *_edge_files(), "--max-configs", soak.configs)


def graphs(soak: Soak, tally: Tally) -> None:
    """Random graphs with a random legal config for every kernel; a quarter of them with TF32."""
    for number, path in enumerate(soak.graph_files("graphs", soak.graphs)):
        soak.check(tally, path.stem, path, "--config", "random", *["--tf32"][: number % 4 == 1])


def repeats(soak: Soak, tally: Tally) -> None:
    """Equal bits in every run, on two streams at once: a tenth of the graphs, and real sizes."""
    flags = ("--repeat", soak.runs)
    for path in soak.graph_files("repeats", -(-soak.graphs // 10)):
        soak.check(tally, path.stem, path, "--config", "random", *flags)
    if soak.device != "sim":
        cases = ROOT / "cases"
        files = [cases / "compress.json", cases / "demo" / "matmul.txt", cases / "gemm.txt"]
        files += [*sorted(cases.glob("graphs/*.mlir")), *_edge_files()]
        soak.check(tally, "repeats-default", *files, *flags)


def tuning(soak: Soak, tally: Tally) -> None:
    """The longest graphs, one in 500: tuned, profiled, and timed call by call."""
    cases = [random_graph(soak.seed + n, soak.most_elements) for n in range(soak.graphs)]
    cases.sort(key=lambda case: -len(case["graph"]))
    path = soak.out / "tuning.json"
    path.write_text(json.dumps({"cases": cases[: -(-soak.graphs // 500)]}))
    soak.check(tally, "tuning", path, "--tune", "--profile", "--protocol", "kernelbench")


def sanitizer(soak: Soak, tally: Tally) -> None:
    """A fiftieth of the graphs under each tool of compute-sanitizer."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program or soak.device == "sim":
        tally.skipped = "it needs a GPU and compute-sanitizer"
        return
    for path in soak.graph_files("sanitizer", -(-soak.graphs // 50)):
        for tool in _SANITIZERS:
            name = f"{path.stem}-{tool}"
            log = soak.out / f"{name}.txt"
            under = (program, "--tool", tool, "--error-exitcode", 9, "--log-file", log)
            soak.check(tally, name, path, "--config", "random", under=under)


def export(soak: Soak, tally: Tally) -> None:
    """The example that exports a graph to C, builds it and runs it."""
    if soak.device == "sim" or not shutil.which(os.environ.get("CXX", "c++")):
        tally.skipped = "it needs a GPU and a C++ compiler"
        return
    script = ROOT / "examples" / "export" / "run.sh"
    command = ["bash", script, soak.kb_run, soak.out / "export", "--device", soak.device]
    output, trouble = soak.execute([*command, "--db", "none"], soak.out / "export.log")
    if trouble:
        tally.problems.append(f"{output}export: {trouble}")
    else:
        tally.passed += 1


PARTS: dict[str, Callable[[Soak, Tally], None]] = {
    part.__name__: part for part in (edges, graphs, repeats, tuning, export, sanitizer)
}
