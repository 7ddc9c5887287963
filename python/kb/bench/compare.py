"""How a result differs from the baseline's."""

import sys
from collections.abc import Sequence
from typing import Any

from kb import _native
from kb._arrays import library_name
from kb.bench import arrays

_PARTS = {"complex64": "float32", "complex128": "float64"}


def _usual_tolerance(dtype: str) -> float:
    """0 for a type that must be exact."""
    return float(_native.library().kb_baseline_tolerance(_PARTS.get(dtype, dtype).encode()))


def _in_one_library(got: Any, want: Any) -> tuple[Any, Any, Any]:
    """Return both, and the module that works on them."""
    if library_name(got) == library_name(want) == "torch":
        return got.detach().to(want.device), want.detach(), sys.modules["torch"]
    return arrays.to_numpy(got), arrays.to_numpy(want), sys.modules["numpy"]


def _widened(x: Any, xp: Any) -> Any:
    name = arrays.dtype_text(x)
    if name in ("float32", "float64", "complex64", "complex128"):
        return x
    wide = xp.float32 if "float" in name else xp.float64
    return x.astype(wide) if xp.__name__ == "numpy" else x.to(wide)


def difference(got: Any, want: Any, tolerance: float | None = None) -> str:
    """Say how `got` differs from `want`, or return "" if it matches."""
    if not (library_name(got) and library_name(want)):
        # A Python number has no type to speak of.
        like = arrays.to_numpy(got if library_name(got) else want)
        got, want = (_as_array(value, like) for value in (got, want))
    got, want, xp = _in_one_library(got, want)
    got_type, want_type = (f"{arrays.dtype_text(x)} {list(x.shape)}" for x in (got, want))
    if got_type != want_type:
        return f"is {got_type}, should be {want_type}"
    if 0 in want.shape:
        return ""
    if usual := _usual_tolerance(arrays.dtype_text(want)):
        relative = usual if tolerance is None else tolerance
        got, want = _widened(got, xp), _widened(want, xp)
        absolute = relative * _typical(want, xp)
        same = xp.isclose(got, want, rtol=relative, atol=absolute, equal_nan=True)
    else:
        same = got == want
    if same.all():
        return ""
    wrong = ~same.reshape(-1)
    first = int(xp.asarray(wrong, dtype=xp.uint8).argmax())
    return (
        f"{int(wrong.sum())} of {len(wrong)} elements differ; element {first} "
        f"is {_element(got, first)}, should be {_element(want, first)}"
    )


def _element(array: Any, place: int) -> object:
    """An array of objects has elements with no `item`."""
    return array.reshape(-1)[place : place + 1].item()


def _as_array(value: Any, like: Any) -> Any:
    array = arrays.to_numpy(value)
    is_plain = type(value) in (bool, int, float, complex)
    return array.astype(like.dtype) if is_plain and array.dtype.kind == like.dtype.kind else array


def _typical(x: Any, xp: Any) -> float:
    """The RMS of the finite values. Their squares may overflow, which would let anything pass."""
    sizes = xp.nan_to_num(abs(x), nan=0.0, posinf=0.0)
    largest = float(sizes.max())
    return largest * float(((sizes / largest) ** 2).mean()) ** 0.5 if largest else 0.0


def differences(gots: Sequence[Any], wants: Sequence[Any], tolerance: float | None = None) -> str:
    if len(gots) != len(wants):
        return f"has {len(gots)} results, should have {len(wants)}"
    for place, (got, want) in enumerate(zip(gots, wants, strict=True)):
        if got is None or want is None:
            message = "" if got is want else "is None" if got is None else "should be None"
        else:
            message = difference(got, want, tolerance)
        if message:
            return f"result {place}: {message}"
    return ""


def max_error(gots: Sequence[Any], wants: Sequence[Any]) -> float | None:
    """The largest absolute difference of the results that can be subtracted, NaNs left out."""
    errors = []
    for pair in zip(gots, wants, strict=False):
        if not all(library_name(x) or hasattr(x, "__float__") for x in pair):
            continue
        got, want, xp = _in_one_library(*pair)
        is_number = any(word in arrays.dtype_text(got) for word in ("float", "int", "complex"))
        if is_number and tuple(got.shape) == tuple(want.shape) and 0 not in got.shape:
            # Equal infinities must not be subtracted.
            differs = got != want
            got, want = (xp.where(differs, _widened(x, xp), 0) for x in (got, want))
            gaps = xp.nan_to_num(abs(got - want), nan=0.0, posinf=float("inf"))
            errors.append(float(gaps.max()))
    return max(errors, default=None)
