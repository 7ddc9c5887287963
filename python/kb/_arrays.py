"""What kb needs of NumPy, PyTorch and CuPy. None of them is imported before the caller has."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

from kb._install import require
from kb.errors import InvalidError
from kb.spec import ALIGNMENT, ITEM_BYTES, ML_DTYPES, TensorSpec, dtype_name, row_major_strides

#: In place of a GPU's ordinal.
HOST = -1

_NO_GRADIENT = (
    "kb would drop the gradient that it requires: "
    "detach() it, use torch.no_grad(), or register a backward with Operator.torch_op"
)

#: For each class of array seen so far: gives the address of element 0, and a key that is equal
#: for arrays of one layout on one device. It is all that a warm call asks of an array.
PROBES: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}


class View(NamedTuple):
    """An array as kb sees it."""

    array: Any
    library: "Library"
    device: int
    address: int
    spec: TensorSpec
    #: If not, kb cannot use its memory as it lies, and `spec` is that of a row-major copy.
    usable: bool


class Library(ABC):
    def __init__(self, module: Any) -> None:
        self.module = module

    @abstractmethod
    def address(self, array: Any) -> int:
        """Of element 0."""

    @abstractmethod
    def probe(self, array: Any) -> tuple[int, Hashable]: ...

    @abstractmethod
    def view(self, array: Any) -> View: ...

    @abstractmethod
    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], Any]:
        """Return a quick function that makes uninitialised arrays."""

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def stream_getter(self, device: int) -> Callable[[], int]:
        """Return a quick function that gives the current stream."""
        return int

    def lender(self, size: int, device: int) -> Callable[[], Any] | None:
        """Return a quick function that gives `size` bytes for the current stream, if there is one.

        Their owner has `data_ptr`, and may be dropped as soon as their work is enqueued.
        """
        return None

    def using(self, device: int, stream: int | None) -> AbstractContextManager[object]:
        """Make the library's own work go to `stream`, if it is given."""
        return nullcontext()

    def is_capturing(self) -> bool:
        return False

    def will_compute(self, array: Any) -> None:  # noqa: B027
        """Raise if `array` carries a derivative, which kb's results would lack."""

    def will_write(self, array: Any) -> None:  # noqa: B027
        """Raise if kb must not change `array`."""

    def _view(self, array: Any, device: int, strides: tuple[int, ...] | None) -> View:
        """`strides` are in elements, or None if the memory is of no use."""
        dtype, shape = dtype_name(array.dtype), tuple(array.shape)
        address, plain = self.address(array), row_major_strides(shape)
        offset, stray = divmod(address % ALIGNMENT, ITEM_BYTES[dtype])
        if 0 in shape:
            return View(array, self, device, address, TensorSpec(dtype, shape), True)
        if strides is not None:
            # The stride of an axis of size 1 means nothing, and must not cost a kernel.
            strides = tuple(
                s if n > 1 else p for n, s, p in zip(shape, strides, plain, strict=True)
            )
        if strides is None or stray or min(strides, default=0) < 0:
            return View(array, self, device, address, TensorSpec(dtype, shape), False)
        return View(array, self, device, address, TensorSpec(dtype, shape, strides, offset), True)


class _NumPy(Library):
    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def probe(self, array: Any) -> tuple[int, Hashable]:
        address = array.ctypes.data
        layout = array.dtype, array.shape, array.strides, address % ALIGNMENT
        return address, (layout, self._is_masked(array))

    def _is_masked(self, array: Any) -> bool:
        return type(array) is not self.module.ndarray and bool(self.module.ma.is_masked(array))

    def view(self, array: Any) -> View:
        if self._is_masked(array):
            raise InvalidError("kb would drop its mask: pass its filled() or compressed()")
        return self._view(array, HOST, self._strides(array))

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], Any]:
        dtype = self._dtype(spec)
        if spec == TensorSpec(spec.dtype, spec.shape) or spec.storage_bytes == 0:
            return partial(self.module.empty, spec.shape, dtype)
        size = ITEM_BYTES[spec.dtype]
        strides = tuple(size * stride for stride in spec.strides)
        as_strided = self.module.lib.stride_tricks.as_strided

        def allocate() -> Any:
            # NumPy's as_strided loses a type that it does not know, such as bfloat16.
            storage = self.module.empty(spec.storage_bytes // size, f"u{size}")
            return as_strided(storage[spec.offset :], spec.shape, strides).view(dtype)

        return allocate

    def will_write(self, array: Any) -> None:
        if not array.flags.writeable:
            raise InvalidError("it is read-only")

    @staticmethod
    def _strides(array: Any) -> tuple[int, ...] | None:
        size = array.itemsize
        if not array.dtype.isnative or any(stride % size for stride in array.strides):
            return None
        return tuple(stride // size for stride in array.strides)

    @staticmethod
    def _dtype(spec: TensorSpec) -> Any:
        return getattr(require("ml_dtypes"), spec.dtype) if spec.dtype in ML_DTYPES else spec.dtype


class _CuPy(_NumPy):
    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def probe(self, array: Any) -> tuple[int, Hashable]:
        data = array.data
        address = data.ptr
        key = (array.dtype, array.shape, array.strides, address % ALIGNMENT, data.device_id)
        return address, key

    def view(self, array: Any) -> View:
        return self._view(array, array.device.id, self._strides(array))

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], Any]:
        dtype, size, cupy = self._dtype(spec), ITEM_BYTES[spec.dtype], self.module
        strides = tuple(size * stride for stride in spec.strides)
        is_plain = spec == TensorSpec(spec.dtype, spec.shape) or spec.storage_bytes == 0

        def allocate() -> Any:
            if cupy.cuda.runtime.getDevice() != device:
                with cupy.cuda.Device(device):
                    return allocate()
            if is_plain:
                return cupy.empty(spec.shape, dtype)
            memory = cupy.cuda.alloc(spec.storage_bytes) + spec.offset * size
            return cupy.ndarray(spec.shape, dtype, memptr=memory, strides=strides)

        return allocate

    def stream_getter(self, device: int) -> Callable[[], int]:
        current = self.module.cuda.get_current_stream
        return lambda: current(device).ptr

    @contextmanager
    def using(self, device: int, stream: int | None) -> Iterator[None]:
        cuda = self.module.cuda
        with cuda.Device(device), nullcontext() if stream is None else cuda.ExternalStream(stream):
            yield

    def is_capturing(self) -> bool:
        stream = self.module.cuda.get_current_stream()
        return bool(stream.ptr != 0 and stream.is_capturing())

    def will_write(self, array: Any) -> None:
        pass


