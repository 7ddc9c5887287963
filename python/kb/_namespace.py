"""`kb.ops`, in which operators are attributes."""

import difflib

from kb._operator import Operator, operator_of
from kb.errors import UnsupportedError
from kb.signatures import find_signature, latest_definition, operators


class _Missing(UnsupportedError, AttributeError):
    pass


class Family:
    """The operators whose names begin with one of `prefixes`, in that order of preference."""

    def __init__(self, *prefixes: str) -> None:
        self._prefixes = prefixes
        self._found: dict[str, Operator] = {}

    def __getitem__(self, name: str) -> Operator:
        """This also takes names with dots, such as "aten.max.dim"."""
        if "" in self._prefixes and (defined := latest_definition(name)):
            return operator_of(defined)
        if found := self._found.get(name):
            return found
        for prefix in self._prefixes:
            try:
                return self._found.setdefault(name, operator_of(find_signature(prefix + name)))
            except UnsupportedError:
                continue
        near = difflib.get_close_matches(name, dir(self), 1)
        hint = f"did you mean '{near[0]}'?" if near else "kb.operators() lists all"
        raise _Missing(f"unknown operator '{self._prefixes[0]}{name}'; {hint}")

    def __getattr__(self, name: str) -> Operator:
        if name in ("_prefixes", "_found") or name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        names = (n.removeprefix(p) for n in operators() for p in self._prefixes if n.startswith(p))
        return sorted({name for name in names if name.isidentifier()})


class Operators(Family):
    """`ops.NAME` is a defined operator, else aten's, else ONNX's."""

    def __init__(self) -> None:
        super().__init__("", "aten.", "onnx.")
        self.aten, self.onnx = Family("aten."), Family("onnx.")


ops = Operators()
