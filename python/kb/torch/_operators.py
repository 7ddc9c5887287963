"""kb's own operators inside PyTorch's graphs: how they are traced, differentiated and fused.

Every call of a defined operator, and of each of its derivatives, is one custom operator. It names
the definition by its text, so a saved graph needs nothing else.
"""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import kb
from kb._operator import Operator, operator_with
from kb.graph import add_call
from kb.signatures import Signature, definition_of
from kb.torch._call import Call, Results
from kb.torch._inferring import inferred_results
from kb.torch._rules import rule

#: `names` has a word for each of `values`, which are the parameters. `steps` has two words for each
#: differentiation, a digit for each flag of lib/Ops/Gradient/Gradient.h.
_SCHEMA = "(Tensor[] tensors, str identity, str names, Scalar[] values, str steps) -> Tensor[]"


def _inputs_of(op: Operator) -> list[str]:
    return [parameter.name for parameter in op.signature.parameters if parameter.kind == "tensor"]


def _bind(
    tensors: Sequence[Any], identity: str, names: str, values: Sequence[Any], steps: str
) -> tuple[Operator, dict[str, Any]]:
    op = operator_with(identity)
    inputs = _inputs_of(op)
    given = dict(zip(inputs, tensors, strict=False)) | dict(zip(names.split(), values, strict=True))
    if not steps:
        return op, given
    flags = [int(digit) for digit in steps if digit != " "]
    return op._gradient, given | {"kb.seeds": list(tensors[len(inputs) :]), "kb.flags": flags}


def _run(*args: Any) -> list[Tensor]:
    op, given = _bind(*args)
    results = op(**given)
    return list(results) if isinstance(results, tuple) else [results]


def _fake(tensors: Sequence[Tensor], *args: Any) -> list[Tensor]:
    if steps := args[-1]:
        flagged = zip(tensors, steps.split()[-1], strict=False)
        return [x.new_empty(x.shape) for x, flag in flagged if flag == "1"]
    return empty_results(*_bind(tensors, *args))


def _hint(size: Any) -> int:
    """Unlike `int`, it does not tie the trace to this size."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else None
    return int(size if hint is None else hint)


def empty_results(op: Operator, given: Mapping[str, Any]) -> list[Tensor]:
    """A result's size that is written as an input's is that input's, so it stays symbolic."""
    definition = definition_of(op.signature)
    assert definition is not None
    tensors = {name: given[name] for name in _inputs_of(op) if name in given}
    # A parameter is compiled in, so a trace must be tied to its value.
    fixed = {
        name: int(value) if isinstance(value, torch.SymInt) else float(value)
        for name, value in given.items()
        if isinstance(value, torch.SymInt | torch.SymFloat)
    }

    specs = {n: kb.TensorSpec(x.dtype, list(map(_hint, x.shape))) for n, x in tensors.items()}
    values = add_call(kb.Graph(), op.signature, {**given, **fixed, **specs}, None)
    sizes: dict[str, list[Any]] = {}
    for x, written in zip(tensors.values(), definition.shapes, strict=False):
        rest = list(x.shape)
        for text in written:
            count = x.dim() - len(written) + 1 if text == "..." else 1
            sizes.setdefault(text, rest[:count])
            rest = rest[count:]
    results = definition.shapes[len(tensors) :]
    if not all(text in sizes for written in results for text in written):
        return inferred_results(op.signature, {**given, **fixed}, None)
    shapes = [[size for text in written for size in sizes[text]] for written in results]
    like = next(iter(tensors.values()))
    return [
        like.new_empty(shape, dtype=getattr(torch, value.dtype))
        for shape, value in zip(shapes, values, strict=True)
    ]


def _gradients(
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    seeds: Sequence[Tensor | None],
    identity: str,
    names: str,
    values: Sequence[Any],
    steps: str,
) -> list[Tensor | None]:
    present = [seed is not None and seed.is_floating_point() for seed in seeds]
    if not any(present) or not any(needed):
        return [None] * len(tensors)
    words = ("".join(str(int(flag)) for flag in flags) for flags in (present, needed))
    operands = [*tensors, *(seed for seed, flag in zip(seeds, present, strict=True) if flag)]
    results = iter(_defined(operands, identity, names, values, " ".join([*steps.split(), *words])))
    return [next(results) if flag else None for flag in needed]


def _save(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[0])
    ctx.call = inputs[1:]


def _backward(ctx: Any, seeds: Sequence[Tensor | None]) -> tuple[Any, ...]:
    gradients = _gradients(ctx.saved_tensors, ctx.needs_input_grad[0], seeds, *ctx.call)
    # PyTorch takes an empty list for one of tensors.
    return gradients, None, None, None if ctx.call[2] else [], None


_defined = torch.library.custom_op("kb::defined", _run, mutates_args=(), schema=_SCHEMA)
_defined.register_fake(_fake)
_defined.register_autograd(_backward, setup_context=_save)


@rule("kb.defined")
def _fuse_defined(call: Call) -> Results:
    op, given = _bind(*call.args.values())
    return call.graph._call(op.signature, given, None)


def _as_scalar(number: Any) -> Any:
    """A schema's `Scalar` takes none of NumPy's numbers."""
    if isinstance(number, int | float | torch.SymInt | torch.SymFloat):
        return number
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def call_defined(op: Operator, given: Mapping[str, Any]) -> Any:
    """Return None unless each argument is a tensor or a number, as its parameter wants.

    Dynamo traces this.
    """
    inputs = _inputs_of(op)
    tensors = [given.get(name) for name in inputs]
    names = [name for name in given if name not in inputs]
    values = [given[name] for name in names]
    if not all(isinstance(x, Tensor) for x in tensors):
        return None
    if not all(isinstance(x, numbers.Real | torch.SymInt | torch.SymFloat) for x in values):
        return None
    scalars = [_as_scalar(value) for value in values]
    results = torch.ops.kb.defined(tensors, op._identity, " ".join(names), scalars, "")
    return results[0] if len(results) == 1 else tuple(results)


def fuse(
    name: str,
    signature: Signature,
    arguments: Callable[[tuple[Any, ...]], dict[str, Any]],
    results: object,
) -> None:
    """Tell the backend that the custom operator `name` is a call of `signature`."""

    @rule(name.replace("::", "."))
    def translate(call: Call) -> Results:
        return call.graph._call(signature, arguments(tuple(call.args.values())), results)


def derive_backward(custom: Any, op: Operator, fixed: Mapping[str, Any]) -> None:
    """`custom` calls `op` with its tensors, and with the `fixed` parameters."""
    identity = op._identity
    if identity is None or not all(isinstance(x, numbers.Real) for x in fixed.values()):
        return

    def save(ctx: Any, inputs: Sequence[Tensor], output: object) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)

    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        padded = [*seeds, *[None] * (len(op.signature.results) - len(seeds))]
        call = (identity, " ".join(fixed), list(map(_as_scalar, fixed.values())), "")
        return tuple(_gradients(ctx.saved_tensors, ctx.needs_input_grad, padded, *call))

    custom.register_autograd(backward, setup_context=save)
