"""The entry point, which gets each graph that Dynamo captures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from kb.torch._attention import replace_attention
from kb.torch._guard import Guard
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
        replace_attention(module)
        return Guard(module, examples, Settings.parse(mode, options or {})).__call__

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        forget_warnings()


backend = _Backend()
