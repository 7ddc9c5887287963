"""One stage of an aten graph as a kb program, and calling that on tensors."""

import math
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import _disable_current_modes

import kb
from kb.torch import _nodes as nodes
from kb.torch._lowering import Lowering, Translator
from kb.torch._partition import Stage
from kb.torch._picking import picker
from kb.torch._report import own_work
from kb.torch._settings import Settings, Tf32
from kb.torch._weights import Weights

_address = Tensor.data_ptr


def _value_range(tensor: Tensor) -> tuple[float, float] | None:
    """Stand-ins for an input must be like it: indices in range, and variances positive."""
    if tensor.numel() == 0 or tensor.dtype == torch.bool:
        return None
    low, high = map(float, torch.aminmax(tensor.detach().to(torch.float64)))
    if not math.isfinite(high - low) or max(-low, high) >= 2**53:
        return None
    if not tensor.is_floating_point():
        return low, high + 1
    return low, high if high > low else low + max(abs(low), 1) / 8


class Region:
    def __init__(
        self,
        stage: Stage,
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        *,
        translator: Translator,
        tf32: Tf32,
        settings: Settings,
        frozen: Collection[fx.Node],
        guarded: Collection[fx.Node],
    ) -> None:
        """The strides of `guarded` inputs are those of the trace. The others' are checked."""
        self._stage, self._translator, self._tf32, self._settings = (
            stage,
            translator,
            tf32,
            settings,
        )
        assert stage.device is not None
        self.device = stage.device
        self._gpu = self.device.index if self.device.type == "cuda" else None
        self.inputs = inputs
        self._writes = [node for node in stage.members if nodes.mutates(node)]
        self._fresh = [node for node in outputs if not nodes.mutates(node)]
        #: What a call returns. The result of a write is the input that it changed.
        self.outputs = self._fresh + self._writes

        places = {node: place for place, node in enumerate(inputs)}
        self._written = [places[node.args[0]] for node in self._writes]
        self._frozen = {node for node in inputs if node in frozen}
        self._weights = (
            Weights([places[x] for x in inputs if x in frozen]) if self._frozen else None
        )
        #: Whether a run on outdated weights leaves no trace: no changed input, and no bad index.
        self._is_repeatable = not (self._writes or _may_decide_indices(self._frozen, stage.members))
        self._launches_first = False
        self._pick_written = picker(self._written)
        written = set(self._written)
        self._specs = [self._spec(nodes.example(x), places[x] in written) for x in inputs]
        self._checked = [
            place
            for place, (node, spec) in enumerate(zip(inputs, self._specs, strict=True))
            if node not in guarded or not self._has_layout(nodes.example(node), spec)
        ]
        examples = [nodes.example(node) for node in self._fresh]
        self._layouts = [(x.shape, self._dense_strides(x), x.dtype) for x in examples]
        self._with_gaps = [
            (place, x)
            for place, x in enumerate(examples)
            if x.storage_offset() or not nodes.is_dense(x)
        ]
        self._program: kb.Program | None = None

    @staticmethod
    def _dense_strides(tensor: Tensor) -> tuple[int, ...]:
        return (
            tensor.stride() if nodes.is_dense(tensor) else kb.spec.row_major_strides(tensor.shape)
        )

    def _spec(self, tensor: Tensor, is_written: bool) -> kb.TensorSpec:
        if is_written or tensor.device != self.device or tensor.numel() == 0:
            return kb.TensorSpec(tensor.dtype, tensor.shape, self._dense_strides(tensor))
        offset = tensor.storage_offset() % (kb.spec.ALIGNMENT // tensor.itemsize)
        return kb.TensorSpec(tensor.dtype, tensor.shape, tensor.stride(), offset)

    def _has_layout(self, tensor: Tensor, spec: kb.TensorSpec) -> bool:
        strides = tensor.stride()
        return bool(tensor.device == self.device) and (
            strides == spec.strides
            or all(
                n == 1 or a == b for n, a, b in zip(spec.shape, strides, spec.strides, strict=True)
            )
        )

    def graph(self, names: Mapping[fx.Node, str], samples: Sequence[Tensor] | None) -> kb.Graph:
        """Whoever runs the graph without real inputs draws them from the ranges of `samples`."""
        members = self._stage.members
        # The graph's flag covers convolutions too.
        convolves = any("convolution" in nodes.name_of(node) for node in members)
        graph = kb.Graph(tf32=self._tf32.matmul and (self._tf32.convolution or not convolves))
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
            lowering.value(node)
        taken = set(given.values())

        def own_value(node: fx.Node) -> kb.Value:
            value: kb.Value = lowering.value(node)
            value = graph.call("aten.clone", value)[0] if value in taken else value
            taken.add(value)
            return value

        for node, (_, strides, _) in zip(self._fresh, self._layouts, strict=True):
            graph.output(own_value(node), strides=strides)
        for node in self._writes:
            graph.output(own_value(node), replaces=given[node.args[0]])
        return graph

    def __call__(
        self, inputs: Sequence[Tensor], addresses: Sequence[int] | None = None
    ) -> list[Tensor]:
        """A caller that has the `addresses` of the inputs saves reading them again."""
        if addresses is None:
            addresses = list(map(_address, inputs))
        if self._program:
            return self._run(self._program, inputs, addresses)
        with own_work() as programs, _disable_current_modes():
            graph = self.graph({}, inputs if self._settings.tune else None)
            self._program = graph.compile(self.device, **self._settings.compile_options())
            programs.append(self._program)
            return self._run(self._program, inputs, addresses)

    def _run(
        self, program: kb.Program, inputs: Sequence[Tensor], addresses: Sequence[int]
    ) -> list[Tensor]:
        device, weights = self.device, self._weights
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in self._layouts
        ]
        if weights is None:
            self._launch_fitted(program, inputs, addresses, outputs)
        else:
            # Checking hundreds of weights would keep the GPU waiting. So if the last call found
            # no change, the GPU starts first, and after a change it runs again.
            epoch, launches_first = weights.epoch, self._launches_first
            if launches_first:
                self._launch_fitted(program, inputs, addresses, outputs)
            weights.check(inputs, program.constants_changed)
            is_same = weights.epoch is epoch
            self._launches_first = is_same and self._is_repeatable
            if not (launches_first and is_same):
                self._launch_fitted(program, inputs, addresses, outputs)
        for place, like in self._with_gaps:
            spaced = _allocate(like.shape, like.stride(), like.storage_offset(), outputs[place])
            outputs[place] = spaced.copy_(outputs[place])
        outputs += self._pick_written(inputs)
        return outputs

    def _launch_fitted(
        self,
        program: kb.Program,
        inputs: Sequence[Tensor],
        addresses: Sequence[int],
        outputs: list[Tensor],
    ) -> None:
        specs = self._specs
        misfits = [at for at in self._checked if not self._has_layout(inputs[at], specs[at])]
        try:
            self._launch(program, inputs, addresses, outputs, misfits)
        except kb.InvalidError:
            # The program checks alignment anyway, and much faster than Python would.
            misaligned = {at for at, x in enumerate(inputs) if not _is_aligned(x, specs[at])}
            if misaligned <= set(misfits):
                raise
            self._launch(program, inputs, addresses, outputs, misaligned.union(misfits))

    def _launch(
        self,
        program: kb.Program,
        inputs: Sequence[Tensor],
        addresses: Sequence[int],
        outputs: list[Tensor],
        misfits: Collection[int],
    ) -> None:
        """The inputs at the places `misfits` go through copies."""
        bound, gpu, copies = [*addresses, *map(_address, outputs)], self._gpu, {}
        for place in misfits:
            copies[place] = _copy_as(inputs[place], self._specs[place], self.device)
            bound[place] = _address(copies[place])
        bound += self._pick_written(bound)
        program.launch(bound, 0 if gpu is None else torch._C._cuda_getCurrentRawStream(gpu))
        for place in misfits:
            if place in self._written:
                # The caller counts the change in the tensor's version.
                inputs[place].data.copy_(copies[place])


