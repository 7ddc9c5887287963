"""What a model says of its inputs, and how sizes and arrays are matched with that."""

import keyword
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from kb.errors import InvalidError, UnsupportedError
from kb.sizes import Dim, Size, SizeRange
from kb.spec import TensorSpec, dtype_name

#: A symbolic size's value or `range` by its name, or a whole shape by the input's name.
Sizes = Mapping[str, int | Sequence[int]]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    #: A symbolic size is its name, or "" if it has none. None stands for any rank.
    shape: tuple[int | str, ...] | None
    #: An initializer gives its value, unless a call names it.
    has_default: bool
    is_optional: bool

    @staticmethod
    def of(info: onnx.ValueInfoProto, *, has_default: bool) -> "Input":
        is_optional = info.type.HasField("optional_type")
        inner = info.type.optional_type.elem_type if is_optional else info.type
        if (kind := inner.WhichOneof("value")) is None:
            raise InvalidError("has no type")
        if kind != "tensor_type":
            raise UnsupportedError(f"is a {kind.removesuffix('_type')}, and kb takes only tensors")
        tensor = inner.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
            for dim in tensor.shape.dim
        )
        return Input(
            info.name,
            dtype if has_default else dtype_name(dtype.replace("object", "string")),
            shape if tensor.HasField("shape") else None,
            has_default,
            is_optional,
        )

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    def check(self, spec: TensorSpec) -> TensorSpec:
        """Exporters reuse a size's name for unequal sizes, so only numbers are compared."""
        if spec.dtype != self.dtype:
            raise InvalidError(f"input {self.name!r} is {spec.dtype}, must be {self.dtype}")
        if self.shape is not None and (
            len(spec.shape) != len(self.shape)
            or any(
                a != b for a, b in zip(self.shape, spec.shape, strict=True) if isinstance(a, int)
            )
        ):
            wanted = ", ".join("?" if size == "" else str(size) for size in self.shape)
            raise InvalidError(
                f"input {self.name!r} has the shape {list(spec.shape)}, must have [{wanted}]"
            )
        return spec

    def sized(self, sizes: Sizes) -> TensorSpec:
        whole: Any = sizes.get(self.name)
        is_size = isinstance(whole, range) or np.ndim(whole) == 0
        if whole is not None and not (is_size and self.name in (self.shape or ())):
            if isinstance(whole, range):
                raise InvalidError(f"input {self.name!r}: only a symbolic size takes a range")
            shape = [_size(self.name, size) for size in np.ravel(whole).tolist()]
            return self.check(TensorSpec(self.dtype, shape))
        if self.shape is None or "" in self.shape:
            what = "no shape" if self.shape is None else f"no size for axis {self.shape.index('')}"
            raise InvalidError(f"input {self.name!r} has {what}: give its whole shape by its name")
        if missing := [size for size in self.shape if isinstance(size, str) and size not in sizes]:
            listed = " and ".join(map(repr, dict.fromkeys(missing)))
            raise InvalidError(f"input {self.name!r}: no value for the symbolic size {listed}")
        dims = [size if isinstance(size, int) else _dim(size, sizes) for size in self.shape]
        return TensorSpec(self.dtype, dims)


def _size(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**63:
        raise InvalidError(f"the size {name!r} is {value!r}, must be an integer of 0 or more")
    return operator.index(value)


def _dim(name: str, sizes: Sizes) -> Dim:
    values = sizes[name]
    if not isinstance(values, range):
        return _size(name, values)
    if not values or values.step < 1 or values.start % values.step:
        raise InvalidError(
            f"the size {name!r} is {values}, must be a rising range of multiples of its step"
        )
    low, high = _size(name, values[0]), _size(name, values[-1])
    # Formulas hold the name.
    is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and not keyword.iskeyword(name)
    word = name if is_plain else f"_{list(sizes).index(name)}"
    return low if low == high else Size.of(SizeRange(word, low, high, values.step))


def specs_for(inputs: Sequence[Input], sizes: Sizes) -> dict[str, TensorSpec]:
    """Of the inputs that have no default."""
    needed = [item for item in inputs if not item.has_default]
    known = {size: None for item in needed for size in item.shape or [] if isinstance(size, str)}
    known |= {item.name: None for item in needed}
    for name in sizes:
        if name not in known:
            listed = ", ".join(repr(name) for name in known if name)
            raise InvalidError(f"has no symbolic size or input {name!r}, only {listed}")
    return {item.name: item.sized(sizes) for item in needed}


def bind(inputs: Sequence[Input], given: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of a call by name, in the model's order, without those that are left out."""
    if len(given) == 1 and isinstance(given[0], Mapping):
        named, given = {**given[0], **named}, []
    places = [item.name for item in inputs if not item.has_default]
    if len(given) > len(places):
        raise InvalidError(f"takes the {len(places)} inputs {places}, not {len(given)}")
    arrays = dict(zip(places, given, strict=False))
    for name, array in named.items():
        if name in arrays:
            raise InvalidError(f"input {name!r} is given twice")
        if all(item.name != name for item in inputs):
            raise InvalidError(f"has no input {name!r}, only {places}")
        arrays[name] = array
    bound = {}
    for item in inputs:
        array = arrays.get(item.name)
        if array is None:
            if not (item.has_default or item.is_optional):
                raise InvalidError(f"input {item.name!r} is missing")
            continue
        if isinstance(array, np.generic):
            array = np.asarray(array)
        if not (hasattr(array, "dtype") and hasattr(array, "shape")):
            raise InvalidError(f"input {item.name!r} is a {type(array).__name__}, must be an array")
        item.check(TensorSpec(array.dtype, array.shape))
        bound[item.name] = array
    return bound
