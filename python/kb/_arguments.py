"""Turns the Python arguments of an operator call into those of the C API."""

import ctypes
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kb import _native
from kb.errors import InvalidError
from kb.signatures import Signature
from kb.spec import dtype_name


def by_name(
    signature: Signature, args: Sequence[object], params: Mapping[str, object]
) -> dict[str, object]:
    """Return the arguments that are given, in the order of the parameters."""
    names = [parameter.name for parameter in signature.parameters]
    if len(args) > len(names):
        raise InvalidError(f"{signature.name} takes {len(names)} arguments, not {len(args)}")
    given = dict(zip(names, args, strict=False))
    for name, value in params.items():
        if name not in names:
            raise InvalidError(
                f"'{name}' is not a parameter of {signature.name}, which has {', '.join(names)}"
            )
        if name in given:
            raise InvalidError(f"{signature.name}: '{name}' is given twice")
        given[name] = value
    return {name: given[name] for name in names if given.get(name) is not None}


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """Map an argument, or the items of its nested lists and tuples.

    A closure that called itself would keep the caller's arrays until a garbage collection.
    """
    if isinstance(value, list | tuple):
        return [map_items(function, item) for item in value]
    return function(value)


def _plain(value: Any) -> object:
    """Strip NumPy's and PyTorch's classes from a value that is known when compiling."""
    if isinstance(value, type) or type(value).__name__ == "dtype" or hasattr(value, "isnative"):
        return dtype_name(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("device", "layout", "memory_format"):
        return str(value)
    return value


def encode_attribute(name: str, value: object) -> tuple[int, "ctypes.Array[Any]"]:
    """Return a `kb_argument_kind` and the data."""
    value = _plain(value)
    if isinstance(value, str | bytes):
        text = _native.c_text(value) if isinstance(value, str) else value
        return _native.STRING, (ctypes.c_char * len(text)).from_buffer_copy(text)
    is_list = isinstance(value, Sequence)
    items: list[Any] = list(map(_plain, value)) if isinstance(value, Sequence) else [value]
    if all(isinstance(item, numbers.Integral) for item in items):
        return _native.INTEGERS if is_list else _native.INTEGER, _native.c_integers(items)
    if all(isinstance(item, numbers.Real) for item in items):
        return _native.REALS if is_list else _native.REAL, (ctypes.c_double * len(items))(*items)
    raise InvalidError(
        f"'{name}' must be a tensor, a number, a string, a dtype, "
        f"or a list of tensors or of numbers, not {value!r:.60}"
    )
