"""Verifies each call's tensors against the trace, and traces again for those that lie otherwise.

Dynamo's own guards are not enough. It skips those of a parameter while the module's dict is
unchanged, knows an optimiser's tensors by identity alone, and has none for offsets or overlaps.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

import kb
from kb._forks import new_lock
from kb.torch._checks import DIFFERS, refuse_tangents
from kb.torch._report import fall_back
from kb.torch._settings import Settings
from kb.torch._trace import Trace, held_tensors

# Each holds device memory, so layouts that keep changing must not pile them up.
MAX_RETRACES = 16


class Guard:
    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> None:
        self._module, self._settings = module, settings
        held = held_tensors(module)
        self._names = [*held, *(node.name for node in module.graph.find_nodes(op="placeholder"))]
        self._held = tuple(held.values())
        examples = [*self._held, *examples]
        self._first = Trace(module, examples, settings, is_static=False)
        #: The later traces, newest first. Each has fixed sizes, so it keeps its call's integers.
        self._retraces: list[tuple[list[int], Trace]] = []
        self._integers = [i for i, x in enumerate(examples) if isinstance(x, torch.SymInt | int)]
        #: That of the trace which served last.
        self._attempt = self._first.attempt
        self._lock = new_lock()

    def __call__(self, *args: Any) -> Any:
        args = self._held + args
        if forward_ad._current_level >= 0:
            refuse_tangents(args)
        if (attempt := self._attempt) and (results := attempt(args)) is not None:
            return results
        trace = self._first
        verdict = trace.check.run(args, None, None)
        if verdict & DIFFERS and trace.keeps_its_overlaps(args):
            trace, verdict = self._trace_for(args)
        reason = trace.refusal
        if verdict or not trace.keeps_its_overlaps(args):
            reason = "an input that it changes shares memory in a way that the trace does not know"
        if reason:
            fall_back("this call", reason, place=str(id(self)), strict=self._settings.strict)
            return self._module.forward(*args[len(self._held) :])
        self._attempt = trace.attempt
        return trace.run(*args)

    def _trace_for(self, args: tuple[Any, ...]) -> tuple[Trace, int]:
        """Return a trace whose layouts the arguments have, and its verdict on their overlaps."""
        integers = [args[place] for place in self._integers]
        with self._lock:
            for known, trace in self._retraces:
                if (
                    known == integers
                    and not (verdict := trace.check.run(args, None, None)) & DIFFERS
                ):
                    return trace, verdict
            self._refuse_other_kinds(args)
            mode = FakeTensorMode(shape_env=ShapeEnv())
            with _disable_current_modes(), tracing(TracingContext(mode)):
                trace = Trace(self._module, args, self._settings, is_static=True)
            self._retraces = [(integers, trace), *self._retraces][:MAX_RETRACES]
        return trace, trace.check.run(args, None, None)

    def _refuse_other_kinds(self, args: tuple[Any, ...]) -> None:
        """The captured graph may hold types, sizes and devices that Python code has read."""
        for expected, _ in self._first.check.failures(args):
            x = args[expected.place]
            difference = expected.other_kind(x)
            if not difference and x.device != expected.device:
                difference = f"is on {x.device}, and was traced on {expected.device}"
            if difference:
                raise kb.InvalidError(
                    f"'{self._names[expected.place]}' {difference}. PyTorch has not "
                    "noticed the change: call torch.compiler.reset() after it"
                )
