"""One aten call, and its plain translation: kb's operator of the same name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

import kb
from kb._arguments import map_items
from kb.torch._settings import Switches

Results = Sequence[kb.Value | None]

# Where a result lies and how is settled by the plan, not by the operator.
_PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "non_blocking")


@lru_cache(maxsize=1024)
def find_signature(op: Any) -> kb.Signature | None:
    """An overload with a definition of its own goes before the operator's common one."""
    operators = kb.operators()
    return operators.get(str(op)) or operators.get(str(op.overloadpacket))


def _plain(value: object) -> object:
    if value is None or isinstance(value, kb.Value | kb.Size | int | float | str | torch.dtype):
        return value
    raise kb.UnsupportedError(f"kb takes no argument such as {value!r}")


@dataclass
class Call:
    graph: kb.Graph
    op: Any
    #: By their names in the schema, defaults included. Tensors are values of `graph`.
    args: dict[str, Any]
    #: The results as PyTorch gives them, with None for each that is not needed.
    wanted: list[Any]
    switches: Switches

    @staticmethod
    def bind(op: Any, args: Sequence[object], kwargs: dict[str, object]) -> dict[str, Any]:
        return {
            parameter.name: args[place]
            if place < len(args)
            else kwargs.get(parameter.name, parameter.default_value)
            for place, parameter in enumerate(op._schema.arguments)
        }

    def __call__(self, name: str, /, *args: object, **params: object) -> kb.Value:
        """Add a call of the aten operator `name`, for its first result."""
        return self.graph.call(f"aten.{name}", *args, results=1, **params)[0]

    def filled(self, like: Tensor, value: float) -> kb.Value:
        return self("full", size=list(like.shape), fill_value=value, dtype=like.dtype)

    def count(self) -> int:
        """Return the number of results up to the last that is needed."""
        return max((i + 1 for i, x in enumerate(self.wanted) if x is not None), default=1)

    def _allows_tf32(self) -> bool:
        if "groups" not in self.args:
            return self.switches.tf32_in_products
        filters, channels = self.args["weight"].shape[:2]
        # PyTorch's own kernels for these use no tensor cores. With one filter for each channel,
        # neither do kb's.
        is_depthwise = channels == 1 and filters > self.args["groups"] > 1
        return self.switches.tf32_in_convolutions and not is_depthwise

    def direct(self, op: Any = None) -> Results:
        """Hand the arguments by name to kb's definition of `op`, by default the call's own."""
        signature = find_signature(op or self.op)
        if signature is None:
            raise kb.UnsupportedError("kb has no definition of it")
        known = {parameter.name for parameter in signature.parameters}
        params = {}
        for parameter in self.op._schema.arguments:
            name, value = parameter.name, self.args[parameter.name]
            if name in _PLACEMENT or value is None:
                continue
            if name in known:
                params[name] = map_items(_plain, value)
            elif value != parameter.default_value:
                raise kb.UnsupportedError(f"kb's definition has no parameter '{name}'")
        # PyTorch's default type is a setting, of which kb knows nothing.
        if "dtype" in known and "self" not in known:
            params["dtype"] = self.wanted[0].dtype
        if "allow_tf32" in known:
            params["allow_tf32"] = self._allows_tf32() or None
        # On a GPU, PyTorch does not refuse an integer that is divided by zero.
        if "unchecked" in known and self.wanted[0].is_cuda:
            params["unchecked"] = True
        count = None if signature.variadic else self.count()
        return self.graph.call(signature.name, results=count, **params)
