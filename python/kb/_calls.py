"""Calls a program on arrays of any layout, by way of copies where it must."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from kb._arrays import HOST, PROBES, Library, View, library_named, view_of
from kb._overlaps import overlap, overlapping, require_apart
from kb._sized import Sized
from kb.errors import Error, InvalidError
from kb.spec import ALIGNMENT, ITEM_BYTES, TensorSpec

if TYPE_CHECKING:
    from kb.program import Buffer, Program


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{what}: {error}") from None


def _place(device: int) -> str:
    return "the host" if device == HOST else f"cuda:{device}"


def _view(array: object, buffer: "Buffer", role: str) -> View:
    with blaming(f"{role} '{buffer.name}'"):
        return view_of(array)


def _checked(view: View, buffer: "Buffer", role: str, *, written: bool) -> View:
    with blaming(f"{role} '{buffer.name}'"):
        wanted = buffer.spec
        if (view.spec.dtype, view.spec.shape) != (wanted.dtype, wanted.shape):
            raise InvalidError(
                f"it is {view.spec.dtype} {list(view.spec.shape)}, "
                f"must be {wanted.dtype} {list(wanted.shape)}"
            )
        view.library.will_compute(view.array)
        if written:
            view.library.will_write(view.array)
        return view


def _fits(view: View, spec: TensorSpec) -> bool:
    if 0 in spec.shape:
        return True
    axes = zip(spec.shape, view.spec.strides, spec.strides, strict=True)
    # The host's memory is copied to the device, so its alignment is of no account.
    aligned = view.device == HOST or view.spec.offset == spec.offset % (
        ALIGNMENT // ITEM_BYTES[spec.dtype]
    )
    return view.usable and aligned and all(size == 1 or has == needs for size, has, needs in axes)


def _fresh(library: Library, spec: TensorSpec, device: int) -> View:
    array = library.allocator(spec, device)()
    return View(array, library, device, library.address(array), spec, True)


def _copy(view: View, buffer: "Buffer") -> View:
    if buffer.spec.overlaps_itself:
        raise InvalidError(
            f"input '{buffer.name}' must have the strides {list(buffer.spec.strides)} and the "
            f"offset {buffer.spec.offset}: elements share memory in that layout, so no copy can"
        )
    copy = _fresh(view.library, buffer.spec, view.device)
    view.library.copy(copy.array, view.array)
    return copy


def _keep_constants(program: "Program", inputs: Sequence[Any], addresses: Sequence[int]) -> None:
    """The library knows constants by their addresses, which a freed array's heir may have."""
    latest = {at: addresses[at] for at in program._constant_places}
    if latest != program._constants[0]:
        arrays = [inputs[at] for at in latest]
        program._name_constants(arrays)
        program._constants = latest, arrays


def _bind_inputs(program: "Program", sized: Sized, given: list[View]) -> list[View]:
    bound = [
        view if _fits(view, buffer.spec) else _copy(view, buffer)
        for view, buffer in zip(given, sized.inputs, strict=True)
    ]
    # An input that is written over must not be read under another name meanwhile.
    replaced = {output.replaces for output in program.outputs if output.replaces is not None}
    for place in sorted(replaced & overlapping(bound)) if replaced else ():
        if any(overlap(bound[place], view) for at, view in enumerate(bound) if at != place):
            bound[place] = _copy(given[place], sized.inputs[place])
    _keep_constants(program, [view.array for view in bound], [view.address for view in bound])
    return bound


def _bind_outputs(
    program: "Program",
    sized: Sized,
    inputs: list[View],
    targets: list[View | None],
    library: Library,
    device: int,
) -> list[View]:
    bound: list[View] = []
    for target, buffer, declared in zip(targets, sized.outputs, program.outputs, strict=True):
        if buffer.padded:
            whole = _fresh(target.library if target else library, declared.spec.at(), device)
            part = whole.array[tuple(map(slice, buffer.spec.shape))]
            bound.append(whole._replace(array=part, spec=buffer.spec))
            continue
        if target is None:
            bound.append(_fresh(library, buffer.spec, device))
            continue
        in_place = buffer.replaces is not None and inputs[buffer.replaces] is target
        if in_place or (
            _fits(target, buffer.spec) and not any(overlap(target, v) for v in [*inputs, *bound])
        ):
            bound.append(target)
        else:
            bound.append(_fresh(target.library, buffer.spec, device))
    return bound


def _device_of(program: "Program", views: list[View]) -> int:
    devices = sorted({view.device for view in views}) or [HOST]
    if len(devices) > 1:
        raise InvalidError(f"the arrays are on {' and on '.join(map(_place, devices))}")
    if devices[0] not in (HOST, program._gpu):
        raise InvalidError(
            f"the arrays are on {_place(devices[0])}, and the program is for {program.device}"
        )
    return devices[0]


