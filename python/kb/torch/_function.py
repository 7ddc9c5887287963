"""What AOT autograd calls for one aten graph. It keeps a plan for each range of sizes."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from kb._forks import new_lock
from kb._ranges import PINNED_COMPILES, Cover
from kb._variants import MAX_KEPT_BYTES, Variants
from kb.errors import SizeNeededError
from kb.torch import _nodes as nodes
from kb.torch._checks import refuse_tangents
from kb.torch._collector import collector_paused
from kb.torch._expansion import expanded, needs_expansion
from kb.torch._instance import Instance
from kb.torch._lowering import Translator
from kb.torch._partition import Partition
from kb.torch._picking import picker
from kb.torch._plan import Plan
from kb.torch._ranges import Variation
from kb.torch._report import fall_back, own_work
from kb.torch._seeding import seeded
from kb.torch._settings import Settings, Switches, switch_reader
from kb.torch._template import Symbol, Template, origin_of

# Each plan holds device memory, so sizes that keep changing must not pile them up.
MAX_PLANS = 64
#: What the plans may keep of a GPU's memory.
_GPU_SHARE = 0.25


class Function:
    def __init__(
        self,
        source: Template | fx.GraphModule,
        settings: Settings,
        *,
        weights: Collection[int] = (),
        variation: Variation | None = None,
        first_saved: int | None = None,
        is_backward: bool = False,
    ) -> None:
        """`weights` holds the places of the arguments that may be frozen.

        `first_saved` and `is_backward` are as for a `Plan`.
        """
        self._plan_of = partial(Plan, first_saved=first_saved, is_backward=is_backward)
        self._source, self._settings, self._weights = source, settings, weights
        self._variation = variation or Variation()
        self._values_in: Callable[[list[Any]], tuple[Any, ...]]
        if isinstance(source, Template):
            tensors: Collection[Any] = source.layouts
            self._symbols = [x for x in source.symbols if x.expr in source.needed | source.passed]
            self._ranges = self._variation.ranges(source, self._symbols)
            self._values_in = _reader(self._symbols)
        else:
            tensors = [x for node in source.graph.nodes for x in nodes.tensors_of(node)]
            arguments = map(nodes.example, source.graph.find_nodes(op="placeholder"))
            pick = picker([place for place, x in enumerate(arguments) if nodes.is_symbolic(x)])
            self._values_in = lambda args: tuple(map(_sizes, pick(args)))
        self._gpu = next((x.device for x in tensors if x.device.type == "cuda"), None)
        has_float32 = any(x.dtype == torch.float32 for x in tensors)
        self._switches = switch_reader(self._gpu is not None and has_float32)
        self._plans = Variants[Plan]()
        #: The latest call's switches and values, its plan and its sizes.
        self._latest: tuple[object, Plan, Sequence[int]] = None, cast(Plan, None), ()
        self._lock = new_lock()

    def __call__(self, args: list[Any]) -> list[Any]:
        # A backward pass has no other check before it.
        if forward_ad._current_level >= 0:
            refuse_tangents(args)
        call = switches, values = self._switches(), self._values_in(args)
        latest, plan, sizes = self._latest
        if call != latest:
            with self._lock:
                plan, sizes = self._plans.find(*call) or self._add(args, values, switches)
                self._latest = call, plan, sizes
        return plan(args, sizes)

    def known_plan(self) -> Plan | None:
        """Return the plan that a call would take now, if it exists and no size can vary."""
        return self._plans.items.get((self._switches(), ()))

    def _add(
        self, args: list[Any], values: tuple[Any, ...], switches: Switches
    ) -> tuple[Plan, Sequence[int]]:
        # An inference tensor has no version, so a change of it would go unseen.
        frozen = [place for place in self._weights if not args[place].is_inference()]
        with collector_paused(), _disable_current_modes(), torch.no_grad():
            if isinstance(source := self._source, Template):
                build = partial(self._from_template, source, args, switches, frozen)
                with own_work():
                    cover, plan = self._ranges.compile(values, build)
            else:
                cover, plan = Cover(values), self._from_graph(source, args, switches, frozen)
        for node, reason in plan.refusals.items():
            name = nodes.name_of(node)
            fall_back(name, reason, place=self._first_use(name), strict=self._settings.strict)
        self._plans.add(switches, cover, plan)
        self._drop_oldest()
        return plan, cover.sizes_in(values) or ()

    def _drop_oldest(self) -> None:
        """Two plans that take turns stay, whatever their size."""
        most_bytes: float = MAX_KEPT_BYTES
        if self._gpu and len(self._plans.items) > 2:
            most_bytes = torch.cuda.get_device_properties(self._gpu).total_memory * _GPU_SHARE
        self._plans.trim(range(2, MAX_PLANS + 1), most_bytes, attrgetter("kept_bytes"))

    def _from_graph(
        self, module: fx.GraphModule, args: list[Any], switches: Switches, frozen: list[int]
    ) -> Plan:
        is_symbolic = bool(self._values_in(args))
        if is_symbolic and len(self._plans.items) + 1 == PINNED_COMPILES:
            self._variation.warn(_why_no_template(module.graph))
        if is_symbolic or needs_expansion(module.graph):
            module = expanded(module, args)
        with own_work():
            return self._plan_of(seeded(module), self._settings, switches, frozen)

    def _from_template(
        self,
        template: Template,
        args: list[Any],
        switches: Switches,
        frozen: list[int],
        cover: Cover,
    ) -> Plan:
        def module_for(dims: Sequence[Any]) -> fx.GraphModule:
            pairs = zip(self._symbols, dims, strict=True)
            given = {symbol.expr: dim for symbol, dim in pairs if dim is not None}
            return Instance(template, given, _reader(template.symbols)(args)).module

        module = module_for(cover.given)
        plan = self._plan_of(module, self._settings, switches, frozen, cover.ranges)
        if cover.ranges:
            if plan.refusals:
                _refuse_new_refusals(plan, module_for(self._values_in(args)).graph, switches)
            for region in plan.regions:
                region.prepare()
        return plan

    def _first_use(self, name: str) -> str:
        if isinstance(self._source, Template):
            traces = ((x, x.stack_trace) for x in self._source.nodes)
        else:
            traces = ((x, x.meta.get("stack_trace")) for x in self._source.graph.nodes)
        return next((str(trace) for node, trace in traces if nodes.name_of(node) == name), "")


def _reader(symbols: Sequence[Symbol]) -> Callable[[list[Any]], tuple[Any, ...]]:
    if any(x.method for x in symbols):
        return lambda args: tuple(x.value_in(args[x.place]) for x in symbols)
    pick = picker([x.place for x in symbols])
    return lambda args: tuple(pick(args))


def _sizes(value: Any) -> object:
    return (value.shape, value.stride()) if isinstance(value, Tensor) else repr(value)


def _refuse_new_refusals(plan: Plan, fixed: fx.Graph, switches: Switches) -> None:
    """No operator stays in PyTorch just because its sizes vary."""
    anyway = {node.name for node in Partition(fixed, Translator(switches)).refusals}
    for node, reason in plan.refusals.items():
        if node.name not in anyway:
            ranges = nodes.ranges_of(node)
            cause = SizeNeededError.of(ranges[0].name) if ranges else reason
            raise SizeNeededError(f"{nodes.name_of(node)}: {cause}")


def _why_no_template(graph: fx.Graph) -> str:
    """Name the first operator that is no plain one, and the sizes of the graph's inputs."""

    def is_plain(node: fx.Node) -> bool:
        tensors = nodes.tensors_of(node)
        return not isinstance(node.target, torch._ops.HigherOrderOperator) and not (
            node.meta.get("unbacked_bindings")
            or any(x.is_complex() or x.layout != torch.strided for x in tensors)
        )

    calls = (node for node in graph.nodes if node.op == "call_function")
    name = next((nodes.name_of(node) for node in calls if not is_plain(node)), "the graph")
    arguments = map(nodes.example, graph.find_nodes(op="placeholder"))
    numbers = (n for x in arguments for n in (x.shape if isinstance(x, Tensor) else [x]))
    origins = (
        origin_of(symbol, n.node.shape_env)
        for n in filter(nodes.is_symbolic, numbers)
        for symbol in n.node.expr.free_symbols
    )
    return f"{name}: it needs {' and '.join(dict.fromkeys(origins)) or 'each size'} as a number"