def _may_decide_indices(weights: Collection[fx.Node], members: Sequence[fx.Node]) -> bool:
    """Whether the weights, or anything that is computed from them, hold more than floats."""
    reached = set(weights)
    for node in members:
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    results = (x for node in reached for x in nodes.wanted_results(node))
    return any(x is not None and not x.is_floating_point() for x in results)


def _is_aligned(tensor: Tensor, spec: kb.TensorSpec) -> bool:
    return bool(tensor.data_ptr() % kb.spec.ALIGNMENT == spec.offset * tensor.itemsize)


def _allocate(shape: Sequence[int], strides: Sequence[int], offset: int, like: Tensor) -> Tensor:
    elements = kb.TensorSpec("uint8", shape, strides, offset).storage_bytes
    return like.new_empty(elements).as_strided(shape, strides, offset).detach()


def _copy_as(tensor: Tensor, spec: kb.TensorSpec, device: torch.device) -> Tensor:
    source = tensor.detach()
    copy = _allocate(spec.shape, spec.strides, spec.offset, source.new_empty(0, device=device))
    # PyTorch refuses to write an element twice.
    once = tuple(slice(None) if stride else slice(1) for stride in spec.strides)
    # The driver has read pageable memory by the time that it returns.
    copy[once].copy_(source[once], non_blocking=device.type == "cuda" and not source.is_pinned())
    return copy
