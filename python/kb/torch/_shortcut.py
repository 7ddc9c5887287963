"""Calls an inference graph's plan without AOT autograd's wrappers, where they have little to do.

The GPU idles until the first launch, so whatever can wait is done after it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor

from kb.torch._aliasing import has_memory
from kb.torch._checks import Check
from kb.torch._function import Function
from kb.torch._picking import picker
from kb.torch._plan import Plan
from kb.torch._runner import Runner


def takes_plain_tensors(module: fx.GraphModule, examples: Sequence[Any]) -> bool:
    """AOT autograd unpacks subclasses, also in results."""
    results = module.graph.output_node().all_input_nodes
    return all(type(x) in (Tensor, torch.nn.Parameter) and has_memory(x) for x in examples) and all(
        type(x.meta.get("example_value")) is FakeTensor for x in results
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


def _joint_check(plan: Plan, runner: Runner, of_trace: Check) -> Check | None:
    """Return one check for the trace and the plan's first program, unless they contradict."""
    traced = {x.place: x for x in of_trace.expectations}
    places = {node: place for place, node in enumerate(plan.arguments)}
    joint = []
    for own in runner.check.expectations:
        x = traced[places[plan.regions[0].inputs[own.place]]]
        if (own.device, own.shape, own.steps) != (x.device, x.shape, x.steps) or x.negated:
            return None
        written = None if own.written is None else x.written
        joint.append(replace(x, slot=own.slot, misalignment=own.misalignment, written=written))
    read = {x.place for x in joint}
    return Check(joint + [x for x in traced.values() if x.place not in read])


class Shortcut:
    def __init__(
        self, wrapped: Callable[..., Any], function: Function, counted: Sequence[int], check: Check
    ) -> None:
        """`wrapped` reaches `function` the long way, and takes every call that is new somehow.

        The arguments at the places `counted` get a new version in each call. `check` is the
        trace's own.
        """
        self._wrapped, self._known_plan, self._check = wrapped, function.known_plan, check
        self._counted = picker(counted) if counted else None
        #: The latest plan, its joint check, and what makes the array for that.
        self._latest: tuple[Plan | None, Check | None, Any] = None, None, None

    def __call__(self, *args: Tensor) -> Any:
        """The arguments have passed the trace's check."""
        plan = self._known_plan()
        if plan is None or not plan.starts_with_program:
            return self._wrapped(*args)
        return self._run(plan, args, None)

    def attempt(self, args: tuple[Any, ...]) -> list[Any] | None:
        """Verify the arguments in one pass, and run. Gives None if anything is amiss."""
        plan, (latest, check, new_addresses) = self._known_plan(), self._latest
        if plan is None:
            return None
        if plan is not latest:
            if not plan.starts_with_program or not (runner := plan.regions[0].runner):
                return None
            check, new_addresses = _joint_check(plan, runner, self._check), runner.new_addresses
            self._latest = plan, check, new_addresses
        addresses = new_addresses()
        if check is None or check.run(args, addresses, None):
            return None
        return self._run(plan, args, addresses)

    def _run(self, plan: Plan, args: Sequence[Tensor], addresses: Any) -> list[Any]:
        try:
            return plan.run_unwrapped(args, addresses)
        finally:
            if self._counted:
                torch.autograd.graph.increment_version(self._counted(args))
