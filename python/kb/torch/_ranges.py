"""What Dynamo's symbols say about the ranges of sizes that a graph is compiled for."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kb._ranges import Ranges, Role, Variable, at_once, has_changed, warn_of_compiles
from kb.torch._instance import evaluate
from kb.torch._template import Layout, Result, Symbol, Template, symbols_in


def _varying_bytes(values: Iterable[Any]) -> list[Any]:
    tensors = (x for x in values if isinstance(x, Layout) and 0 not in x.strides)
    return [x.dtype.itemsize * math.prod(x.shape) for x in tensors if symbols_in(x.shape)]


class Variation:
    """How the sizes of one captured graph vary. Its forward and backward passes share it."""

    def __init__(self, examples: Sequence[Any] = (), fakes: Sequence[Any] = ()) -> None:
        """Call it while Dynamo compiles, with a call's arguments and Dynamo's fakes of them."""
        # With `dynamic=True`, most symbols never change.
        self._waits = not torch._dynamo.config.assume_static_by_default
        #: For each symbol of `mark_dynamic`, whether it was given an upper bound.
        self._marked = {
            size.node.expr: mark.max is not None
            for x, fake in zip(examples, fakes, strict=True)
            for mark in getattr(x, "_dynamo_dynamic_range", ())
            if fake is not None and isinstance(size := fake.shape[mark.dim], torch.SymInt)
        }
        self._has_warned = False

    def warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_of_compiles(reason)

    def ranges(self, template: Template, symbols: Sequence[Symbol]) -> Ranges:
        """Its values are those of `symbols`."""
        # The results, such as a backward pass's saved tensors, are all alive at once.
        layouts = {node.name: node.value for node in template.nodes}
        results = tree_leaves(template.nodes[-1].args)
        kept = [layouts[x.name] for x in results if isinstance(x, Result)]
        products = Counter(_varying_bytes(kept)) | Counter(set(_varying_bytes(template.layouts)))

        def bytes_at(values: Sequence[int]) -> list[int]:
            given = {x.expr: value for x, value in zip(symbols, values, strict=True)}
            return [x for each, count in products.items() for x in [evaluate(each, given)] * count]

        return Ranges([self._variable(template, x) for x in symbols], bytes_at, self.warn)

    def _variable(self, template: Template, symbol: Symbol) -> Variable:
        role = Role.PASSED if symbol.expr in template.passed else Role.NUMBER
        role = Role.SHAPE if symbol.expr in template.shaping else role
        waits = self._waits and role is Role.SHAPE and symbol.expr not in self._marked
        is_declared = self._marked.get(symbol.expr, False) and math.isfinite(symbol.high)
        is_due = has_changed if waits else at_once
        return Variable(symbol.origin, is_due, role, symbol.low, symbol.high, is_declared)
