"""Verifies what a custom operator returns. The trace knows only what its fake rule claimed."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, fx

import kb
from kb._calls import blaming
from kb.torch import _nodes as nodes
from kb.torch._checks import OVERLAPS, Check, Expectation
from kb.torch._copies import copy_as


def is_custom(node: fx.Node) -> bool:
    """Operators with subgraphs count too, since they may call any."""
    if nodes.is_operator(node):
        return node.target.namespace not in ("aten", "prims")
    return isinstance(node.target, torch._ops.HigherOrderOperator)


class ResultCheck:
    def __init__(
        self,
        node: fx.Node,
        by_position: Collection[fx.Node],
        changed: Collection[fx.Node],
        ranges: Sequence[kb.SizeRange],
    ) -> None:
        """The graph reads the nodes `by_position` by their strides, and writes the `changed`."""
        self._node, self._is_placed, self._ranges = node, node in by_position, ranges
        self._is_list = isinstance(nodes.example(node), list | tuple)
        # An operator with subgraphs, or one that says so, may return its operand.
        is_fresh = nodes.is_operator(node) and not (nodes.is_view(node) or nodes.mutates(node))
        self._changed = [
            place
            for place, operand in enumerate(node.all_input_nodes)
            if is_fresh and nodes.root_of(operand) in changed
        ]

    @cached_property
    def _check(self) -> Check:
        operands, traced = self._node.all_input_nodes, nodes.wanted_results(self._node)
        expectations = [
            Expectation.like(place, x, storage_offset=self._offset_of(x), written=False)
            for place, x in enumerate(traced, len(operands))
            if x is not None and x.layout == torch.strided
        ]
        for place in self._changed:
            x = nodes.example(operands[place])
            expectations.append(Expectation(place, x.dtype, x.device, None, None, written=True))
        return Check(expectations, self._ranges, len(operands) + len(traced))

    def _offset_of(self, traced: Tensor) -> int | None:
        offset = traced.storage_offset()
        return offset if self._is_placed and isinstance(offset, int) else None

    def verified(self, operands: Sequence[Any], result: Any, sizes: Sequence[int]) -> Any:
        """Return `result`, with a copy for each tensor whose layout alone is not the trace's."""
        results = list(result) if self._is_list else [result]
        values = (*operands, *results, *self._check.dims_at(*sizes))
        if not self._check.run(values, None, None):
            return result
        with blaming(f"the result of {nodes.name_of(self._node)}"):
            for expected, verdict in self._check.failures(values):
                if expected.place >= len(operands):
                    fitted = self._fitted(values[expected.place], expected)
                    results[expected.place - len(operands)] = fitted
                elif verdict & OVERLAPS and _shares(
                    values[expected.place], values[len(operands) :]
                ):
                    raise kb.InvalidError(
                        "it shares memory with an argument that is changed, and its schema does "
                        "not say so"
                    )
        return results if self._is_list else results[0]

    def _fitted(self, value: Any, expected: Expectation) -> Tensor:
        advice = "correct the operator's fake rule"
        if difference := expected.other_kind(value):
            raise kb.InvalidError(f"it {difference}; {advice}")
        if value.device != expected.device:
            raise kb.InvalidError(f"it is on {value.device}, not on {expected.device}; {advice}")
        if self._is_placed or expected.negated:
            raise kb.InvalidError(
                f"it has the strides {list(value.stride())} and the storage offset "
                f"{value.storage_offset()}, and is read by those of the trace; {advice}"
            )
        strides: Any = expected.strides or value.stride()
        return copy_as(value, strides, 0, value.device)


def _shares(operand: Tensor, results: Sequence[Any]) -> bool:
    return any(isinstance(x, Tensor) and nodes.overlap(operand, x) for x in results)
