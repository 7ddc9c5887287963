"""One case as a `kb.Benchmark` of its saved Programs and its peers."""

from collections.abc import Collection
from functools import cache, partial
from pathlib import Path

import torch

import kb
from kb.bench import Input, Skip, files, gpu, inputs, programs
from kb.bench.contender import Contender
from kb_bench import peers
from kb_bench.cases import Case, Json, Run


def _saved(run: Run, input: Input) -> Contender:
    if not run.program:
        raise RuntimeError(run.message)
    program = kb.Program.load(run.program.read_bytes(), programs.device())
    contender = programs.contender_of(program, input.args)
    contender.details.update(compile_s=run.compile_s, kb_run_us=run.latency_us)
    return contender


def _negate(input: Input) -> Contender:
    """PyTorch's streaming kernel over as many bytes, which shows that kb's floor is fair."""
    if not gpu.is_usable():
        raise Skip("there is no floor without a GPU")
    words = max(-(-int(input.bytes or 0) // 8), 1)
    return Contender(
        lambda _: partial(torch.neg, torch.rand(words, device=gpu.DEVICE)), is_checked=False
    )


def _peer(peer: peers.Peer, case: Case, input: Input) -> Contender:
    return peer(case, input.args)


def measure(case: Case, chosen_peers: Collection[str], cub_library: Path | None) -> list[Json]:
    """The operator's first peer is the baseline, and so runs even if it is not chosen."""
    # kb's f32 products are exact, and PyTorch's convolutions by default are not.
    torch.backends.cudnn.allow_tf32 = False
    family = peers.family_of(case.op, cub_library)
    if case.is_runnable:
        input = files.case_of(case.description)
    else:
        input = inputs.Case(
            (), case.name, refusal=("error", next(iter(case.runs.values())).message)
        )
    make_judge = family.judge
    judge = cache(lambda: make_judge(case, input.args)) if make_judge else None
    bench = kb.Benchmark(
        [input],
        case.op,
        tolerance=0 if family.exact else None,
        check=(lambda _, gots, __: judge()(gots)) if judge else None,
    )
    groups = {}
    for place, (name, peer) in enumerate(family.peers.items() if case.is_runnable else ()):
        if place == 0 or (name in chosen_peers and (name != "compile" or case.may_compile)):
            bench.add(partial(_peer, peer, case), name=name, per_input=True)
            groups[name] = "peers"
    for label, run in case.runs.items():
        bench.add(partial(_saved, run), name=label, per_input=True)
        groups[label] = "kb"
    if case.is_runnable:
        bench.add(_negate, name="neg", per_input=True)
        groups["neg"] = "streams"
    rows = bench.run(format=None)
    return [row | {"file": case.file, "group": groups[row["implementation"]]} for row in rows]
