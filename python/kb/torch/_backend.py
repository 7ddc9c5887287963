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
        count = len(examples)

        def forward(graph: fx.GraphModule, _: object, freezes: bool = False) -> Function:
            traced = TracingContext.get().fw_metadata
            changed.update(i for i, x in enumerate(traced.input_info) if x.mutates_data)
            # AOT autograd merges arguments that overlap, after which places say nothing.
            if changed and len(traced.input_info) != count:
                changed.update(range(count))
            weights = set(traced.static_input_indices) - changed if freezes else ()
            return Function(graph, settings, weights=weights)

        compiled: Callable[..., Any] = aot_autograd(
            fw_compiler=forward,
            inference_compiler=lambda graph, args: forward(graph, args, settings.freeze),
            bw_compiler=lambda graph, _: Function(graph, settings, is_backward=True),
            partition_fn=min_cut_rematerialization_partition,
            keep_inference_input_mutations=True,
        )(module, examples)
        if not changed:
            return compiled
        guard = AliasGuard(compiled, module.forward, examples, changed, settings.strict)
        return torch.compiler.disable(guard.__call__)  # type: ignore[no-any-return]

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        forget_warnings()


backend = _Backend()
