"""Which operators kb has, and what their parameters are."""

import hashlib
import re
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


@dataclass(frozen=True)
class Definition:
    """What kb keeps of an operator in index notation."""

    #: It holds all that the operator calls, so it means the same in any process.
    text: str
    #: For each tensor and then each result, its sizes as they are written.
    shapes: list[list[str]]


_lock = new_lock()
#: The latest definition of each name, and every definition under its own, such as "name@2".
_latest: dict[str, Signature] = {}
_defined: dict[str, Signature] = {}
_definitions: dict[str, Definition] = {}
_by_text: dict[str, Signature] = {}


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
    # Traces name an overload, which the operator's common definition serves.
    packet, _, overload = name.rpartition(".")
    if re.fullmatch(r"aten\.\w+", packet) and overload.isidentifier() and packet in _built_in():
        return _built_in()[packet]
    raise UnsupportedError(f"unknown operator '{name}'")


def latest_definition(name: str) -> Signature | None:
    return _latest.get(name)


def definition_of(signature: Signature) -> Definition | None:
    """None for a built-in operator."""
    return _definitions.get(signature.name)


def add_definitions(text: str, file_name: str) -> list[Signature]:
    signatures = []
    with _lock:
        for entry in get_json(library().kb_define, c_text(text), c_text(file_name)):
            signature = _read(entry)
            _defined[signature.name] = _latest[signature.name.partition("@")[0]] = signature
            _definitions[signature.name] = Definition(entry["text"], entry["shapes"])
            _by_text.setdefault(entry["text"], signature)
            signatures.append(signature)
    return signatures


def restore_definition(text: str) -> Signature:
    """Return the operator that has this `Definition.text`. No name changes its meaning."""
    if text not in _by_text:
        *_, last = re.finditer(r"\bop (\w+) ", text)
        renamed = text
        if last[1] in _latest:
            digest = hashlib.sha256(text.encode()).hexdigest()
            renamed = f"{text[: last.start()]}op {last[1][:80]}_{digest[:16]} {text[last.end() :]}"
        _by_text[text] = add_definitions(renamed, f"<{last[1]}>")[-1]
    return _by_text[text]


def gradient_of(signature: Signature) -> Signature:
    """lib/Ops/Gradient/Gradient.h describes the gradient of a defined operator."""
    added = [Parameter("kb.seeds", "tensors", False), Parameter("kb.flags", "attribute", False)]
    if all(parameter.name != "deterministic" for parameter in signature.parameters):
        added.append(Parameter("deterministic", "attribute", True))
    parameters = (*signature.parameters, *added)
    return Signature(f"kb.gradient.{signature.name}", parameters, ("gradients",), variadic=True)
