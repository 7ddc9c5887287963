"""Which operators kb has, and what their parameters are."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Parameter:
    name: str
    #: A "constant" is an ONNX input that decides a shape: it takes numbers, as an "attribute"
    #: does. Some parameters of kind "tensor" take a number too.
    kind: Literal["tensor", "tensors", "constant", "attribute"]
    optional: bool


@dataclass(frozen=True)
class Signature:
    #: "onnx.Gemm", "aten.bmm", or "aten.max.dim" for an overload with parameters of its own.
    name: str
    #: In the order of the ONNX inputs and then attributes, or of the aten schema.
    parameters: tuple[Parameter, ...]
    results: tuple[str, ...]
    #: Whether the last of `results` stands for any number of them.
    variadic: bool


def operators() -> dict[str, Signature]:
    """Return the built-in operators and those defined so far, by name."""
    raise NotImplementedError
