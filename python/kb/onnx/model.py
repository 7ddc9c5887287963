"""A compiled ONNX model: a Program for each set of shapes, or range of them, that it has met."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Unpack

import numpy as np

from kb._forks import new_lock
from kb._ranges import Cover, has_changed, warn_of_compiles
from kb._variants import MAX_KEPT_BYTES, AxisRanges, Variants, dims_of, shapes_from
from kb.onnx.inputs import Sizes, bind, specs_for
from kb.onnx.loading import Source, load
from kb.onnx.stage import Stage, Work
from kb.onnx.walk import Array, blaming
from kb.program import Options, Program
from kb.sizes import varies
from kb.spec import TensorSpec, dtype_name

# Programs share the weights, and each has its own workspace, so fewer are kept of a large model.
_KEPT_STEPS = range(4, 65)


@dataclass(frozen=True)
class _Step:
    #: None if the stage computes nothing before an input's values must be read.
    program: Program | None
    results: Mapping[str, int]
    rest: Work | None
    device_bytes: int
    #: Stands for it in the keys of later stages, which must not keep its Program.
    token: object = field(default_factory=object)


def _on_host(array: Any) -> Array:
    return np.array(array.tolist(), dtype_name(array.dtype)).reshape(tuple(array.shape))


class Model:
    """What `kb.compile` gives. Threads may share it."""

    def __init__(
        self,
        source: Source,
        *,
        sizes: Sizes | None = None,
        device: object = None,
        tf32: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
        self._model = model = load(source)
        self._work = Work.of(model)
        self._device, self._tf32, self._options = device, tf32, options
        self._steps, self._ranges = Variants[_Step](), AxisRanges(has_changed, warn_of_compiles)
        self._lock = new_lock()
        needed = [item for item in model.inputs if not item.has_default]
        #: The names of the arguments, in order, and of the results.
        self.input_names = tuple(item.name for item in needed)
        self.output_names = tuple(model.outputs)
        #: Those that the last call ran, in order. Before any, the one that was compiled ahead.
        self.programs: tuple[Program, ...] = ()
        if sizes is not None or all(item.is_fixed for item in needed):
            with blaming(model.name):
                specs = specs_for(model.inputs, sizes or {})
            step = self._step(None, self._work, specs, {})
            self.programs = (step.program,) if step.program else ()

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"<kb.onnx.Model ({inputs}) -> {outputs}>"

    def __deepcopy__(self, memo: object) -> "Model":
        """As for a Program, so that a module that holds one can be copied."""
        return self

    def _step(
        self, before: Hashable, work: Work, given: Mapping[str, Any], read: Mapping[str, Array]
    ) -> _Step:
        """A stage is told from others by its own inputs and the stage before it."""
        types = [(name, dtype_name(x.dtype), len(x.shape)) for name, x in given.items()]
        kind = before, *types, *[(x.shape, x.tobytes()) for x in read.values()]
        dims = dims_of(given.values())
        with self._lock:
            if found := not varies(dims) and self._steps.find(kind, dims):
                return found[0]
            work = replace(work, constants={**work.constants, **read})
            specs = [TensorSpec(x.dtype, x.shape) for x in given.values()]

            def build(cover: Cover) -> _Step:
                inputs = zip(given, specs, shapes_from(cover.given, specs), strict=True)
                return self._compile(work, {n: TensorSpec(x.dtype, s) for n, x, s in inputs})

            if varies(dims):
                step = build(cover := Cover(dims))
            else:
                cover, step = self._ranges.of(kind, given, specs).compile(dims, build)
            self._steps.add(kind, cover, step)
            self._steps.trim(_KEPT_STEPS, MAX_KEPT_BYTES, attrgetter("device_bytes"))
            return step

    def _compile(self, work: Work, specs: Mapping[str, TensorSpec]) -> _Step:
        stage = Stage(self._model, work, specs, tf32=self._tf32)
        if not stage.results:
            return _Step(None, stage.results, stage.rest, 0)
        program = stage.graph.compile(self._device, **self._options)
        return _Step(program, stage.results, stage.rest, program.workspace_bytes)

    def __call__(self, /, *inputs: Any, **named: Any) -> tuple[Any, ...]:
        """Take arrays in order, by name, or in one dict; return arrays of the first one's library.

        An optional output with no value is None.
        """
        with blaming(self._model.name):
            arguments = bind(self._model.inputs, inputs, named)
        arrays = dict(arguments)
        # A later stage gets this too, unused, since its results follow its first argument.
        anchor = dict(zip([""], arguments.values(), strict=False))
        before: Hashable = None
        work: Work | None = self._work
        programs = []
        while work:
            read = {name: _on_host(arrays[name]) for name in work.reads}
            step = self._step(before, work, arguments, read)
            before = step.token
            if step.program:
                results = step.program(*arguments.values())
                arrays |= {name: results[place] for name, place in step.results.items()}
                programs.append(step.program)
            if work := step.rest:
                arguments = anchor | {name: arrays[name] for name in work.takes}
        self.programs = tuple(programs)
        return tuple(map(arrays.get, self.output_names))

    def synchronize(self) -> None:
        """Wait for all calls so far. Raises `InvalidError` if one met an index out of range."""
        with self._lock:
            steps = list(self._steps.items.values())
        for step in steps:
            if step.program:
                step.program.synchronize()
