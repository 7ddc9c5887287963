"""The type and the layout of a tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kb.errors import InvalidError, UnsupportedError
from kb.sizes import Dim, Size, at, bound, varies

#: Bytes of an element, by the names that kb gives to types.
ITEM_BYTES = {
    "bool": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}
#: The types that NumPy has only through `ml_dtypes`.
ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
#: Kernels are handed addresses that are multiples of this.
ALIGNMENT = 16

_SHORT = dict(zip(("bf16", "e4m3", "e5m2"), ML_DTYPES, strict=True)) | {
    name[0] + str(8 * size): name
    for name, size in ITEM_BYTES.items()
    if name not in ("bool", *ML_DTYPES)
}


def dtype_name(dtype: object) -> str:
    """Return kb's name for "f16", "float16", `torch.float16`, `np.float16` and the like."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = name.removeprefix("torch.")
    name = _SHORT.get(name, name)
    if name not in ITEM_BYTES:
        raise UnsupportedError(f"kb has no element type '{name}'")
    return name


def row_major_strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    strides: list[Dim] = []
    step: Dim = 1
    for size in reversed(shape):
        strides.append(step)
        step *= size if isinstance(size, Size) else max(size, 1)
    return tuple(reversed(strides))


def _dim(number: Any) -> Dim:
    return number if isinstance(number, Size) else int(number)


@dataclass(frozen=True, init=False)
class TensorSpec:
    """Index `j` lies `offset + sum(j[k] * strides[k])` elements past a multiple of 16 bytes."""

    dtype: str
    #: Integers, or a `Size` for each that varies.
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: int

    def __init__(
        self,
        dtype: object,
        shape: Sequence[Dim],
        strides: Sequence[Dim] | None = None,
        offset: int = 0,
    ) -> None:
        """`dtype` is a name, or a type of NumPy or PyTorch. Strides default to row-major."""
        steps = row_major_strides(shape) if strides is None else strides
        if len(steps) != len(shape):
            raise InvalidError(f"the shape {tuple(shape)} cannot have the strides {tuple(steps)}")
        object.__setattr__(self, "dtype", dtype_name(dtype))
        object.__setattr__(self, "shape", tuple(map(_dim, shape)))
        object.__setattr__(self, "strides", tuple(map(_dim, steps)))
        object.__setattr__(self, "offset", int(offset))

    @staticmethod
    def of(array: Any) -> "TensorSpec":
        """Return the layout in which kb takes a PyTorch, CuPy or NumPy array without a copy.

        Where there is none, as for negative strides, it is row-major.
        """
        from kb._arrays import view_of  # That module needs this one.

        return view_of(array).spec

    @property
    def varies(self) -> bool:
        return varies(self.shape) or varies(self.strides)

    def at(self, sizes: Mapping[str, int] | None = None) -> "TensorSpec":
        """Return it for these values of its sizes, by default the highest."""
        if not self.varies:
            return self
        shape, strides = (
            [bound(x) if sizes is None else at(x, sizes) for x in dims]
            for dims in (self.shape, self.strides)
        )
        return TensorSpec(self.dtype, shape, strides, self.offset)

    @property
    def overlaps_itself(self) -> bool:
        """Whether two of its elements may share memory."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False

    @property
    def storage_bytes(self) -> int:
        """From the aligned address to just past the last element, at the highest sizes."""
        if self.varies:
            return self.at().storage_bytes
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * ITEM_BYTES[self.dtype]
