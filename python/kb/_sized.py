"""Finds the sizes of one call of a program in the shapes of its inputs."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from kb.errors import InvalidError
from kb.sizes import Size, SizeRange
from kb.spec import TensorSpec

if TYPE_CHECKING:
    from kb.program import Buffer, Program


class _Axis(NamedTuple):
    """A size or a stride of an input that varies, and what the call has there."""

    formula: Size
    value: int
    role: str


def _axes(program: "Program", specs: Sequence[TensorSpec], part: str) -> Iterator[_Axis]:
    for buffer, spec in zip(program.inputs, specs, strict=True):
        if len(spec.shape) != len(buffer.spec.shape):
            raise InvalidError(
                f"input '{buffer.name}': it is {spec.dtype} {list(spec.shape)}, "
                f"must be {buffer.spec.dtype} {list(buffer.spec.shape)}"
            )
        pairs = zip(getattr(buffer.spec, part), getattr(spec, part), strict=True)
        for axis, (formula, value) in enumerate(pairs):
            if isinstance(formula, Size):
                what = "axis" if part == "shape" else "the stride of axis"
                yield _Axis(formula, value, f"{what} {axis} of input '{buffer.name}'")


def _solve(axis: _Axis, unknown: SizeRange, known: Mapping[str, int]) -> int | None:
    """Return the size that gives the axis, if the axis is linear in it. It may be out of range."""
    at_0, at_1, at_2 = (
        axis.formula.at({**known, unknown.name: step * unknown.multiple}) for step in range(3)
    )
    if at_1 == at_0 or at_2 - at_1 != at_1 - at_0:
        return None
    return (axis.value - at_0) * unknown.multiple // (at_1 - at_0)


class _Solution:
    def __init__(self, ranges: Sequence[SizeRange]) -> None:
        self._ranges = {x.name: x for x in ranges}
        self.sizes: dict[str, int] = {}
        self._roles: dict[str, str] = {}

    def give(self, name: str, value: Any, role: str) -> None:
        if name not in self._ranges:
            raise InvalidError(f"the program has no size {name!r}, only {list(self._ranges)}")
        if not hasattr(value, "__index__") or not self._ranges[name].holds(operator.index(value)):
            raise InvalidError(
                f"the size '{name}' is {value!r} by {role}, must be {self._ranges[name]}"
            )
        self.sizes[name], self._roles[name] = operator.index(value), role

    def learn(self, axis: _Axis) -> None:
        unknown = [x for x in axis.formula.ranges if x.name not in self.sizes]
        if len(unknown) == 1 and (value := _solve(axis, unknown[0], self.sizes)) is not None:
            self.give(unknown[0].name, value, axis.role)

    def verify(self, axis: _Axis) -> None:
        if (wanted := axis.formula.at(self.sizes)) != axis.value:
            reasons = " and ".join(
                f"'{x.name}' is {self.sizes[x.name]} by {self._roles[x.name]}"
                for x in axis.formula.ranges
            )
            raise InvalidError(
                f"{axis.role} is {axis.value}, must be {axis.formula} = {wanted}: {reasons}"
            )


class Sized(NamedTuple):
    """A program's buffers in one call."""

    inputs: Sequence["Buffer"]
    outputs: Sequence["Buffer"]
    sizes: list[int]

    @staticmethod
    def of(
        program: "Program", specs: Sequence[TensorSpec], given: Mapping[str, int] | None = None
    ) -> "Sized":
        if not (program.sizes or given):
            return Sized(program.inputs, program.outputs, [])
        solution, axes = _Solution(program.sizes), list(_axes(program, specs, "shape"))
        for name, value in (given or {}).items():
            solution.give(name, value, "'sizes'")
        # An axis with two sizes gives one once the other is known. Strides are the last resort.
        for axis in axes * len(program.sizes) + list(_axes(program, specs, "strides")):
            if len(solution.sizes) < len(program.sizes):
                solution.learn(axis)
        if missing := [x.name for x in program.sizes if x.name not in solution.sizes]:
            raise InvalidError(f"no input shows the size '{missing[0]}': give it in 'sizes'")
        for axis in axes:
            solution.verify(axis)
        inputs, outputs = (
            [replace(x, spec=x.spec.at(solution.sizes)) if x.spec.varies else x for x in buffers]
            for buffers in (program.inputs, program.outputs)
        )
        return Sized(inputs, outputs, [solution.sizes[x.name] for x in program.sizes])
