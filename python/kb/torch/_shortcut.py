"""Calls an inference graph's plan without AOT autograd's wrappers, where they have little to do.

The GPU idles until the first launch, so whatever can wait is done after it.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor

from kb.torch._aliasing import is_plain
from kb.torch._function import Function
from kb.torch._picking import picker

_address = Tensor.data_ptr


def takes_plain_tensors(module: fx.GraphModule, examples: Sequence[Any]) -> bool:
    """AOT autograd unpacks subclasses, also in results, and passes a module's own tensors too."""
    results = module.graph.output_node().all_input_nodes
    return (
        all(map(is_plain, examples))
        and all(type(x.meta.get("example_value")) is FakeTensor for x in results)
        and not [*module.parameters(), *module.buffers()]
    )


def only_counts_versions(traced: Any, num_arguments: int) -> bool:
    """Whether AOT autograd does no more in a call. `traced` is its `ViewAndMutationMeta`."""
    return (
        # It would merge arguments that overlap.
        len(traced.input_info) == num_arguments
        # It would pass further values.
        and not (traced.tokens or traced.is_rng_op_functionalized)
        # It would go on working after the graph.
        and not (traced.num_mutated_inp_runtime_indices or traced.num_outputs_aliased)
        and not (traced.num_intermediate_bases or traced.dynamic_outputs)
        and traced.grad_enabled_mutation is None
    )


class Shortcut:
    def __init__(
        self,
        wrapped: Callable[..., Any],
        function: Function,
        counted: Sequence[int],
        safe: Container[tuple[int, ...]] | None,
    ) -> None:
        """`wrapped` reaches `function` the long way, and takes every call that is new somehow.

        The arguments at the places `counted` get a new version in each call. If the graph changes
        any, `safe` holds the addresses at which the arguments are known to overlap as traced.
        """
        self._wrapped, self._known_plan, self._safe = wrapped, function.known_plan, safe
        self._counted = picker(counted) if counted else None

    def __call__(self, *args: Tensor) -> Any:
        plan = self._known_plan()
        if plan is None or not plan.starts_with_program:
            return self._wrapped(*args)
        addresses = tuple(map(_address, args))
        if self._safe is not None and addresses not in self._safe:
            return self._wrapped(*args)
        try:
            return plan.run_unwrapped(args, addresses)
        finally:
            if self._counted:
                torch.autograd.graph.increment_version(self._counted(args))