def _targets(sized: Sized, given: list[View], out: Sequence[Any] | None) -> list[View | None]:
    """For each output, the caller's array that must end up holding it."""
    if out is None:
        out = [None] * len(sized.outputs)
    if not isinstance(out, list | tuple) or len(out) != len(sized.outputs):
        raise InvalidError(f"'out' must be a list of {len(sized.outputs)} arrays or None")
    targets: list[View | None] = []
    for array, buffer in zip(out, sized.outputs, strict=True):
        replaced = None if buffer.replaces is None else given[buffer.replaces]
        if replaced is not None and (array is None or array is replaced.array):
            with blaming(f"the input that '{buffer.name}' replaces"):
                replaced.library.will_write(replaced.array)
            targets.append(replaced)
        elif array is None:
            targets.append(None)
        else:
            targets.append(_checked(_view(array, buffer, "output"), buffer, "output", written=True))
    require_apart(targets)
    return targets


class WarmCall:
    """The short way, for inputs that have the layouts and the library of `views`."""

    __slots__ = ("_address", "_allocators", "_borrow", "_program", "_sizes", "_stream")

    def __init__(self, program: "Program", views: list[View]) -> None:
        library, device = views[0].library, views[0].device
        self._program, self._address = program, library.address
        sized = Sized.of(program, [view.spec for view in views])
        self._sizes = sized.sizes
        self._allocators = [library.allocator(output.spec, device) for output in sized.outputs]
        self._stream = library.stream_getter(device)
        self._borrow = library.lender(program.borrowed_bytes, device)

    @staticmethod
    def serves(program: "Program", views: list[View]) -> bool:
        """Whether a call needs no copy and no wait, and changes no input."""
        sized = Sized.of(program, [view.spec for view in views])
        pairs = zip(views, sized.inputs, strict=True)
        return (
            bool(views)
            and program.num_counts == 0
            and all(output.replaces is None and not output.padded for output in program.outputs)
            and all(view.device == program._gpu and _fits(view, b.spec) for view, b in pairs)
        )

    def run(self, addresses: list[int], owners: object) -> tuple[Any, ...]:
        """`addresses` are those of the inputs, and `owners` keeps them alive."""
        # Before the results, so that its address is the same although the caller keeps those.
        workspace = self._borrow() if self._borrow else None
        outputs = []
        for allocate in self._allocators:
            outputs.append(output := allocate())
            addresses.append(self._address(output))
        addresses += self._sizes
        if self._program._gpu == HOST:
            self._program._run_on_host(addresses, (owners, outputs))
        else:
            lent = 0 if workspace is None else workspace.data_ptr()
            self._program.launch(addresses, self._stream(), lent)
        return tuple(outputs)


def call_program(
    program: "Program",
    inputs: Sequence[Any],
    out: Sequence[Any] | None,
    stream: int | None,
    sizes: Mapping[str, int] | None,
) -> tuple[Any, ...]:
    if out is not None or stream is not None or sizes is not None:
        return _call_carefully(program, inputs, out, stream, sizes)
    try:
        addresses, key = zip(*[PROBES[type(array)](array) for array in inputs], strict=True)
    except (KeyError, RuntimeError, ValueError):
        return _call_carefully(program, inputs)
    known, warm = program._warm or (None, None)
    if warm is not None and key == known:
        if program._constant_places:
            _keep_constants(program, inputs, addresses)
        return warm.run(list(addresses), inputs)
    results = _call_carefully(program, inputs)
    if WarmCall.serves(program, views := list(map(view_of, inputs))):
        # By a proxy, so that the program and its memory go as soon as the caller lets go.
        program._warm = key, WarmCall(cast("Program", weakref.proxy(program)), views)
    return results


def _call_carefully(
    program: "Program",
    inputs: Sequence[Any],
    out: Sequence[Any] | None = None,
    stream: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> tuple[Any, ...]:
    if len(inputs) != len(program.inputs):
        raise InvalidError(f"the program takes {len(program.inputs)} inputs, not {len(inputs)}")
    given = [_view(x, buffer, "input") for x, buffer in zip(inputs, program.inputs, strict=True)]
    sized = Sized.of(program, [view.spec for view in given], sizes)
    for view, buffer in zip(given, sized.inputs, strict=True):
        _checked(view, buffer, "input", written=False)
    targets = _targets(sized, given, out)
    views = given + [target for target in targets if target is not None]
    device = _device_of(program, views)
    library = views[0].library if views else library_named("numpy")
    with library.using(device, stream):
        if program.num_counts and device != HOST and library.is_capturing():
            raise InvalidError("an output's size depends on data, so only launch() can be captured")
        borrow = library.lender(program.borrowed_bytes, device)
        workspace = borrow() if borrow else None
        bound = _bind_inputs(program, sized, given)
        outputs = _bind_outputs(program, sized, bound, targets, library, device)
        counts = [
            _fresh(library, TensorSpec("int64", ()), device) for _ in range(program.num_counts)
        ]
        everything = bound + outputs + counts
        addresses = [view.address for view in everything] + sized.sizes
        if device == HOST:
            program._run_on_host(addresses, everything)
        else:
            chosen = library.stream_getter(device)() if stream is None else stream
            program.launch(addresses, chosen, 0 if workspace is None else workspace.data_ptr())
        results = []
        for target, output, buffer in zip(targets, outputs, program.outputs, strict=True):
            if target is not None and target is not output:
                target.library.copy(target.array, output.array)
            array = (target or output).array
            if buffer.count is not None and buffer.dynamic_axis is not None:
                size = int(counts[buffer.count].array.item())
                array = array[(slice(None),) * buffer.dynamic_axis + (slice(size),)]
            results.append(array)
    return tuple(results)
