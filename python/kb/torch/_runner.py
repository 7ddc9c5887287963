"""Calls a region's program on tensors, each of which it verifies first."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import kb
from kb._arrays import HOST, library_named
from kb._calls import blaming
from kb.torch._checks import Check, Expectation
from kb.torch._copies import copy_as
from kb.torch._weights import Weights

_address = Tensor.data_ptr


def _expectations(program: kb.Program, device: torch.device) -> list[Expectation]:
    """One for each input, and another for each result that replaces one."""
    replacing = {x.replaces: i for i, x in enumerate(program.outputs) if x.replaces is not None}
    inputs = []
    for place, buffer in enumerate(program.inputs):
        spec, dtype = buffer.spec, getattr(torch, buffer.spec.dtype)
        expected = Expectation(place, dtype, device, spec.shape, spec.strides, slot=place)
        misalignment = spec.offset * dtype.itemsize
        inputs.append(replace(expected, written=place in replacing, misalignment=misalignment))
    return inputs + [
        replace(inputs[place], written=None, slot=len(inputs) + result)
        for place, result in replacing.items()
    ]


class Runner:
    def __init__(
        self,
        program: kb.Program,
        device: torch.device,
        results: Sequence[kb.TensorSpec],
        frozen: list[int],
        is_repeatable: bool,
    ) -> None:
        """`results` are the new ones, which come before those that replace an input.

        `frozen` holds places among the inputs. A program `is_repeatable` if a run on outdated
        weights leaves no trace.
        """
        self._program, self._device, self._is_repeatable = program, device, is_repeatable
        library, ordinal = library_named("torch"), device.index if device.type == "cuda" else HOST
        self._allocators = [library.allocator(spec, ordinal) for spec in results]
        self._stream = library.stream_getter(ordinal)
        self._borrow = library.lender(program.borrowed_bytes, ordinal)
        #: Of the inputs. It fills the array that `new_addresses` gives.
        self.check = Check(_expectations(program, device))
        self.new_addresses = ctypes.c_uint64 * (len(program.inputs) + len(program.outputs))
        self._result_slots = slice(len(program.inputs), len(program.inputs) + len(results))
        self._weights = Weights(frozen) if frozen else None
        self._launches_first = False

    def __call__(self, inputs: Sequence[Tensor], addresses: Any = None) -> list[Tensor]:
        """Return the new results. A caller that has checked the inputs gives their `addresses`."""
        # Before the results, so that its address is the same although the caller keeps those.
        workspace = self._borrow() if self._borrow else None
        lent = 0 if workspace is None else workspace.data_ptr()
        copies = None
        if addresses is None:
            addresses = self.new_addresses()
            if self.check.run(tuple(inputs), addresses, None):
                copies = self._copy_misfits(inputs, addresses)
        outputs = [allocate() for allocate in self._allocators]
        addresses[self._result_slots] = list(map(_address, outputs))
        launch = partial(self._program.launch, addresses, self._stream(), lent)
        if self._weights is None:
            launch()
        else:
            self._launch_on_current_weights(launch, self._weights, inputs)
        if copies:
            for place in copies.keys() & (x.replaces for x in self._program.outputs):
                # The caller counts the change in the tensor's version.
                inputs[place].data.copy_(copies[place])
        return outputs

    def _launch_on_current_weights(
        self, launch: Callable[[], None], weights: Weights, inputs: Sequence[Tensor]
    ) -> None:
        # Checking hundreds of weights would keep the GPU waiting. So if the last call found no
        # change, the GPU starts first, and after a change it runs again.
        epoch, launches_first = weights.epoch, self._launches_first
        if launches_first:
            launch()
        weights.check(inputs, self._program.constants_changed)
        is_same = weights.epoch is epoch
        self._launches_first = is_same and self._is_repeatable
        if not (launches_first and is_same):
            launch()

    def _copy_misfits(self, inputs: Sequence[Tensor], addresses: Any) -> dict[int, Tensor]:
        """An input that lies otherwise, or is written and overlaps another, goes through a copy."""
        misfits = {x.place: x for x, _ in self.check.failures(tuple(inputs))}
        fitted = list(inputs)
        for place, expected in misfits.items():
            buffer = self._program.inputs[place]
            spec = buffer.spec
            with blaming(f"the tensor '{buffer.name}' of the traced graph"):
                if difference := expected.other_kind(inputs[place]):
                    raise kb.InvalidError(f"it {difference}")
                fitted[place] = copy_as(inputs[place], spec.strides, spec.offset, self._device)
        if self.check.run(tuple(fitted), addresses, None):
            raise kb.InvalidError("kb takes only tensors that have memory of their own")
        return {place: fitted[place] for place in misfits}
