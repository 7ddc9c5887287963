"""The type and the layout of a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kb.errors import InvalidError, UnsupportedError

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


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


@dataclass(frozen=True, init=False)
class TensorSpec:
    """Index `j` lies `offset + sum(j[k] * strides[k])` elements past a multiple of 16 bytes."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def __init__(
        self,
        dtype: object,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        """`dtype` is a name, or a type of NumPy or PyTorch. Strides default to row-major."""
        steps = row_major_strides(shape) if strides is None else strides
        if len(steps) != len(shape):
            raise InvalidError(f"the shape {tuple(shape)} cannot have the strides {tuple(steps)}")
        object.__setattr__(self, "dtype", dtype_name(dtype))
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        object.__setattr__(self, "strides", tuple(map(int, steps)))
        object.__setattr__(self, "offset", int(offset))

    @staticmethod
    def of(array: Any) -> "TensorSpec":
        """Return the layout in which kb takes a PyTorch, CuPy or NumPy array without a copy.

        Where there is none, as for negative strides, it is row-major.
        """
        from kb._arrays import view_of  # That module needs this one.

        return view_of(array).spec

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
        """From the aligned address to just past the last element."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * ITEM_BYTES[self.dtype]
