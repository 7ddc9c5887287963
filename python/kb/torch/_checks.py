"""Verifies a call's tensors in one call of C++. lib/CAPI/Compiler/TorchTensors.h describes it."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_int64, c_void_p, py_object
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

import kb
from kb._install import find
from kb._native import c_integers, check
from kb.sizes import Dim, Size, SizeRange, evaluator, same
from kb.torch._nodes import is_symbolic

#: The bits of a verdict.
DIFFERS, OVERLAPS = 1, 2


@dataclass(frozen=True)
class Expectation:
    """What one tensor must be like. None accepts anything."""

    #: In the tuple of a call.
    place: int
    dtype: torch.dtype
    device: torch.device
    shape: tuple[Dim, ...] | None
    strides: tuple[Dim, ...] | None
    negated: bool = False
    requires_grad: bool | None = None
    storage_offset: int | None = None
    #: A tensor that is written must share no range of addresses with one that is read or written.
    written: bool | None = None
    #: Its place among a launch's addresses. With one, its storage must hold all of it, and its
    #: address modulo 16 must be `misalignment`.
    slot: int | None = None
    misalignment: int = 0

    @staticmethod
    def like(place: int, tensor: Tensor, **more: Any) -> "Expectation":
        """Expect `tensor`, which may be a fake. If a size is symbolic, any layout will do."""
        shape, strides = (
            (None, None) if is_symbolic(tensor) else ((*tensor.shape,), tensor.stride())
        )
        return Expectation(
            place, tensor.dtype, tensor.device, shape, strides, tensor.is_neg(), **more
        )

    @property
    def dims(self) -> tuple[Dim, ...]:
        return *(self.shape or ()), *(self.strides or ())

    @property
    def steps(self) -> list[Dim]:
        """The strides that a check looks at."""
        pairs = zip(self.shape or (), self.strides or (), strict=True)
        return [stride for size, stride in pairs if not same(size, 1)]

    def other_kind(self, value: object) -> str | None:
        """Say how `value` differs, if a copy in another layout would differ too."""
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested:
            has = "no strided tensor"
        elif (value.dtype, value.shape) != (self.dtype, self._shape_or(value.shape)):
            has = f"{value.dtype} {list(value.shape)}"
        else:
            return None
        return f"is {has}, and was traced as {self.dtype} {list(self.shape or ())}"

    def _shape_or(self, otherwise: object) -> object:
        return otherwise if self.shape is None else self.shape


_NUMBERS = "negated", "requires_grad", "storage_offset", "written", "slot", "misalignment"


class _CExpectation(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("place", "kind", "item_bytes", *_NUMBERS, "rank")),
        ("layout", POINTER(c_int64)),
    )


def _empty(dtype: torch.dtype, device: torch.device) -> Tensor:
    with unset_fake_temporarily(), _disable_current_modes():
        return torch.empty(0, dtype=dtype, device=device)


@cache
def _library() -> ctypes.PyDLL:
    """libkb_compiler.so again, for calls that keep the interpreter's lock."""
    library = ctypes.PyDLL(str(find("lib/libkb_compiler.so")))
    for name, result, parameters in [
        ("connect", ctypes.c_int32, (c_void_p, py_object, c_int64)),
        ("kind", c_int64, (py_object,)),
        ("check_create", c_void_p, (c_void_p, c_int64)),
        ("check_destroy", None, (c_void_p,)),
        ("check_run", ctypes.c_int32, (c_void_p, py_object, c_void_p, c_void_p)),
    ]:
        function = getattr(library, f"kb_torch_{name}")
        function.restype, function.argtypes = result, parameters
    # A tensor's object holds the C++ tensor right after Python's header.
    sample, offset = _empty(torch.float32, torch.device("cpu")), object.__basicsize__
    if c_void_p.from_address(id(sample) + offset).value != sample._cdata:
        raise kb.UnsupportedError(f"kb cannot verify the tensors of PyTorch {torch.__version__}")
    check(library.kb_torch_connect(ctypes.CDLL(torch._C.__file__)._handle, Tensor, offset))
    return library


@cache
def _kind(dtype: torch.dtype, device: torch.device) -> int:
    return int(_library().kb_torch_kind(_empty(dtype, device)))


def _encode(expected: Expectation, places: Mapping[Size, int]) -> _CExpectation:
    numbers = (getattr(expected, name) for name in _NUMBERS)
    return _CExpectation(
        expected.place,
        _kind(expected.dtype, expected.device),
        expected.dtype.itemsize,
        *(-1 if number is None else number for number in numbers),
        -1 if expected.shape is None else len(expected.shape),
        c_integers([-1 - places[x] if isinstance(x, Size) else x for x in expected.dims]),
    )


def refuse_tangents(values: Sequence[Any]) -> None:
    """There are none while `forward_ad._current_level` is negative."""
    for x in values:
        if isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None:
            raise kb.InvalidError(f"kb would drop the tangent of a tensor of shape {list(x.shape)}")


class Check:
    def __init__(
        self, expectations: Sequence[Expectation], ranges: Sequence[SizeRange] = (), first: int = 0
    ) -> None:
        """With `ranges`, a call's tuple has `dims_at` of its sizes from the place `first` on."""
        self.expectations = expectations
        dims = {x: None for each in expectations for x in each.dims if isinstance(x, Size)}
        self._places = {x: place for place, x in enumerate(dims, first)}
        self.dims_at = evaluator(tuple(dims), ranges)
        library, count = _library(), len(expectations)
        encoded = (_CExpectation * count)(*(_encode(x, self._places) for x in expectations))
        handle = library.kb_torch_check_create(encoded, count)
        weakref.finalize(self, library.kb_torch_check_destroy, handle).atexit = False
        #: Takes a tuple, an array for the slots or None, and None. It gives the union
        #: of the verdicts, which is 0 if all is as expected.
        self.run = partial(library.kb_torch_check_run, handle)

    def failures(self, tensors: tuple[Any, ...]) -> list[tuple[Expectation, int]]:
        """Return the expectations that are not met, each with its verdict."""
        verdicts = (ctypes.c_uint8 * len(self.expectations))()
        self.run(tensors, None, verdicts)
        pairs = zip(self.expectations, bytes(verdicts), strict=True)
        return [(self._fixed(x, tensors), verdict) for x, verdict in pairs if verdict]

    def _fixed(self, expected: Expectation, call: tuple[Any, ...]) -> Expectation:
        shape, strides = (
            dims and tuple(call[self._places[x]] if isinstance(x, Size) else x for x in dims)
            for dims in (expected.shape, expected.strides)
        )
        return replace(expected, shape=shape, strides=strides)
