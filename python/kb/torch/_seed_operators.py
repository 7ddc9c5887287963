"""The PyTorch operators by which a graph takes its random numbers from one seed.

`DRAW_SEED` is the only one that touches PyTorch's generator. The seeded form of a random aten
operator is a pure function. It takes two further arguments first: that seed, and the number of
its own stream, or None if no other call has the seed.
"""

from functools import cache
from typing import Any, NoReturn

import torch
from torch import Tensor

import kb

_library = torch.library.Library("kb", "FRAGMENT")


def draw_seed(device: torch.device) -> Tensor:
    """One launch, which a CUDA graph can capture."""
    return torch.randint(-(2**31), 2**31, (3,), dtype=torch.int32, device=device)


_library.define("draw_seed(Device device) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
_library.impl("draw_seed", draw_seed, "CompositeExplicitAutograd")
torch.library.register_fake("kb::draw_seed", draw_seed, lib=_library)
DRAW_SEED = torch.ops.kb.draw_seed.default


@cache
def seeded_form(op: Any) -> Any:
    """Return the operator "kb.NAME" for an overload of "aten.NAME"."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise kb.UnsupportedError(
            f"kb took {op} when it was traced, and does not take it with this call's sizes or "
            "integers: compile with dynamic=False"
        )

    overload = f"seeded_{op._overloadname}"
    name = f"{op._opname}.{overload}"
    _library.define(f"{name}(Tensor seed, int? stream, {str(op._schema).partition('(')[2]}")
    _library.impl(name, refuse, "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"kb::{name}", lambda _seed, _stream, *args, **kwargs: op(*args, **kwargs), lib=_library
    )
    return getattr(getattr(torch.ops.kb, op._opname), overload)
