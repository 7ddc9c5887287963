"""PyTorch as the peer of any aten row of a trace, and of the graphs in cases/graphs/."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from kb_bench import aten, graphs, tensors, trace
from kb_bench.cases import Case
from kb_bench.contender import Contender, Copies, NotApplicable, bind

Function = Callable[..., Any]
# Says how a list of results differs from the reference, or gives "".
Judge = Callable[[Sequence[Any]], str]


@cache
def _rows_by_line(path: Path) -> dict[int, trace.Row]:
    return {row.line: row for row in trace.read(path)}


def _row(case: Case) -> trace.Row:
    row = _rows_by_line(case.trace).get(case.line) if case.trace else None
    if row is None or not row.op.startswith(case.op):
        raise NotApplicable("the case is no row of a trace, or the trace has changed")
    return row


def _function(case: Case) -> Function:
    if case.op == "graph":
        return graphs.function(case)
    row = _row(case)
    return aten.function(row.op, row.call())


def _waits_for_host(call: Callable[[], object], device: torch.device) -> bool:
    """Capturing such a call would fail, and leave its stream unusable."""
    if device.type != "cuda":
        return False
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _contender(case: Case, copies: Copies, function: Function) -> Contender:
    changed = () if case.op == "graph" else aten.changed_inputs(_row(case).op, _row(case).call())
    if not changed:
        return Contender(bind(function, copies))

    def run_once(_: object) -> Any:
        return function(*(buffer.view for buffer in tensors.clone(copies[-1])))

    # The others need the inputs as they were, and each replay changes them further.
    own = [list(copy) for copy in copies]
    for copy, place in itertools.product(own, changed):
        (copy[place],) = tensors.clone([copy[place]])
    return Contender(bind(function, own), read=run_once)


def eager(case: Case, copies: Copies) -> Contender:
    contender = _contender(case, copies, _function(case))
    contender.waits_for_host = _waits_for_host(contender.calls[0], copies[0][0].storage.device)
    return contender


def compiled(case: Case, copies: Copies, *, compiler: Callable[[Function], Function]) -> Contender:
    if eager(case, copies[:1]).waits_for_host:
        raise NotApplicable("the operator waits for the host")
    return _contender(case, copies, compiler(_function(case)))


def _difference(wants: Sequence[Any], compare: Callable[..., str], gots: Sequence[Any]) -> str:
    if len(gots) != len(wants):
        return f"has {len(gots)} results, should have {len(wants)}"
    for place, (got, want) in enumerate(zip(gots, wants, strict=True)):
        # PyTorch leaves out, or empties, the results that a call has no use for.
        if want is None or (place > 0 and want.numel() == 0):
            continue
        rounded = want.to(got.dtype) if want.is_floating_point() else want
        if message := compare(place, got, rounded):
            return f"result {place}: {message}"
    return ""


def judge(case: Case, copies: Copies) -> Judge:
    """The reference is eager PyTorch in float32, or in float64 if an input is."""
    inputs = [buffer.view for buffer in copies[-1]]
    wide = torch.float64 if any(x.dtype == torch.float64 for x in inputs) else torch.float32
    if case.op == "graph":
        wants = graphs.function(case)(*(x.to(wide) for x in inputs))
        return partial(
            _difference, wants, lambda _, got, want: tensors.difference(got, want, exact=False)
        )
    op, call = _row(case).op, _row(case).call()
    wants = aten.reference(op, call, inputs, wide)
    return partial(_difference, wants, partial(aten.difference, op, inputs=inputs, call=call))