def empty_strided(torch: Any, device: Any) -> Callable[..., Any]:
    """Return a quick function of a shape, strides and a dtype that makes a tensor."""
    # Inductor's way takes half the time, and knows only the current device.
    if device.type == "cpu" or torch.cuda.device_count() == 1:
        quick: Callable[..., Any] = getattr(
            torch._C._dynamo.guards, f"_empty_strided_{device.type}"
        )
        return quick
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


class _PyTorch(Library):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._forward_ad = module.autograd.forward_ad

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def probe(self, array: Any) -> tuple[int, Hashable]:
        address = array.data_ptr()
        return address, (
            array.dtype,
            array.shape,
            array.stride(),
            address % ALIGNMENT,
            array.device,
            array.is_neg(),
            array.requires_grad and self.module.is_grad_enabled(),
            self._forward_ad._current_level >= 0 and self._has_tangent(array),
        )

    def _has_tangent(self, array: Any) -> bool:
        return self._forward_ad.unpack_dual(array).tangent is not None

    def will_compute(self, array: Any) -> None:
        if array.requires_grad and self.module.is_grad_enabled():
            raise InvalidError(_NO_GRADIENT)
        if self._has_tangent(array):
            raise InvalidError("kb would drop its tangent")

    def view(self, array: Any) -> View:
        torch = self.module
        has_memory = type(array).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if not has_memory or array.layout != torch.strided or array.is_nested:
            raise InvalidError(f"kb takes only plain strided tensors, not this {type(array)}")
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise InvalidError("kb takes no tensor that a transform of torch.func has wrapped")
        if array.device.type not in ("cpu", "cuda"):
            raise InvalidError(f"kb takes no tensor on the device '{array.device}'")
        is_lazy = array.is_neg() or array._is_zerotensor()
        return self._view(array, array.get_device(), None if is_lazy else array.stride())

    def allocator(self, spec: TensorSpec, device: int) -> Callable[[], Any]:
        torch = self.module
        where = torch.device("cpu") if device == HOST else torch.device("cuda", device)
        options = {"dtype": getattr(torch, spec.dtype), "device": where}
        if spec.offset == 0 or spec.storage_bytes == 0:
            return partial(empty_strided(torch, where), spec.shape, spec.strides, options["dtype"])
        count = spec.storage_bytes // ITEM_BYTES[spec.dtype]
        return lambda: torch.empty(count, **options).as_strided(
            spec.shape, spec.strides, spec.offset
        )

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.itemsize * stride for stride in array.stride())

    def copy(self, target: Any, source: Any) -> None:
        with self.module.no_grad():
            target.copy_(source)

    def stream_getter(self, device: int) -> Callable[[], int]:
        if device == HOST:
            return int
        # The public way builds a Stream object, which takes longer than a launch.
        if raw := getattr(self.module._C, "_cuda_getCurrentRawStream", None):
            return partial(raw, device)
        return lambda: self.module.cuda.current_stream(device).cuda_stream

    def lender(self, size: int, device: int) -> Callable[[], Any] | None:
        if size == 0 or device == HOST:
            return None
        # Unlike `empty`, this is no operator, so no mode sees it or fills it.
        return partial(self.module.UntypedStorage, size, device=self.module.device("cuda", device))

    def using(self, device: int, stream: int | None) -> AbstractContextManager[object]:
        if device == HOST or stream is None:
            return nullcontext()
        cuda = self.module.cuda
        chosen = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
        context: AbstractContextManager[object] = cuda.stream(chosen)
        return context

    def is_capturing(self) -> bool:
        cuda = self.module.cuda
        return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())

    def will_write(self, array: Any) -> None:
        # Autograd then notices that a saved tensor has changed.
        if not array.is_inference():
            self.module.autograd.graph.increment_version(array)


_KINDS: dict[str, tuple[str, Callable[[Any], Library]]] = {
    "torch": ("Tensor", _PyTorch),
    "cupy": ("ndarray", _CuPy),
    "numpy": ("ndarray", _NumPy),
}


@cache
def library_named(name: str) -> Library:
    return _KINDS[name][1](require(name))


def library_name(thing: object) -> str | None:
    """None for anything but an array."""
    for name, (class_name, _) in _KINDS.items():
        kind = getattr(sys.modules.get(name), class_name, None)
        if kind is not None and isinstance(thing, kind):
            return name
    return None


def library_of(thing: object) -> Library | None:
    name = library_name(thing)
    return library_named(name) if name else None


def view_of(array: object) -> View:
    library = library_of(array)
    if library is None:
        raise InvalidError(
            f"it is a {type(array).__name__}, not an array of PyTorch, CuPy or NumPy; "
            "each of them has from_dlpack"
        )
    view = library.view(array)
    PROBES[type(array)] = library.probe
    return view


def current_gpu() -> int:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    return int(cupy.cuda.runtime.getDevice()) if cupy else 0
