"""A case's inputs as PyTorch tensors, and the comparison of results."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kb_bench.cases import Case, Json, Layout

# A few roundings of the result. It scales with each value and with the typical one.
_TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4, torch.float64: 1e-11}


@dataclass
class Buffer:
    """kb takes the base of `storage`, and peers take `view`."""

    layout: Layout
    storage: torch.Tensor

    @property
    def view(self) -> torch.Tensor:
        layout = self.layout
        return self.storage.as_strided(layout.shape, layout.strides, layout.offset).detach()


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, name)


def allocate(layout: Layout, device: str) -> Buffer:
    dtype = torch_dtype(layout.dtype)
    return Buffer(layout, torch.empty(layout.storage_elements, dtype=dtype, device=device))


def make_inputs(case: Case, device: str) -> list[Buffer]:
    """Random fills keep their distribution, though not the values that kb-run drew."""
    generator = torch.Generator(device).manual_seed(0)
    buffers = [allocate(layout, device) for layout in case.inputs]
    for buffer, fill in zip(buffers, case.fills, strict=True):
        _fill(buffer, fill, generator)
    return buffers


def clone(buffers: Sequence[Buffer]) -> list[Buffer]:
    return [Buffer(buffer.layout, buffer.storage.clone()) for buffer in buffers]


def _fill(buffer: Buffer, fill: Json, generator: torch.Generator) -> None:
    storage, kind = buffer.storage, fill["kind"]
    size, device = storage.shape, storage.device
    if kind == "integer":
        low, high = fill["min"], min(fill["min"] + fill["range"], 2**63 - 1)
        storage.copy_(torch.randint(low, high, size, generator=generator, device=device))
    elif kind in ("uniform", "normal"):
        draw = torch.rand if kind == "uniform" else torch.randn
        values = draw(size, generator=generator, device=device)
        storage.copy_(values.mul_(fill["scale"]).add_(fill["offset"]))
    else:
        layout = buffer.layout
        position = torch.arange(layout.elements, device=device)
        address = torch.arange(layout.storage_elements, device=device)
        # Unlike a copy into the view, this also works where a stride is 0.
        address = Buffer(layout, address).view.reshape(-1)
        storage.zero_()[address] = _pattern(fill, position).to(storage.dtype)


def _pattern(fill: Json, position: torch.Tensor) -> torch.Tensor:
    kind = fill["kind"]
    if kind == "linear_mod":
        values = (position * fill["step"] + fill["phase"]) % fill["modulus"]
        return fill["offset"] + fill["scale"] * values.double()
    if kind == "values":
        values = [float(value) for value in fill["values"]] or [0.0]
        cycle = torch.tensor(values, dtype=torch.float64, device=position.device)
        return cycle[position % len(values)]
    if kind == "linspace":
        fraction = position.double() / max(len(position) - 1, 1)
        return fill["start"] + (fill["end"] - fill["start"]) * fraction
    if kind == "wave":
        at = position.double()
        wave = (at * fill["sin_step"]).sin() + (at * fill["cos_step"]).cos()
        return fill["offset"] + fill["scale"] * wave / 2
    raise ValueError(f"the fill '{kind}' is unknown")


def difference(got: torch.Tensor, want: torch.Tensor, *, exact: bool) -> str:
    """Say how `got` differs from `want`, or return "" if it matches."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"is {got.dtype} {list(got.shape)}, should be {want.dtype} {list(want.shape)}"
    if want.numel() == 0:
        return ""
    if want.dtype in _TOLERANCE:
        tolerance = 0 if exact else _TOLERANCE[want.dtype]
        wide = torch.promote_types(want.dtype, torch.float32)
        got, want = got.to(wide), want.to(wide)
        typical = want.nan_to_num(0, 0, 0).square().mean().sqrt().item()
        same = torch.isclose(got, want, tolerance, tolerance * typical, equal_nan=True)
    else:
        same = got == want
    if same.all():
        return ""
    wrong = ~same.reshape(-1)
    first = int(wrong.to(torch.uint8).argmax())
    return (
        f"{int(wrong.sum())} of {want.numel()} elements differ; element {first} "
        f"is {got.reshape(-1)[first].item()}, should be {want.reshape(-1)[first].item()}"
    )
