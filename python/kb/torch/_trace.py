"""A captured graph after AOT autograd, which turns it into aten graphs, and what those assume."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.eval_frame import innermost_fn
from torch._guards import TracingContext
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from kb.torch import _nodes as nodes
from kb.torch._aliasing import Aliasing, has_memory, on_traced_bases
from kb.torch._cache import Compiled, caching
from kb.torch._checkpoints import recomputing_attention
from kb.torch._checks import Check, Expectation
from kb.torch._collector import collector_paused
from kb.torch._expansion import expanded_for_all_sizes, needs_expansion
from kb.torch._floats import AS_ARITHMETIC
from kb.torch._function import Function
from kb.torch._positions import (
    WHILE_TRACING,
    counts_from_storage,
    misreads_update,
    places_by_offset,
    writes_to_alias,
)
from kb.torch._ranges import Variation
from kb.torch._saved import storing_compactly
from kb.torch._seeding import partition_seeded, seeded
from kb.torch._settings import Settings
from kb.torch._shortcut import Shortcut, only_counts_versions, takes_plain_tensors
from kb.torch._template import Template
from kb.torch._upsampling import whole_upsampling


def held_tensors(module: fx.GraphModule) -> dict[str, Tensor]:
    """Dynamo keeps an optimiser's tensors in the module. AOT autograd passes them first."""
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


@dataclass
class _Facts:
    """What is known of a forward graph. The sets hold places among its arguments."""

    #: AOT autograd merges arguments that overlap, and unpacks and adds others. Places then say
    #: nothing.
    is_merged: bool = False
    changed: set[int] = field(default_factory=set)
    #: Those whose storage offset matters.
    by_offset: set[int] = field(default_factory=set)
    #: Those that may be frozen.
    weights: set[int] = field(default_factory=set)
    #: If AOT autograd's wrappers do nothing but count versions: whose.
    counted: list[int] | None = None
    refusal: str | None = None
    #: The place of the first saved result, unless either pass counts from a storage's start.
    first_saved: int | None = None


