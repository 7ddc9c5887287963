"""Times and checks every contender on one case, and gives its row of the results."""

import ctypes
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kb_bench import peers, programs, ruler, tensors
from kb_bench.cases import Case, Json
from kb_bench.contender import Contender, Copies, NotApplicable
from kb_bench.report import FORMAT_VERSION
from kb_bench.runtime import Program


@dataclass
class Bench:
    runtime: ctypes.CDLL
    chosen_peers: Collection[str]
    cub_library: Path | None = None
    device: str = "cuda"


@dataclass
class _Entrant:
    # Its part of the row.
    entry: Json
    contender: Contender
    trial: ruler.Trial
    is_checked: bool


@contextmanager
def _noting_failure(entry: Json) -> Iterator[None]:
    try:
        yield
    except NotApplicable as reason:
        entry.update(status="skipped", message=str(reason))
    except Exception as error:
        entry.update(status="error", message=f"{type(error).__name__}: {error}"[:2000])


def measure(case: Case, bench: Bench) -> Json:
    """Never raises for a contender's sake: what went wrong is in the row."""
    row: Json = {
        "version": FORMAT_VERSION,
        "file": case.file,
        "name": case.name,
        "op": case.op,
        "inputs": [list(layout.shape) for layout in case.inputs],
        "calls": case.calls,
        "bytes": case.traffic_bytes,
        "flops": case.flops,
        "arithmetic_us": case.arithmetic_us,
        "kb": {
            label: {
                "status": "ok" if run.program else "error",
                "message": run.message,
                "config": run.config,
                "compile_s": run.compile_s,
                "kb_run_us": run.latency_us,
            }
            for label, run in case.runs.items()
        },
        "peers": {},
        "streams": {},
    }
    if case.is_runnable:
        with _noting_failure(row):
            row["device"] = torch.cuda.get_device_name()
            _race(case, bench, row)
    return row


def _race(case: Case, bench: Bench, row: Json) -> None:
    family = peers.family_of(case.op, bench.cub_library)
    copies = _make_copies(case, bench)
    row["copies"] = len(copies)
    entrants = []
    for entry, make, is_checked in _contenders(case, bench, family, copies, row):
        with _noting_failure(entry):
            contender = make()
            if contender.waits_for_host:
                trial, timer = ruler.uncaptured(contender.calls[0]), "events"
            else:
                trial, timer = ruler.capture(contender.calls), "graph"
            entry.update(contender.details, status="ok", timer=timer)
            entrants.append(_Entrant(entry, contender, trial, is_checked))

    times_us = ruler.time_us([entrant.trial for entrant in entrants])
    for entrant, time_us in zip(entrants, times_us, strict=True):
        entrant.entry["us"] = round(time_us, 3)

    judge = _judge(case, family, copies)
    row["checked"] = judge is not None
    for entrant in entrants:
        if entrant.is_checked and judge:
            with _noting_failure(entrant.entry):
                # Only the timed work has written the last copy's result.
                got = entrant.contender.read(entrant.trial.results[-1])
                if message := judge(got):
                    entrant.entry.update(status="wrong", message=message)


def _make_copies(case: Case, bench: Bench) -> Copies:
    first = tensors.make_inputs(case, bench.device)
    # Each contender has results of its own, which are no larger than the traffic or the inputs.
    input_bytes = sum(buffer.storage.nbytes for buffer in first)
    footprint_bytes = input_bytes + (len(case.runs) + 4) * max(case.traffic_bytes, input_bytes)
    free_bytes = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    count = ruler.count_copies(case.traffic_bytes, footprint_bytes, free_bytes)
    return [first, *(tensors.clone(first) for _ in range(count - 1))]


def _contenders(
    case: Case, bench: Bench, family: peers.Family, copies: Copies, row: Json
) -> Iterator[tuple[Json, Callable[[], Contender], bool]]:
    """Yield each one's entry in the row, its maker, and whether its result is checked."""

    def load(path: Path) -> Contender:
        program, all_results = Program(bench.runtime, path), family.judge is not None
        return programs.program_contender(program, copies, bench.device, all_results=all_results)

    def load_floor(path: Path) -> Contender:
        return programs.kb_stream(Program(bench.runtime, path), len(copies), bench.device)

    for label, run in case.runs.items():
        if run.program:
            yield row["kb"][label], partial(load, run.program), True
    if case.floor_program:
        yield row["streams"].setdefault("kb", {}), partial(load_floor, case.floor_program), False
    neg = partial(programs.torch_stream, case.traffic_bytes, len(copies), bench.device)
    yield row["streams"].setdefault("torch", {}), neg, False
    for name, peer in family.peers.items():
        if name in bench.chosen_peers and (name != "compile" or case.may_compile):
            # A judge is eager itself at a higher precision, which eager's own sums may miss.
            is_checked = not (family.judge and name == "eager")
            yield row["peers"].setdefault(name, {}), partial(peer, case, copies), is_checked


def _judge(case: Case, family: peers.Family, copies: Copies) -> Callable[[Any], str] | None:
    """It says how a result differs from the reference."""
    peer = next(iter(family.peers.values()), None)
    if not peer:
        return None
    try:
        if family.judge:
            return family.judge(case, copies)
        want = peer(case, copies[:1]).calls[0]()
    except NotApplicable:
        return None
    return lambda got: tensors.difference(got, want, exact=family.exact)


def release_memory() -> None:
    """Raises if a fault has left the CUDA context unusable."""
    torch.cuda.synchronize()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    if free_bytes < total_bytes * 0.7:
        torch.cuda.empty_cache()
