"""What AOT autograd calls for one aten graph. It keeps a plan for each set of sizes."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from kb._forks import new_lock
from kb.torch import _nodes as nodes
from kb.torch._checks import refuse_tangents
from kb.torch._expansion import expanded, needs_expansion
from kb.torch._instance import Instance
from kb.torch._plan import Plan
from kb.torch._report import fall_back, own_work
from kb.torch._seeding import seeded
from kb.torch._settings import Settings, Switches, switch_reader
from kb.torch._template import Template

# Each plan holds device memory, so sizes that keep changing must not pile them up.
MAX_PLANS = 64


class Function:
    def __init__(
        self,
        source: Template | fx.GraphModule,
        settings: Settings,
        *,
        weights: Collection[int] = (),
    ) -> None:
        """`weights` holds the places of the arguments that may be frozen."""
        self._source, self._settings, self._weights = source, settings, weights
        self._key_of: Callable[[list[Any]], list[Any]]
        if isinstance(source, Template):
            tensors: Collection[Any] = source.layouts
            keyed = [x for x in source.symbols if x.expr in source.needed]
            self._key_of = lambda args: [x.value_in(args[x.place]) for x in keyed]
        else:
            tensors = [x for node in source.graph.nodes for x in nodes.tensors_of(node)]
            arguments = map(nodes.example, source.graph.find_nodes(op="placeholder"))
            self._symbolic = [place for place, x in enumerate(arguments) if nodes.is_symbolic(x)]
            self._key_of = lambda args: [_sizes(args[place]) for place in self._symbolic]
        self._switches = switch_reader(
            any(x.device.type == "cuda" for x in tensors)
            and any(x.dtype == torch.float32 for x in tensors)
        )
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._lock = new_lock()

    def __call__(self, args: list[Any]) -> list[Any]:
        # A backward pass has no other check before it.
        if forward_ad._current_level >= 0:
            refuse_tangents(args)
        switches = self._switches()
        key = (switches, *self._key_of(args))
        with self._lock:
            # Taking it out and putting it back keeps the least recently used one first.
            plan = self._plans.pop(key, None)
            plan = self._plans[key] = plan or self._plan(args, switches)
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        return plan(args)

    def known_plan(self) -> Plan | None:
        """Return the plan that a call would take now, if it exists and no size can vary."""
        return self._plans.get((self._switches(),))

    def _plan(self, args: list[Any], switches: Switches) -> Plan:
        with _disable_current_modes(), torch.no_grad():
            module = self._module_for(args)
            # An inference tensor has no version, so a change of it would go unseen.
            frozen = [place for place in self._weights if not args[place].is_inference()]
            with own_work():
                plan = Plan(module, self._settings, switches, frozen)
        for node, reason in plan.refusals.items():
            name = nodes.name_of(node)
            fall_back(name, reason, place=self._first_use(name), strict=self._settings.strict)
        return plan

    def _module_for(self, args: list[Any]) -> fx.GraphModule:
        source = self._source
        if isinstance(source, Template):
            values = [x.value_in(args[x.place]) for x in source.symbols]
            pairs = zip(source.symbols, values, strict=True)
            given = {x.expr: value for x, value in pairs if x.expr in source.needed}
            return Instance(source, given, values).module
        if self._symbolic or needs_expansion(source.graph):
            source = expanded(source, args)
        return seeded(source)

    def _first_use(self, name: str) -> str:
        if isinstance(self._source, Template):
            traces = ((x, x.stack_trace) for x in self._source.nodes)
        else:
            traces = ((x, x.meta.get("stack_trace")) for x in self._source.graph.nodes)
        return next((str(trace) for node, trace in traces if nodes.name_of(node) == name), "")


def _sizes(value: Any) -> object:
    return (value.shape, value.stride()) if isinstance(value, Tensor) else repr(value)