class Trace:
    def __init__(
        self,
        module: fx.GraphModule,
        examples: Sequence[Any],
        settings: Settings,
        *,
        is_static: bool,
    ) -> None:
        """Call it in a `TracingContext`. Unless it `is_static`, Dynamo's symbolic sizes stay.

        `examples`, like the arguments of every call, start with the module's `held_tensors`.
        """
        num_held = len(held_tensors(module))
        self._settings, self._count = settings, len(examples)
        self._offsets = [x.storage_offset() if has_memory(x) else None for x in examples]
        self._facts, self._function = _Facts(), cast(Function, None)
        self._first_saved: int | None = None
        arguments = module.graph.find_nodes(op="placeholder")
        symbolic = [*examples[:num_held], *(node.meta.get("example_value") for node in arguments)]
        fakes = examples if is_static else symbolic
        self._variation = Variation(examples, fakes)
        # PyTorch keeps these functions, so nothing here may keep the first inputs alive.
        trace = aot_autograd(
            fw_compiler=partial(self._forward, False),
            inference_compiler=partial(self._forward, True),
            bw_compiler=lambda graph, _: self._compile(graph, None),
            partition_fn=self._partition,
            decompositions=WHILE_TRACING | AS_ARITHMETIC,
            keep_inference_input_mutations=True,
            ignore_shape_env=is_static,
        )
        cache = nullcontext() if is_static else caching(module, examples, self._function_of)
        with collector_paused(), cache, whole_upsampling():
            compiled = trace(module, examples[num_held:])
        facts = self._facts
        #: Why the aten graph would not do what the captured one does, if so.
        self.refusal = facts.refusal
        if not self.refusal and writes_to_alias(module.graph):
            self.refusal = "it changes a result of aten._reshape_alias"
        inner = innermost_fn(compiled)
        #: Takes arguments that have passed `check`. Dynamo is disabled around it already.
        self.run: Callable[..., Any] = (
            (lambda *args: inner(*args[num_held:])) if num_held else inner
        )
        aliasing = Aliasing(examples, facts.changed)
        #: Set if the trace has inputs that overlap. Otherwise `check` finds any overlap.
        self._aliasing = aliasing if aliasing.traced else None
        self.check = Check(
            [
                self._expectation(place, x, fake)
                for place, (x, fake) in enumerate(zip(examples, fakes, strict=True))
                if has_memory(x) or (type(x) is FakeTensor and x.layout == torch.strided)
            ]
        )
        #: The quickest way, if there is one. It takes any arguments, and may decline with None.
        self.attempt: Callable[[tuple[Any, ...]], Any] | None = None
        if facts.counted is not None and takes_plain_tensors(module, examples):
            shortcut = Shortcut(self.run, self._function, facts.counted, self.check)
            self.run = shortcut.__call__
            self.attempt = None if self.refusal or self._aliasing else shortcut.attempt

    def keeps_its_overlaps(self, args: Sequence[Any]) -> bool:
        return self._aliasing is None or self._aliasing.is_as_traced(args)

    def _expectation(self, place: int, example: Any, fake: Any) -> Expectation:
        return Expectation.like(
            place,
            fake if nodes.is_symbolic(fake) else example,
            storage_offset=self._offsets[place] if place in self._facts.by_offset else None,
            requires_grad=example.requires_grad,
            written=None if self._aliasing else place in self._facts.changed,
        )

    def _read(self, graph: fx.Graph, traced: Any) -> _Facts:
        """`traced` is the forward graph's `ViewAndMutationMeta`."""
        everything = set(range(self._count))
        changed = {place for place, x in enumerate(traced.input_info) if x.mutates_data}
        is_merged = bool(changed) and len(traced.input_info) != self._count
        facts = _Facts(is_merged, everything if is_merged else changed)
        moves_input = False
        if any(map(counts_from_storage, graph.nodes)):
            keeps_places = len(graph.find_nodes(op="placeholder")) == self._count
            facts.by_offset = places_by_offset(graph) | changed if keeps_places else everything
            # The new value of a changed input is a tensor of its own, at offset 0.
            moves_input = not is_merged and any(self._offsets[place] for place in changed)
        if moves_input or misreads_update(graph):
            facts.refusal = "it reads the storage of a view that it changes"
        return facts

    def _partition(self, *args: Any, **kwargs: Any) -> Any:
        passes = storing_compactly(recomputing_attention(partition_seeded))(*args, **kwargs)
        if not any(counts_from_storage(node) for x in passes for node in x.graph.nodes):
            self._first_saved = kwargs["num_fwd_outputs"]
        return passes

    def _forward(self, is_inference: bool, graph: fx.GraphModule, _: object) -> Compiled:
        traced = TracingContext.get().fw_metadata
        # kb writes over nothing that was saved, so any backward pass may retain the graph.
        traced.bw_donated_idxs = []
        facts = self._read(graph.graph, traced)
        facts.first_saved = self._first_saved
        if is_inference:
            facts.weights = set(traced.static_input_indices) - facts.changed
            if only_counts_versions(traced, self._count):
                facts.counted = list(traced.mutated_graph_handled_indices_seen_by_autograd)
        return self._compile(graph, facts)

    def _compile(self, graph: fx.GraphModule, facts: _Facts | None) -> Compiled:
        """A backward pass has no `facts`."""
        with _disable_current_modes():
            plain = expanded_for_all_sizes(graph) if needs_expansion(graph.graph) else graph
            template = None if plain is None else Template.of(seeded(plain))
        function = self._function_of(template or graph, facts)
        if facts and facts.is_merged:
            return Compiled(on_traced_bases(function, graph.graph), None, facts)
        return Compiled(function, template, facts)

    def _function_of(self, graph: Template | fx.GraphModule, facts: _Facts | None) -> Function:
        weights = facts.weights if facts and self._settings.freeze else ()
        function = Function(
            graph,
            self._settings,
            weights=weights,
            variation=self._variation,
            first_saved=facts.first_saved if facts else None,
            is_backward=facts is None,
        )
        if facts:
            self._facts, self._function = facts, function
        return function
