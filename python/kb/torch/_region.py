"""One stage of an aten graph as a kb program."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import _disable_current_modes

import kb
from kb._operator import integer_range
from kb.sizes import bound, evaluator, same
from kb.torch import _nodes as nodes
from kb.torch._copies import allocate
from kb.torch._lowering import Lowering, Translator
from kb.torch._partition import Stage
from kb.torch._picking import picker
from kb.torch._report import own_work
from kb.torch._runner import Runner
from kb.torch._settings import Settings
from kb.torch._source import line_of


def _value_range(tensor: Tensor) -> tuple[float, float] | None:
    """Stand-ins for an input must be like it: indices in range, and variances positive."""
    if tensor.numel() == 0 or tensor.dtype == torch.bool:
        return None
    low, high = map(float, torch.aminmax(tensor.detach().to(torch.float64)))
    if not math.isfinite(high - low) or max(-low, high) >= 2**53:
        return None
    if not tensor.is_floating_point():
        return integer_range(tensor.to(torch.float64))
    return low, high if high > low else low + max(abs(low), 1) / 8


class Region:
    def __init__(
        self,
        stage: Stage,
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        *,
        translator: Translator,
        settings: Settings,
        frozen: Collection[fx.Node],
        saved: Collection[fx.Node],
        ranges: Sequence[kb.SizeRange],
        frees_inputs: bool,
    ) -> None:
        """With `ranges`, a call has their sizes after its tensors.

        The caller never sees the memory of what is `saved`. If it `frees_inputs`, a call gets them
        in a list, and may empty that.
        """
        self._ranges, self._frees_inputs = ranges, frees_inputs
        self._prepared: kb.Program | None = None
        self._stage, self._translator, self._settings = stage, translator, settings
        assert stage.device is not None
        self.device = stage.device
        self.inputs = inputs
        self._writes = [node for node in stage.members if nodes.mutates(node)]
        self._fresh = [node for node in outputs if not nodes.mutates(node)]
        #: What a call returns. The result of a write is the input that it changed.
        self.outputs = self._fresh + self._writes

        places = {node: place for place, node in enumerate(inputs)}
        self._frozen = {node for node in inputs if node in frozen}
        self._saved = {place for place, node in enumerate(self._fresh) if node in saved}
        self._pick_written = picker([places[node.args[0]] for node in self._writes])
        written = {node.args[0] for node in self._writes}
        self._specs = [self._spec(nodes.example(x), x in written) for x in inputs]
        examples = [nodes.example(node) for node in self._fresh]
        self._results = [kb.TensorSpec(x.dtype, x.shape, self._dense_strides(x)) for x in examples]
        self._with_gaps = [
            (place, evaluator((tuple(x.shape), x.stride(), x.storage_offset()), ranges))
            for place, x in enumerate(examples)
            if not (same(x.storage_offset(), 0) and nodes.is_dense(x))
        ]
        #: None before the first call.
        self.runner: Runner | None = None

    @staticmethod
    def _dense_strides(tensor: Tensor) -> tuple[int, ...]:
        return (
            tensor.stride() if nodes.is_dense(tensor) else kb.spec.row_major_strides(tensor.shape)
        )

    def _spec(self, tensor: Tensor, is_written: bool) -> kb.TensorSpec:
        if is_written or tensor.device != self.device or same(tensor.numel(), 0):
            return kb.TensorSpec(tensor.dtype, tensor.shape, self._dense_strides(tensor))
        offset = bound(tensor.storage_offset()) % (kb.spec.ALIGNMENT // tensor.itemsize)
        return kb.TensorSpec(tensor.dtype, tensor.shape, tensor.stride(), offset)

    def graph(self, names: Mapping[fx.Node, str], samples: Sequence[Tensor] | None) -> kb.Graph:
        """Whoever runs the graph without real inputs draws them from the ranges of `samples`."""
        members = self._stage.members
        graph = kb.Graph(deterministic=self._translator.switches.deterministic)
        if self._ranges:
            graph._pad_outputs()
        given = {
            node: graph.input(
                spec,
                names.get(node, node.name),
                constant=node in self._frozen or node.op == "get_attr",
                value_range=_value_range(samples[place]) if samples else None,
            )
            for place, (node, spec) in enumerate(zip(self.inputs, self._specs, strict=True))
        }
        lowering = Lowering(self._translator, graph, given.get)
        for node in members:
            with graph.located(node.name, *line_of(node)):
                lowering.value(node)
        taken = set(given.values())

        def own_value(node: fx.Node) -> kb.Value:
            value: kb.Value = lowering.value(node)
            with graph.located(node.name, *line_of(node)):
                value = graph.call("aten.clone", value)[0] if value in taken else value
            taken.add(value)
            return value

        for node, spec in zip(self._fresh, self._results, strict=True):
            graph.output(own_value(node), strides=spec.strides)
        for node in self._writes:
            graph.output(own_value(node), replaces=given[node.args[0]])
        return graph

    def __call__(self, inputs: Sequence[Tensor], addresses: Any = None) -> list[Tensor]:
        """`addresses` are as for the `runner`."""
        outputs = self.runner(inputs, addresses) if self.runner else self._compile_and_run(inputs)
        for place, layout_at in self._with_gaps:
            shape, strides, offset = layout_at(*inputs[-1] if self._ranges else ())
            spaced = allocate(shape, strides, offset, outputs[place])
            outputs[place] = spaced.copy_(outputs[place])
        outputs += self._pick_written(inputs)
        return outputs

    def prepare(self) -> None:
        """Compile now, so that a size that cannot vary is found before any step has run."""
        if self._settings.tune:
            # A search needs the first call's inputs.
            self.graph({}, None).compile(self.device)
        else:
            self._prepared = self._compile(())

    def _compile(self, inputs: Sequence[Tensor]) -> kb.Program:
        options = self._settings.compile_options(self._translator.switches)
        return self.graph({}, inputs if options["tune"] else None).compile(self.device, **options)

    def _compile_and_run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with own_work() as programs, _disable_current_modes():
            programs.append(program := self._prepared or self._compile(inputs))
            frozen = [place for place, node in enumerate(self.inputs) if node in self._frozen]
            # A changed input or a bad index would be a trace of a run on outdated weights.
            leaves_trace = self._writes or _may_decide_indices(self._frozen, self._stage.members)
            self.runner = Runner(
                program,
                self.device,
                self._results,
                frozen,
                not leaves_trace,
                self._ranges,
                self._saved,
            )
            if self._frees_inputs:
                self.runner.cut(inputs)
            return self.runner(inputs)


def _may_decide_indices(weights: Collection[fx.Node], members: Sequence[fx.Node]) -> bool:
    """Whether the weights, or anything that is computed from them, hold more than floats."""
    reached = set(weights)
    for node in members:
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    results = (x for node in reached for x in nodes.wanted_results(node))
    return any(x is not None and not x.is_floating_point() for x in results)
