"""The entry point: PyTorch's AOT autograd turns the captured graph into aten graphs for kb."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from kb.torch._aliasing import AliasGuard
from kb.torch._function import Function
from kb.torch._report import forget_warnings
from kb.torch._settings import Settings
from kb.torch._shortcut import Shortcut, only_counts_versions, takes_plain_tensors


class _Backend:
    """What `torch.compile(model, backend="kb")` calls. It can be passed as `backend` too."""

    __name__ = "kb"

    def __call__(
        self,
        module: fx.GraphModule,
        examples: Sequence[Any],
        *,
        mode: str = "default",
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        settings = Settings.parse(mode, options or {})
        changed: set[int] = set()
        # PyTorch keeps the functions below, which must not keep the first inputs alive.
        count, is_bare = len(examples), takes_plain_tensors(module, examples)
        direct: tuple[Function, list[int]] | None = None

        def forward(graph: fx.GraphModule, _: object, freezes: bool = False) -> Function:
            traced = TracingContext.get().fw_metadata
            changed.update(i for i, x in enumerate(traced.input_info) if x.mutates_data)
            # AOT autograd merges arguments that overlap, after which places say nothing.
            if changed and len(traced.input_info) != count:
                changed.update(range(count))
            weights = set(traced.static_input_indices) - changed if freezes else ()
            return Function(graph, settings, weights=weights)

        def inference(graph: fx.GraphModule, args: object) -> Function:
            nonlocal direct
            function = forward(graph, args, settings.freeze)
            traced = TracingContext.get().fw_metadata
            if is_bare and only_counts_versions(traced, count):
                direct = function, list(traced.mutated_graph_handled_indices_seen_by_autograd)
            return function

        compiled: Callable[..., Any] = aot_autograd(
            fw_compiler=forward,
            inference_compiler=inference,
            bw_compiler=lambda graph, _: Function(graph, settings, is_backward=True),
            partition_fn=min_cut_rematerialization_partition,
            keep_inference_input_mutations=True,
        )(module, examples)
        if not changed and not direct:
            return compiled
        safe = None
        if changed:
            guard = AliasGuard(compiled, module.forward, examples, changed, settings.strict)
            compiled, safe = guard.__call__, guard.safe
        if direct:
            compiled = Shortcut(compiled, *direct, safe).__call__
        return torch.compiler.disable(compiled)  # type: ignore[no-any-return]

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        forget_warnings()


backend = _Backend()
