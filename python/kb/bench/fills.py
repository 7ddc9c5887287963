"""Makes the inputs that kb-run describes. Random ones keep its distribution, not its values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kb._install import require
from kb.errors import UnsupportedError
from kb.spec import ITEM_BYTES, TensorSpec

Json = Mapping[str, Any]


class _Torch:
    def __init__(self, device: str) -> None:
        self.xp = require("torch")
        self.place = {"device": device}
        self._source = {"generator": self.xp.Generator(device).manual_seed(0), "device": device}

    def integers(self, low: int, high: int, count: int) -> Any:
        return self.xp.randint(low, high, (count,), **self._source)

    def reals(self, kind: str, count: int, dtype: str) -> Any:
        draw = self.xp.rand if kind == "uniform" else self.xp.randn
        return draw((count,), dtype=getattr(self.xp, dtype), **self._source)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(self.xp, dtype))

    def view(self, storage: Any, spec: TensorSpec) -> Any:
        return storage.as_strided(spec.shape, spec.strides, spec.offset).detach()


class _NumPy:
    def __init__(self) -> None:
        self.xp = require("numpy")
        self.place: dict[str, str] = {}
        self._source = self.xp.random.default_rng(0)

    def integers(self, low: int, high: int, count: int) -> Any:
        return self._source.integers(low, high, count)

    def reals(self, kind: str, count: int, dtype: str) -> Any:
        draw = self._source.random if kind == "uniform" else self._source.standard_normal
        return draw(count, dtype=dtype)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(require("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)

    def view(self, storage: Any, spec: TensorSpec) -> Any:
        steps = [step * storage.itemsize for step in spec.strides]
        return self.xp.ndarray(
            spec.shape, storage.dtype, storage, spec.offset * storage.itemsize, steps
        )


def spec_of(entry: Json) -> TensorSpec:
    return TensorSpec(entry["dtype"], entry["shape"], entry["strides"], entry["offset"])


def make_arrays(entries: Sequence[Json], device: str | None) -> tuple[Any, ...]:
    """From the field `inputs` of kb-run's line: PyTorch's on `device`, or NumPy's without one."""
    maker = _Torch(device) if device else _NumPy()
    return tuple(_make(maker, spec_of(entry), entry["fill"]) for entry in entries)


def _make(maker: _Torch | _NumPy, spec: TensorSpec, fill: Json) -> Any:
    xp, kind = maker.xp, fill["kind"]
    count = spec.storage_bytes // ITEM_BYTES[spec.dtype]
    if count == 0:
        return maker.cast(xp.zeros(spec.shape, **maker.place), spec.dtype)
    if kind == "integer":
        low, high = fill["min"], min(fill["min"] + fill["range"], 2**63 - 1)
        storage = maker.integers(low, high, count)
    elif kind in ("uniform", "normal"):
        storage = maker.reals(kind, count, "float64" if spec.dtype == "float64" else "float32")
        storage *= fill["scale"]
        storage += fill["offset"]
    else:
        values = _pattern(maker, fill, xp.arange(math.prod(spec.shape), **maker.place), spec.dtype)
        # Unlike a copy into the view, this also works where a stride is 0.
        address = maker.view(xp.arange(count, **maker.place), spec).reshape(-1)
        storage = xp.zeros(count, dtype=values.dtype, **maker.place)
        storage[address] = values
    return maker.view(maker.cast(storage, spec.dtype), spec)


def _pattern(maker: _Torch | _NumPy, fill: Json, position: Any, dtype: str) -> Any:
    xp, kind = maker.xp, fill["kind"]
    if kind == "linear_mod":
        values = (position * fill["step"] + fill["phase"]) % fill["modulus"]
        return fill["offset"] + fill["scale"] * maker.cast(values, "float64")
    if kind == "values":
        if "float" in dtype:
            listed, wide = [float(value) for value in fill["values"]], xp.float64
        else:
            # A double cannot hold every integer, and the upper half of uint64 wraps back later.
            listed, wide = [(v + 2**63) % 2**64 - 2**63 for v in fill["values"]], xp.int64
        cycle = xp.asarray(listed or [0], dtype=wide, **maker.place)
        return cycle[position % len(cycle)]
    at = maker.cast(position, "float64")
    if kind == "linspace":
        return fill["start"] + (fill["end"] - fill["start"]) * (at / max(len(at) - 1, 1))
    if kind == "wave":
        wave = xp.sin(at * fill["sin_step"]) + xp.cos(at * fill["cos_step"])
        return fill["offset"] + fill["scale"] * wave / 2
    raise UnsupportedError(f"the fill '{kind}' is unknown")
