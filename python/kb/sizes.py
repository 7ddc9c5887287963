"""Sizes that vary from call to call, and arithmetic on them."""

import ast
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, NoReturn

from kb.errors import SizeNeededError


@dataclass(frozen=True, order=True)
class SizeRange:
    """The values of one size: the multiples of `multiple` from `low` to `high`, both included."""

    name: str
    low: int
    high: int
    multiple: int = 1

    def holds(self, value: int) -> bool:
        return self.low <= value <= self.high and value % self.multiple == 0

    def __str__(self) -> str:
        step = f", a multiple of {self.multiple}" * (self.multiple > 1)
        return f"from {self.low} to {self.high}{step}"


#: The coefficient of each product of sizes. Every such term is an integer.
_Terms = Mapping[tuple[SizeRange, ...], Fraction]


class Size:
    """A polynomial of a graph's sizes, such as `2 * n + 1`. `Graph.size` gives the first ones.

    Whatever has no single answer over their ranges, as `int(n)` has not, raises `UnsupportedError`.
    """

    __slots__ = ("_terms",)

    def __init__(self, terms: _Terms) -> None:
        self._terms = terms

    @staticmethod
    def of(values: SizeRange) -> "Size":
        return Size({(values,): Fraction(1)})

    @property
    def ranges(self) -> list[SizeRange]:
        """Those of the sizes that it depends on."""
        return sorted({factor for factors in self._terms for factor in factors})

    def at(self, sizes: Mapping[str, int]) -> int:
        """Return its value when the sizes have these."""
        return int(self.at_steps({x.name: sizes[x.name] // x.multiple for x in self.ranges}))

    def at_steps(self, steps: Mapping[str, Any]) -> Any:
        """The same for each size divided by its multiple, which needs only `+` and `*`."""
        return sum(
            math.prod((steps[x.name] for x in factors), start=_step_factor(factors, c))
            for factors, c in self._terms.items()
        )

    def __repr__(self) -> str:
        """It is a formula of the C interface too."""
        text = ""
        # What is subtracted goes last, and so does a constant.
        for factors, c in sorted(self._terms.items(), key=lambda t: (t[1] < 0, -len(t[0]), t[0])):
            numbers = [str(abs(c.numerator))] * (abs(c.numerator) != 1 or not factors)
            term = " * ".join(numbers + [x.name for x in factors])
            term += f" // {c.denominator}" * (c.denominator > 1)
            text += f" {'-' if c < 0 else '+'} {term}"
        return text[3:] if text[1] == "+" else f"0{text}"

    def _as_number(self, *_: object) -> NoReturn:
        raise SizeNeededError.of(self.ranges[0].name)

    __index__ = __int__ = __float__ = _as_number
    __truediv__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _as_number

    def _terms_of(self, other: object) -> _Terms:
        if isinstance(other, Size):
            return other._terms
        return {(): Fraction(other)} if isinstance(other, int) else self._as_number()

    def __add__(self, other: "Dim") -> "Dim":
        return _sum([*self._terms.items(), *self._terms_of(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        return _sum(
            (tuple(sorted(mine + theirs)), a * b)
            for mine, a in self._terms.items()
            for theirs, b in self._terms_of(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: int) -> "Dim":
        return -self + other

    def __floordiv__(self, divisor: "Dim") -> "Dim":
        """The divisor must go into every term but the constant: `(n + 1) // 2` needs an even n."""
        if not isinstance(divisor, int) or divisor < 1:
            self._as_number()
        for factors, c in self._terms.items():
            if factors and (lacking := divisor // math.gcd(_step_factor(factors, c), divisor)) > 1:
                raise SizeNeededError.of(factors[0].name, factors[0].multiple * lacking)
        return _sum(
            (f, c / divisor if f else Fraction(c // divisor)) for f, c in self._terms.items()
        )

    def __mod__(self, divisor: "Dim") -> "Dim":
        return self - self // divisor * divisor

    def _ends(self) -> tuple[Fraction, Fraction]:
        """Return bounds of its values. Sizes count from their lows, so that `n * m - n` is >= 0."""
        shifted: Dim = 0
        for factors, c in self._terms.items():
            shifted += math.prod((Size.of(x) + x.low for x in factors), start=Size({(): c}))
        terms = dict(self._terms_of(shifted))
        start = terms.pop((), Fraction(0))
        reaches = [c * math.prod(x.high - x.low for x in factors) for factors, c in terms.items()]
        return start + sum(x for x in reaches if x < 0), start + sum(x for x in reaches if x > 0)

    def _compare(self, other: object, test: Callable[[Any, Any], bool]) -> bool:
        if not isinstance(other, Size | int | float):
            return NotImplemented  # type: ignore[no-any-return]
        difference, limit = (self - other, 0) if isinstance(other, Size) else (self, other)
        if isinstance(difference, int):
            return test(difference, limit)
        low, high = difference._ends()
        answers = {test(x, limit) for x in (low, high, min(max(limit, low), high))}
        return answers.pop() if len(answers) == 1 else difference._as_number()

    def __eq__(self, other: object) -> bool:
        return self._compare(other, operator.eq)

    def __lt__(self, other: "Dim") -> bool:
        return self._compare(other, operator.lt)

    def __le__(self, other: "Dim") -> bool:
        return self._compare(other, operator.le)

    def __gt__(self, other: "Dim") -> bool:
        return self._compare(other, operator.gt)

    def __ge__(self, other: "Dim") -> bool:
        return self._compare(other, operator.ge)

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))


#: A size or a stride.
Dim = int | Size


def _step_factor(factors: tuple[SizeRange, ...], c: Fraction) -> int:
    return int(c * math.prod(x.multiple for x in factors))


def _sum(terms: Iterable[tuple[tuple[SizeRange, ...], Fraction]]) -> Dim:
    total: dict[tuple[SizeRange, ...], Fraction] = defaultdict(Fraction)
    for factors, c in terms:
        total[factors] += c
    kept = {factors: c for factors, c in total.items() if c}
    return Size(kept) if any(kept) else int(kept.get((), 0))


def varies(dims: Iterable[object]) -> bool:
    return any(isinstance(x, Size) for x in dims)


def ranges_in(dims: Iterable[object]) -> list[SizeRange]:
    return sorted({each for x in dims if isinstance(x, Size) for each in x.ranges})


def same(a: object, b: object) -> bool:
    """Whether two sizes or shapes are equal for all values. Unlike `==`, this never raises."""
    try:
        return bool(a == b)
    except SizeNeededError:
        return False


def maximum(*dims: Dim) -> Dim:
    """Unlike `max`, this takes one that is never below another but may equal it."""
    greatest = max(dims, key=bound)
    return greatest if all(greatest >= x for x in dims) else max(dims)


def minimum(*dims: Dim) -> Dim:
    return -maximum(*(-x for x in dims))


def bound(dim: Dim) -> int:
    """Return its value when every size is at its highest."""
    return dim.at({x.name: x.high for x in dim.ranges}) if isinstance(dim, Size) else dim


def at(value: Any, sizes: Mapping[str, int]) -> Any:
    return value.at(sizes) if isinstance(value, Size) else value


def evaluator(dims: object, ranges: Sequence[SizeRange]) -> Callable[..., Any]:
    """Return a quick function of the sizes, in order, that gives the nested tuples `dims`."""
    function: Callable[..., Any] = eval(f"lambda {', '.join(x.name for x in ranges)}: {dims!r}")
    return function


_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


@lru_cache(maxsize=1024)
def parse(formulas: str, ranges: tuple[SizeRange, ...]) -> tuple[Dim, ...]:
    """Read a list such as "8, n + 1" that the library gave."""
    sizes = {x.name: Size.of(x) for x in ranges}

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](read(node.left), read(node.right))
        if isinstance(node, ast.UnaryOp):
            return -read(node.operand)
        return sizes[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)

    items: Any = ast.parse(f"[{formulas}]", mode="eval").body
    return tuple(map(read, items.elts))


#: One program may serve all of these, where its tensors are small anyway.
SMALL_SIZES = SizeRange("", 2, 64)


def range_around(value: int, name: str) -> SizeRange:
    """Return the range up to the next power of two. Past 256, that is cut in halves.

    It is no wider, since configs are chosen for its high end, and temporaries have that size.
    """
    high = 1 << (value - 1).bit_length()
    step = high // 4 if high > 256 else (high + 1) // 2
    high = value + -value % step
    return SizeRange(name, high - step + 1, high)
