"""An aten graph as a list of steps: kb programs, and PyTorch's calls."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

from kb.sizes import Size, SizeRange, evaluator
from kb.torch import _nodes as nodes
from kb.torch._custom import ResultCheck, is_custom
from kb.torch._lowering import Translator
from kb.torch._partition import Partition, Stage
from kb.torch._picking import picker
from kb.torch._positions import read_by_offset, read_by_strides
from kb.torch._region import Region
from kb.torch._settings import Settings, Switches

_Run = Callable[[Sequence[Any]], Sequence[Any]]


@dataclass
class _Step:
    """Values lie in a list, and these are places in it."""

    run: _Run
    reads: list[int]
    writes: list[int]
    frees: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pick = picker(self.reads)

    def take(self, values: list[Any]) -> list[Any]:
        """Like `pick`, but what no later step reads is then only in the new list."""
        operands = list(self.pick(values))
        for slot in self.frees:
            values[slot] = None
        return operands

    def store(self, results: Sequence[Any], values: list[Any]) -> None:
        for slot, result in zip(self.writes, results, strict=True):
            values[slot] = result
        for slot in self.frees:
            values[slot] = None


def _in_pytorch(node: fx.Node, ranges: Sequence[SizeRange], check: ResultCheck | None) -> _Run:
    operands, arguments = node.all_input_nodes, (node.args, node.kwargs)
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    dims = [x for x in leaves if isinstance(x, Size)]
    dims_at = evaluator(dims, ranges)

    def run(values: Sequence[Any]) -> Sequence[Any]:
        sizes, given = values[-1] if ranges else (), arguments
        if dims:
            numbers = iter(dims_at(*sizes))
            given = map_aggregate(given, lambda x: next(numbers) if isinstance(x, Size) else x)
        args, kwargs = fx.map_arg(given, dict(zip(operands, values, strict=False)).__getitem__)
        result = node.target(*args, **kwargs)
        return [check.verified(values[: len(operands)], result, sizes) if check else result]

    return run


def _is_write(node: fx.Node) -> bool:
    return node.target is nodes.aten.copy_.default


def _only_saved(results: Sequence[Any], first_saved: int | None) -> set[fx.Node]:
    def roots(some: Sequence[Any]) -> set[fx.Node]:
        return {nodes.root_of(x) for x in some if isinstance(x, fx.Node)}

    return roots(results) - roots(results[:first_saved])


class Plan:
    def __init__(
        self,
        module: fx.GraphModule,
        settings: Settings,
        switches: Switches,
        frozen: Collection[int],
        ranges: Sequence[SizeRange] = (),
        first_saved: int | None = None,
        is_backward: bool = False,
    ) -> None:
        """`frozen` holds places among the graph's arguments. The results from `first_saved` on
        go only to a backward pass, which takes them at any storage offset.

        `ranges` are those of its sizes. With any, each step gets a call's sizes as a last operand.
        """
        graph = module.graph
        self._module, self._settings, self._ranges = module, settings, ranges
        self._is_backward = is_backward
        self._translator = Translator(switches)
        self._partition = Partition(graph, self._translator)
        self.refusals = self._partition.refusals
        self.arguments = list(graph.find_nodes(op="placeholder"))
        self.regions: list[Region] = []
        self._frozen = {self.arguments[place] for place in frozen}
        self._by_position = read_by_strides(graph) | read_by_offset(graph)
        self._changed = {nodes.root_of(x.args[0]) for x in graph.nodes if _is_write(x)}

        others = [node for node in graph.nodes if node.op != "placeholder"]
        self._slots = {node: slot for slot, node in enumerate(self.arguments + others)}
        self._constants = [nodes.example(x) if x.op == "get_attr" else None for x in others]
        self._made = {node for node in graph.nodes if node.op != "call_function"}
        self._steps: list[_Step] = []
        output = graph.output_node()
        self._saved = _only_saved(output.args[0], first_saved)
        needed = self._needed_from_programs(output)
        for stage in self._partition.stages:
            if stage.device is None:
                for node in stage.members:
                    self._add_call(node)
            else:
                self._add_region(stage, needed)
        self._add_floating(output)
        self._results = [
            (self._slots[x], None) if isinstance(x, fx.Node) else (None, x) for x in output.args[0]
        ]
        self._free_after_last_use({slot for slot, _ in self._results if slot is not None})
        #: Whether the first step is a program that reads nothing but arguments.
        self.starts_with_program = (
            bool(self.regions)
            and self._steps[0].run is self.regions[0]
            and set(self.regions[0].inputs) <= set(self.arguments)
        )

    def _inputs_of(self, stage: Stage) -> set[fx.Node]:
        return set(self._partition.sources(stage.operands())) - set(stage.members)

    def _needed_from_programs(self, output: fx.Node) -> set[fx.Node]:
        needed, readers = set(), [output]
        for stage in self._partition.stages:
            if stage.device is None:
                readers += stage.members
            else:
                needed |= self._inputs_of(stage)
        while readers:
            unseen = set(readers.pop().all_input_nodes) - needed
            needed |= unseen
            readers += unseen & self._partition.floating
        return needed

    def _add_floating(self, reader: fx.Node) -> None:
        reads = attrgetter("all_input_nodes")
        for node in self._partition.floating_behind(reads(reader), reads):
            if node not in self._made:
                self._add_step(_in_pytorch(node, self._ranges, None), reads(node), [node])

    def _add_call(self, node: fx.Node) -> None:
        self._add_floating(node)
        check = None
        if is_custom(node):
            check = ResultCheck(node, self._by_position, self._changed, self._ranges)
        self._add_step(_in_pytorch(node, self._ranges, check), node.all_input_nodes, [node])

    def _add_region(self, stage: Stage, needed: set[fx.Node]) -> None:
        outputs = []
        for node in stage.members:
            if node in needed and isinstance(nodes.example(node), Tensor):
                outputs.append(node)
            elif node in needed:
                # One of an operator's results may be a plain number, or None.
                self._constants[self._slots[node] - len(self.arguments)] = nodes.example(node)
        if not outputs and not any(map(nodes.mutates, stage.members)):
            return
        floating = self._partition.floating_behind(stage.operands())
        region = Region(
            Stage(stage.device, sorted(stage.members + floating)),
            sorted(self._inputs_of(stage)),
            outputs,
            translator=self._translator,
            settings=self._settings,
            frozen=self._frozen,
            saved=self._saved,
            ranges=self._ranges,
            frees_inputs=self._is_backward,
        )
        self.regions.append(region)
        self._add_step(region, region.inputs, region.outputs)

    def _add_step(self, run: _Run, reads: list[fx.Node], writes: list[fx.Node]) -> None:
        self._made.update(writes)
        slots = self._slots
        sizes = [len(slots)] if self._ranges else []
        self._steps.append(
            _Step(run, [slots[x] for x in reads] + sizes, [slots[x] for x in writes])
        )

    def _free_after_last_use(self, live: set[int]) -> None:
        for step in reversed(self._steps):
            step.frees = list({*step.reads, *step.writes} - live)
            live.update(step.frees)
        # Returning frees them anyway, and sooner than a loop over hundreds of weights.
        if self._steps and not self._is_backward:
            self._steps[-1].frees = []

    @property
    def kept_bytes(self) -> int:
        """What its programs hold on to between calls."""
        programs = (region.runner.program for region in self.regions if region.runner)
        return sum(x.workspace_bytes - x.borrowed_bytes for x in programs)

    def __call__(self, args: list[Any], sizes: Sequence[int] = ()) -> list[Any]:
        """Empties `args`, so that a backward pass can free what the forward pass saved."""
        values = [*args, *self._constants, sizes]
        args.clear()
        for step in self._steps:
            step.store(step.run((step.take if self._is_backward else step.pick)(values)), values)
        return self._results_in(values)

    def run_unwrapped(self, args: Sequence[Tensor], addresses: Any) -> list[Any]:
        """Needs `starts_with_program`. Unlike a call, it works in any grad or autocast mode.

        `addresses` are as for the first region.
        """
        first = self._steps[0]
        results = self.regions[0](first.pick(args), addresses)
        values = [*args, *self._constants]
        first.store(results, values)
        if len(self._steps) > 1:
            del results
            with torch.no_grad(), torch._C._DisableAutocast():
                for step in self._steps[1:]:
                    step.store(step.run(step.pick(values)), values)
        return self._results_in(values)

    def _results_in(self, values: list[Any]) -> list[Any]:
        return [constant if slot is None else values[slot] for slot, constant in self._results]
