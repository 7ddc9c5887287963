"""From what `Benchmark.add` takes to an `Implementation`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from kb._operator import Operator
from kb.bench import programs
from kb.bench.arrays import Library
from kb.bench.contender import Contender, Implementation
from kb.bench.inputs import Input
from kb.bench.kernel import Kernel
from kb.errors import InvalidError
from kb.program import Options


def default_name(given: Any) -> str:
    if isinstance(given, str | os.PathLike | Operator):
        return "kb"
    if isinstance(given, Kernel):
        return given.name or Path(given.path).name
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__)
    return str(name).strip("<>")


def make_implementation(
    given: Any,
    name: str,
    library: Library | None,
    overwrites: Sequence[int],
    per_input: bool,
    options: Options | None,
    keywords: Mapping[str, Any],
) -> Implementation:
    def refuse(what: str, **settings: object) -> None:
        for key in (key for key, value in settings.items() if value):
            raise InvalidError(f"{name}: {what} does not take '{key}'")

    if library not in (None, *get_args(Library)):
        raise InvalidError(f"library is '{library}', must be {' or '.join(get_args(Library))}")
    if isinstance(given, os.PathLike):
        given = os.fspath(given)
    if isinstance(given, str) and given.endswith((".cu", ".ptx")):
        raise InvalidError(f"{given} needs a launch shape: add kb.bench.Kernel(path, grid, block)")

    if isinstance(given, str | Operator):
        refuse("kb", library=library, overwrites=overwrites, per_input=per_input)
        if given == "kb":
            refuse("a case's own operator", **dict.fromkeys(keywords, True))
            return Implementation(name, partial(programs.of_case, options or {}), prefers_gpu=True)
        operator = programs.operator_named(given) if isinstance(given, str) else given
        operator = operator.with_options(**options) if options else operator
        prepare = partial(programs.of_operator, operator, keywords)
        return Implementation(name, prepare, prefers_gpu=True)

    refuse("what kb does not compile", options=options)
    if isinstance(given, Kernel):
        refuse("a Kernel", library=library, per_input=per_input, **dict.fromkeys(keywords, True))
        return Implementation(name, partial(given._prepare, overwrites), prefers_gpu=True)
    if not callable(given):
        raise InvalidError(f"{name} must be a callable, a Kernel, a kb operator or a string")

    def prepare_callable(input: Input) -> Contender:
        for place in overwrites:
            if not -len(input.args) <= place < len(input.args):
                raise InvalidError(f"overwrites has {place}, and there is no such argument")
        function = given(input) if per_input else given
        if isinstance(function, Contender):
            return function
        return Contender.of(partial(function, **keywords), overwrites=overwrites)

    return Implementation(name, prepare_callable, library)
