"""A compiled ONNX model: a Program for each set of shapes that it has met."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from kb._forks import new_lock
from kb.onnx.inputs import Sizes, bind, specs_for
from kb.onnx.loading import Source, load
from kb.onnx.stage import Stage, Work
from kb.onnx.walk import Array, blaming
from kb.program import Options, Program
from kb.spec import TensorSpec, dtype_name

# Each Program has its own copy of the weights, so fewer are kept of a large model.
_MIN_KEPT, _MAX_KEPT = 4, 64
_MAX_KEPT_BYTES = 4 << 30


@dataclass(frozen=True)
class _Step:
    #: None if the stage computes nothing before an input's values must be read.
    program: Program | None
    results: Mapping[str, int]
    rest: Work | None
    device_bytes: int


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
        self._steps: OrderedDict[Hashable, _Step] = OrderedDict()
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
            _, step = self._step((), self._work, specs, {})
            self.programs = (step.program,) if step.program else ()

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"<kb.onnx.Model ({inputs}) -> {outputs}>"

    def __deepcopy__(self, memo: object) -> "Model":
        """As for a Program, so that a module that holds one can be copied."""
        return self

    def _step(
        self,
        before: Hashable,
        work: Work,
        specs: Mapping[str, TensorSpec],
        read: Mapping[str, Array],
    ) -> tuple[Hashable, _Step]:
        """A stage is told from others by its own inputs and those of the stages before it."""
        key = before, tuple(specs.items()), tuple((a.shape, a.tobytes()) for a in read.values())
        with self._lock:
            if key not in self._steps:
                work = replace(work, constants={**work.constants, **read})
                stage = Stage(self._model, work, specs, tf32=self._tf32)
                program, size = None, sum(array.nbytes for array in stage.weights.values())
                if stage.results:
                    program = stage.graph.compile(self._device, **self._options)
                    size += program.workspace_bytes
                self._steps[key] = _Step(program, stage.results, stage.rest, size)
                self._drop_oldest()
            self._steps.move_to_end(key)
            return key, self._steps[key]

    def _drop_oldest(self) -> None:
        while len(self._steps) > _MIN_KEPT and (
            len(self._steps) > _MAX_KEPT
            or sum(step.device_bytes for step in self._steps.values()) > _MAX_KEPT_BYTES
        ):
            self._steps.popitem(last=False)

    def __call__(self, /, *inputs: Any, **named: Any) -> tuple[Any, ...]:
        """Take arrays in order, by name, or in one dict; return arrays of the first one's library.

        An optional output with no value is None.
        """
        with blaming(self._model.name):
            arguments = bind(self._model.inputs, inputs, named)
        arrays = dict(arguments)
        # A later stage gets this too, unused, since its results follow its first argument.
        anchor = dict(zip([""], arguments.values(), strict=False))
        key: Hashable = ()
        work: Work | None = self._work
        programs = []
        while work:
            specs = {name: TensorSpec(a.dtype, a.shape) for name, a in arguments.items()}
            read = {name: _on_host(arrays[name]) for name in work.reads}
            key, step = self._step(key, work, specs, read)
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
            steps = list(self._steps.values())
        for step in steps:
            if step.program:
                step.program.synchronize()
