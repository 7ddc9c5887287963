"""Which operators kb has, and what their parameters are."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from kb._forks import new_lock
from kb._native import c_text, get_json, library
from kb.errors import UnsupportedError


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


_lock = new_lock()
#: What each text defined, so that defining it again costs no compilation.
_by_text: dict[str, list[Signature]] = {}
#: The latest definition of each name, and every definition under its own, such as "name@2".
_latest: dict[str, Signature] = {}
_defined: dict[str, Signature] = {}


def _read(entry: dict[str, Any]) -> Signature:
    parameters = tuple(Parameter(p["name"], p["kind"], p["optional"]) for p in entry["parameters"])
    return Signature(entry["name"], parameters, tuple(entry["results"]), entry["variadic"])


@cache
def _built_in() -> dict[str, Signature]:
    entries = get_json(library().kb_operators)
    return {entry["name"]: _read(entry) for entry in entries if "." in entry["name"]}


def operators() -> dict[str, Signature]:
    """Return the built-in operators and the latest of each that was defined, by name."""
    return _built_in() | _latest


def find_signature(name: str) -> Signature:
    if found := _built_in().get(name) or _latest.get(name) or _defined.get(name):
        return found
    raise UnsupportedError(f"unknown operator '{name}'")


def latest_definition(name: str) -> Signature | None:
    return _latest.get(name)


def add_definitions(text: str, file_name: str) -> list[Signature]:
    with _lock:
        if text not in _by_text:
            entries = get_json(library().kb_define, c_text(text), c_text(file_name))
            _by_text[text] = list(map(_read, entries))
        for signature in _by_text[text]:
            _defined[signature.name] = _latest[signature.name.partition("@")[0]] = signature
        return _by_text[text]
