"""Builds a graph of operator calls.

graph = kb.Graph()
x = graph.input(kb.TensorSpec("float16", (64, 32)))
(y,) = graph.call("aten.softmax", x, dim=-1)
graph.output(y)
result = graph.compile()(array)[0]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from kb.program import Options, Program
from kb.spec import TensorSpec


@dataclass(frozen=True, eq=False)
class Value:
    """An input of a graph, or a result of one of its calls."""

    graph: "Graph"
    number: int
    dtype: str
    #: Along `dynamic_axis`, whose size depends on data, an upper bound.
    shape: tuple[int, ...]
    dynamic_axis: int | None = None


class Graph:
    """Operator calls with fixed shapes. A method that raises leaves the graph as it was."""

    def __init__(self, *, tf32: bool = False) -> None:
        """With `tf32`, contractions of float32 may round their factors to TF32."""
        raise NotImplementedError

    @staticmethod
    def parse(text: str, *, file_name: str = "<text>") -> "Graph":
        """Read a graph file, which must have one public function."""
        raise NotImplementedError

    def input(
        self,
        spec: TensorSpec,
        name: str | None = None,
        *,
        constant: bool = False,
        value_range: tuple[float, float] | None = None,
    ) -> Value:
        """Add an argument of the program. Inputs and calls may be added in any order.

        A `constant` keeps its values from call to call, as a weight does, so what depends on
        constants alone is computed once. Tuning fills the input from `[low, high)` of
        `value_range`, which indices need.
        """
        raise NotImplementedError

    def constant(self, array: Any, name: str | None = None) -> Value:
        """Add a constant input that the program holds itself, from an array on the host.

        It is no argument of the program. It is copied to the device when the graph is compiled.
        """
        raise NotImplementedError

    def call(
        self,
        op: str,
        /,
        *args: object,
        results: int | Sequence[object] | None = None,
        **params: object,
    ) -> tuple[Value, ...]:
        """Add a call of `op`, such as "onnx.Gemm" or "aten.addmm", and return its results.

        Arguments follow the operator's `Signature`, by position or by name. Each is a `Value`,
        a list of them (with `None` for holes), a number, a string, a dtype, a list of numbers,
        or `None` for one that is left out. `results` is how many are wanted, by default all;
        or a dtype or `None` for each, by which indices can be int32.

        Raises `UnsupportedError` or `InvalidError` if kb does not take the call.
        """
        raise NotImplementedError

    def output(
        self,
        value: Value,
        *,
        strides: Sequence[int] | None = None,
        replaces: Value | None = None,
    ) -> None:
        """Add a result of the program: row-major, or with `strides` that leave no gaps.

        With `replaces`, the program writes it over that input, and returns the same array.
        """
        raise NotImplementedError

    def mlir(self) -> str:
        """Return the text of a graph file. Its arguments are in the order they were added."""
        raise NotImplementedError

    def compile(self, device: object = None, **options: Unpack[Options]) -> Program:
        """Compile for "cuda:N", "cuda", or "sim" ("cpu" means the same), or a `torch.device`.

        The default is the current GPU, or the simulator where there is none.
        """
        raise NotImplementedError


def infer(op: str, /, *args: object, **params: object) -> tuple[TensorSpec, ...]:
    """Return the results of `Graph.call` for `TensorSpec`s in place of values; compiles nothing.

    It raises as that does, so it also answers whether kb takes a call.
    """
    raise NotImplementedError
