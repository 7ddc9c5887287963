"""A user's CUDA or PTX kernel as an implementation."""

import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from kb.bench import arrays, driver, gpu, ptx
from kb.bench.contender import Args, Call, Contender, Skip
from kb.bench.inputs import Input
from kb.errors import InvalidError
from kb.spec import TensorSpec

#: Each of these may also be a function from an input's arguments.
Sizes = int | Sequence[int] | Callable[..., int | Sequence[int]]
Outputs = Sequence[Any] | Callable[..., Sequence[Any]]


def _sizes(what: str, given: Any) -> list[int]:
    listed = list(given) if isinstance(given, Sequence) else [given]
    is_whole = all(hasattr(size, "__index__") for size in listed)
    if not (is_whole and 1 <= len(listed) <= 3 and all(0 < size < 2**31 for size in listed)):
        raise InvalidError(f"{what} is {given}, must be one to three positive integers")
    return [*map(operator.index, listed), 1, 1][:3]


def _arch() -> str:
    if not gpu.is_usable():
        return "sm_90a"
    import torch

    major, minor = torch.cuda.get_device_capability()
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


@dataclass(eq=False)
class Kernel:
    """A kernel of a .cu or .ptx file, with its launch shape."""

    path: str | os.PathLike[str]
    grid: Sizes
    block: Sizes
    _: KW_ONLY
    #: Needed only if the file has several kernels.
    name: str | None = None
    #: What it writes, as `TensorSpec`s or arrays of such types and shapes. By default one like the
    #: first array among the arguments, or none if it overwrites arguments.
    outputs: Outputs | None = None
    #: From the input's arguments and the outputs to the kernel's; by default just those.
    arguments: Callable[..., Sequence[Any]] | None = None
    shared_bytes: int | Callable[..., int] = 0
    #: For nvcc, which runs in the file's folder.
    flags: Sequence[str] = ()

    _ptx: str = field(default="", init=False, repr=False)
    _function: driver.Function | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.path = Path(self.path).absolute()
        if self.path.suffix not in (".cu", ".ptx") or not self.path.is_file():
            raise InvalidError(f"{self.path}: must be a .cu or .ptx file that exists")

    def _prepare(self, overwrites: Sequence[int], input: Input) -> Contender:
        def value(given: Any) -> Any:
            return given(*input.args) if callable(given) else given

        self._ptx = self._ptx or ptx.read(Path(self.path), _arch(), self.flags)
        entry = ptx.find_entry(self._ptx, self.name)
        grid, block = _sizes("grid", value(self.grid)), _sizes("block", value(self.block))
        shape = [*grid, *block, operator.index(value(self.shared_bytes))]
        if not gpu.is_usable():
            raise Skip("it compiles, and needs a GPU and PyTorch to run")

        likes = value(self.outputs)
        if likes is None:
            likes = [] if overwrites else arrays.arrays_in(input.args)[:1]
        specs = [
            like if isinstance(like, TensorSpec) else TensorSpec(like.dtype, like.shape)
            for like in arrays.leaves(likes)
        ]
        # This also makes PyTorch's context the current one.
        gpu.synchronize()
        function = self._function = self._function or driver.Function(self._ptx, entry.name)
        if shape[-1]:
            function.allow_shared(shape[-1])

        def bind(args: Args) -> Call:
            outputs = [arrays.poisoned(spec, gpu.DEVICE) for spec in specs]
            values = self.arguments(*args, *outputs) if self.arguments else (*args, *outputs)
            packed = entry.pack(values)

            # `held` keeps alive what the packed addresses point to.
            def call(held: object = values) -> Any:
                function.launch(shape, packed, gpu.current_stream())
                return outputs or None

            return call

        kernel = {"name": entry.name, "ptx": self._ptx}
        return Contender(bind, overwrites=overwrites, details={"kernels": [kernel]})
