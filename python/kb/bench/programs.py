"""kb's own Programs as contenders."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kb._files import read_text
from kb._namespace import ops
from kb._operator import Operator, define
from kb.bench import arrays, gpu
from kb.bench.contender import Args, Call, Contender, Skip
from kb.bench.inputs import Case, Input
from kb.errors import InvalidError
from kb.graph import Graph
from kb.program import Options, Program
from kb.spec import TensorSpec

Take = Callable[[Args], list[Any]]

SIMULATED = "kb ran on the simulator, which gives no time"


def contender_of(program: Program, args: Args, take: Take = arrays.arrays_in) -> Contender:
    """`take` gives the program's inputs from the arguments."""
    given = take(args)
    replaced = [given[b.replaces] for b in program.outputs if b.replaces is not None]
    overwrites = [
        place
        for place, arg in enumerate(args)
        if any(leaf is array for leaf in arrays.leaves(arg) for array in replaced)
    ]
    kernels = {launch.kernel: launch for launch in program.launches}.values()
    details = {
        "device": program.device,
        "launches": len(program.launches),
        "config": "; ".join(kernel.config for kernel in kernels),
        "kernels": [
            {"name": f"kernel {k.kernel}", "schedule": k.schedule, "config": k.config}
            for k in kernels
        ],
        "compile_s": program.compile_seconds,
    }
    if program.bytes_moved:
        details |= {"bytes": program.bytes_moved, "flops": program.flops}
    if gpu.is_usable():
        _check_layouts(program, given)

        def bind(own: Args) -> Call:
            # What depends on constants alone would be computed again for each new address.
            triples = zip(program.inputs, given, take(own), strict=True)
            return _bind(program, [fixed if b.constant else x for b, fixed, x in triples])

        return Contender(bind, partial(_read, program), overwrites, details=details)
    untimed = SIMULATED if program.device == "sim" else "timing on a GPU needs: pip install torch"
    return Contender(
        lambda own: partial(program, *take(own)),
        overwrites=overwrites,
        untimed=untimed,
        details=details,
    )


def _check_layouts(program: Program, given: list[Any]) -> None:
    """A launch checks nothing, and would read out of bounds."""

    def layout(spec: TensorSpec, strides: tuple[int, ...]) -> object:
        steps = [step for size, step in zip(spec.shape, strides, strict=True) if size > 1]
        return spec.dtype, spec.shape, steps if 0 not in spec.shape else []

    takes = [layout(buffer.spec, buffer.spec.strides) for buffer in program.inputs]
    has = [layout(TensorSpec(x.dtype, x.shape), x.stride()) for x in given]
    if takes != has:
        raise InvalidError(f"the program takes {takes}, and the input has {has}")


def _bind(program: Program, inputs: list[Any]) -> Call:
    outputs = [
        arrays.poisoned(b.spec, gpu.DEVICE) if b.replaces is None else inputs[b.replaces]
        for b in program.outputs
    ]
    counts = [
        arrays.poisoned(TensorSpec("int64", (1,)), gpu.DEVICE) for _ in range(program.num_counts)
    ]
    tensors = [*inputs, *outputs, *counts]

    def call() -> Any:
        program.launch([tensor.data_ptr() for tensor in tensors], gpu.current_stream())
        return outputs, counts

    return call


def _read(program: Program, returned: Any) -> list[Any]:
    program.synchronize()
    outputs, counts = returned
    return [
        x if b.count is None else x.narrow(b.dynamic_axis, 0, int(counts[b.count]))
        for b, x in zip(program.outputs, outputs, strict=True)
    ]


def device() -> str | None:
    return gpu.DEVICE if gpu.is_usable() else None


def of_operator(operator: Operator, attrs: Mapping[str, Any], input: Input) -> Contender:
    def take(args: Args) -> list[Any]:
        # An array that decides a shape is compiled in.
        pairs = zip(args, operator.signature.parameters, strict=False)
        return arrays.arrays_in(
            [x for x, parameter in pairs if parameter.kind.startswith("tensor")]
        )

    return contender_of(operator.compile(*input.args, **attrs), input.args, take)


def of_case(options: Options, input: Input) -> Contender:
    """The operator or graph that the case itself calls."""
    if not isinstance(input, Case):
        raise Skip("the input is not from a file, so name an operator in place of 'kb'")
    graph = Graph.parse(input.graph, file_name=input.name)
    return contender_of(graph.compile(device(), **options), input.args)


def operator_named(text: str) -> Operator:
    """`text` is a name, index notation, or the path of a file of notation."""
    if "(" not in text and text.endswith(".kb"):
        text = read_text(text)
    return define(text) if "(" in text else ops[text]
