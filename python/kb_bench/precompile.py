"""Fills the peers' caches on disk from parallel workers, before anything is timed."""

import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from kb.bench import Skip, arrays, files
from kb_bench import cub, peers
from kb_bench.cases import Case
from kb_bench.triton_plan import Variant, variants_of


def _compile_inductor(case: Case) -> None:
    try:
        peer = peers.family_of(case.op).peers["compile"]
        # A copy has the offset that the benchmark's copies will have.
        args = arrays.map_arrays(arrays.clone, files.case_of(case.description).args)
        peer(case, args).bind(args)()
    except Skip:
        pass


def _compile_triton(variant: Variant) -> None:
    from kb_bench import triton_matmul

    triton_matmul.precompile(variant)


def plan(
    cases: Sequence[Case], chosen: Collection[str], cub_library: Path | None
) -> list[Callable[[], object]]:
    """The slowest come first."""

    def cases_of(peer: str) -> list[Case]:
        wanted = cases if peer in chosen else []
        return [c for c in wanted if c.is_runnable and peer in peers.family_of(c.op).peers]

    tasks: list[Callable[[], object]] = [cub.build] if cases_of("cub") and not cub_library else []
    tasks += [partial(_compile_inductor, case) for case in cases_of("compile") if case.may_compile]
    variants = {variant for case in cases_of("triton") for variant in variants_of(case)}
    by_size = sorted(variants, key=lambda variant: -variant.tile.m * variant.tile.n)
    return tasks + [partial(_compile_triton, variant) for variant in by_size]


def run(tasks: Sequence[Callable[[], object]], jobs: int) -> None:
    """A failure is only a warning, since the peer tries again when its turn comes."""
    # Each process compiles one thing at a time, and needs no pool of Inductor's own.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    if not tasks or jobs < 1:
        return
    started = time.monotonic()
    print(f"compiling {len(tasks)} peer kernels", file=sys.stderr, flush=True)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(jobs, len(tasks)), mp_context=spawn) as pool:
        futures = [pool.submit(_describe_failure, task) for task in tasks]
        if any(getattr(task, "func", None) is _compile_inductor for task in tasks):
            # This process needs it too, and it takes seconds.
            importlib.import_module("torch._inductor.compile_fx")
    failures = {str(future.exception() or future.result()) for future in futures} - {""}
    for failure in sorted(failures)[:5]:
        print(f"warning: compiling a peer failed: {failure[-400:]}", file=sys.stderr)
    print(f"compiled in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)


def _describe_failure(task: Callable[[], object]) -> str:
    """Compilers' exceptions seldom survive pickling, and one that does not breaks the pool."""
    try:
        task()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
