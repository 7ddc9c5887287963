"""PyTorch as the peer of any aten row of a trace, and of the graphs in cases/graphs/."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from kb.bench import Skip, compare, gpu
from kb.bench.capture import waits_for_host
from kb.bench.contender import Args, Contender
from kb.bench.entrant import Judge
from kb_bench import aten, graphs, trace
from kb_bench.cases import Case

Function = Callable[..., Any]


@cache
def _rows_by_line(path: Path) -> dict[int, trace.Row]:
    return {row.line: row for row in trace.read(path)}


def _row(case: Case) -> trace.Row:
    row = _rows_by_line(case.trace).get(case.line) if case.trace else None
    if row is None or not row.op.startswith(case.op):
        raise Skip("the case is no row of a trace, or the trace has changed")
    return row


def _function(case: Case) -> Function:
    if case.op == "graph":
        return graphs.function(case)
    row = _row(case)
    return aten.function(row.op, row.call())


def _contender(case: Case, function: Function) -> Contender:
    changed = () if case.op == "graph" else aten.changed_inputs(_row(case).op, _row(case).call())
    return Contender.of(function, overwrites=changed)


def eager(case: Case, args: Args) -> Contender:
    return _contender(case, _function(case))


def cudnn(case: Case, args: Args) -> Contender:
    """In benchmark mode, a convolution's first call times cuDNN's algorithms."""
    function = _function(case)

    def run(*inputs: torch.Tensor) -> Any:
        # Only for the call, or the reference would be searched for too.
        earlier, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            return function(*inputs)
        finally:
            torch.backends.cudnn.benchmark = earlier

    return Contender.of(run)


def compiled(case: Case, args: Args, *, compiler: Callable[[Function], Function]) -> Contender:
    if gpu.is_usable() and waits_for_host(eager(case, args).bind(args)):
        raise Skip("the operator waits for the host")
    return _contender(case, compiler(_function(case)))


def _difference(wants: Sequence[Any], differ: Callable[..., str], gots: Sequence[Any]) -> str:
    if len(gots) != len(wants):
        return f"has {len(gots)} results, should have {len(wants)}"
    for place, (got, want) in enumerate(zip(gots, wants, strict=True)):
        # PyTorch leaves out, or empties, the results that a call has no use for.
        if want is None or (place > 0 and want.numel() == 0):
            continue
        rounded = want.to(got.dtype) if want.is_floating_point() else want
        if message := differ(place, got, rounded):
            return f"result {place}: {message}"
    return ""


def judge(case: Case, inputs: Args) -> Judge:
    """The reference is eager PyTorch in float32, or in float64 if an input is."""
    wide = torch.float64 if any(x.dtype == torch.float64 for x in inputs) else torch.float32
    if case.op == "graph":
        wants = graphs.function(case)(*(x.to(wide) for x in inputs))
        return partial(_difference, wants, lambda _, got, want: compare.difference(got, want))
    op, call = _row(case).op, _row(case).call()
    wants = aten.reference(op, call, inputs, wide)
    return partial(_difference, wants, partial(aten.difference, op, inputs=inputs, call=call))
