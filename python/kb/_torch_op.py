"""An operator as a PyTorch custom operator."""

import keyword
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kb._arguments import by_name
from kb._install import require
from kb.errors import InvalidError

if TYPE_CHECKING:
    from kb._operator import Operator


def register(op: "Operator", name: str, params: dict[str, Any]) -> Callable[..., Any]:
    torch, signature = require("torch"), op.signature
    from kb.torch import _operators as operators  # It needs PyTorch.
    from kb.torch._inferring import inferred_results

    results = params.pop("results", None)
    fixed = by_name(signature, (), params)
    if op._in_place:
        raise InvalidError(f"{signature.name} works in place; register the one that does not")
    free = [p for p in signature.parameters if p.kind.startswith("tensor") and p.name not in params]
    count = results if isinstance(results, int) else len(results or signature.results)
    is_list = signature.variadic and results is None

    declared = []
    for place, parameter in enumerate(free):
        # The schema's parser has words of its own, so a name such as "in" would not do.
        word = f"{parameter.name}_" if keyword.iskeyword(parameter.name) else parameter.name
        if parameter.kind == "tensors":
            declared.append(f"Tensor?[] {word}")
        elif all(later.optional and later.kind == "tensor" for later in free[place:]):
            declared.append(f"Tensor? {word}=None")
        else:
            declared.append(f"Tensor{'?' * parameter.optional} {word}")
    returned = "Tensor[]" if is_list else "Tensor" if count == 1 else ", ".join(["Tensor"] * count)
    schema = f"({', '.join(declared)}) -> {returned if is_list or count == 1 else f'({returned})'}"
    wanted = results if results is not None or is_list else count

    def arguments(tensors: tuple[Any, ...]) -> dict[str, Any]:
        return fixed | {p.name: t for p, t in zip(free, tensors, strict=False) if t is not None}

    def shaped(outputs: list[Any]) -> Any:
        return outputs if is_list else outputs[0] if count == 1 else tuple(outputs)

    def run(*tensors: Any) -> Any:
        outputs = op(**arguments(tensors), results=wanted)
        return shaped(list(outputs) if isinstance(outputs, tuple) else [outputs])

    def fake(*tensors: Any) -> Any:
        if op._identity and results is None:
            return shaped(operators.empty_results(op, arguments(tensors)))
        return shaped(inferred_results(signature, arguments(tensors), wanted))

    custom = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    custom.register_fake(fake)
    operators.fuse(name, signature, arguments, wanted)
    if op._identity:
        operators.derive_backward(custom, op, fixed)
    registered: Callable[..., Any] = custom
    return registered
