"""A case of a case file, built node by node."""

import math
import random
from dataclasses import dataclass

from kb_bench.cases import Json

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Net:
    """No tensor should have many more than `most_elements`."""

    def __init__(self, rng: random.Random, most_elements: int) -> None:
        self.rng = rng
        self.most_elements = most_elements
        self.inputs: Json = {}
        self.nodes: list[Json] = []
        self.values: list[Tensor] = []

    def input(self, shape: Shape, dtype: str, low: float = -1, high: float = 1) -> Tensor:
        """Random values. A third of the inputs have a layout of their own."""
        spec: Json = {"dtype": dtype, "shape": list(shape)}
        if dtype != "bool":
            spec |= {"min": low, "max": high}
        if self.rng.random() < 1 / 3:
            spec |= self._layout(shape)
        name = f"in{len(self.inputs)}"
        self.inputs[name] = spec
        return Tensor(name, shape, dtype)

    def weight(self, shape: Shape, dtype: str, terms: int) -> Tensor:
        """A sum of `terms` products with it keeps the size of the other factor."""
        limit = math.sqrt(3 / terms)
        return self.input(shape, dtype, -limit, limit)

    def _layout(self, shape: Shape) -> Json:
        strides, step = [0] * len(shape), self.rng.choice([1, 1, 1, 2])
        for axis in self.rng.sample(range(len(shape)), len(shape)):
            strides[axis] = step
            step = step * shape[axis] + self.rng.choice([0, 0, 0, 1, 8])
        return {"strides": strides, "offset": self.rng.choice([0, 0, 1, 3, 8])}

    def call(
        self, op: str, operands: list[Tensor], shape: Shape, dtype: str = "", /, **attrs: object
    ) -> Tensor:
        """The first result of an ONNX operator, by default of its first operand's type."""
        result = Tensor(f"t{len(self.nodes)}", shape, dtype or operands[0].dtype)
        self.add_node(f"onnx.{op}", operands, [result], attrs)
        self.values.append(result)
        return result

    def add_node(self, op: str, operands: list[Tensor], results: list[Tensor], attrs: Json) -> None:
        inputs, outputs = ([tensor.name for tensor in each] for each in (operands, results))
        self.nodes.append({"op": op, "inputs": inputs, "outputs": outputs, "attrs": attrs})

    def case(self, name: str, results: list[Tensor]) -> Json:
        outputs = {t.name: {"dtype": t.dtype, "shape": list(t.shape)} for t in results}
        return {"name": name, "inputs": self.inputs, "graph": self.nodes, "outputs": outputs}
