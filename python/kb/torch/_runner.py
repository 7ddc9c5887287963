"""Calls a region's program on tensors, each of which it verifies first."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

import kb
from kb._arrays import HOST, empty_strided, library_named
from kb._calls import blaming
from kb.sizes import evaluator
from kb.torch._checks import Check, Expectation
from kb.torch._copies import copy_as
from kb.torch._segments import Segments
from kb.torch._slabs import Slabs, are_saved_plainly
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


class _Ranged:
    """What depends on the sizes of a call."""

    def __init__(
        self,
        program: kb.Program,
        device: torch.device,
        results: Sequence[kb.TensorSpec],
        ranges: Sequence[kb.SizeRange],
    ) -> None:
        pairs = zip(results, program.outputs, strict=False)
        stored = [spec.at() if buffer.padded else spec for spec, buffer in pairs]
        self._dtypes = [getattr(torch, spec.dtype) for spec in results]
        self._empty = empty_strided(torch, device)
        self._first_size = len(program.inputs) + len(program.outputs)
        padded = [(i, x.shape, x.strides) for i, x in enumerate(results) if x is not stored[i]]
        sizes = list(map(kb.Size.of, program.sizes))
        layouts = [x.shape for x in stored], [x.strides for x in stored]
        self._at = evaluator((*layouts, padded, sizes), ranges)

    def new_results(self, sizes: Sequence[int], addresses: Any) -> list[Tensor]:
        """It also puts the sizes among the `addresses`."""
        shapes, strides, padded, addresses[self._first_size :] = self._at(*sizes)
        outputs = list(map(self._empty, shapes, strides, self._dtypes))
        for place, shape, steps in padded:
            outputs[place].as_strided_(shape, steps)
        return outputs


class Runner:
    def __init__(
        self,
        program: kb.Program,
        device: torch.device,
        results: Sequence[kb.TensorSpec],
        frozen: list[int],
        is_repeatable: bool,
        ranges: Sequence[kb.SizeRange],
        saved: Collection[int],
    ) -> None:
        """`results` are the new ones, which come before those that replace an input. Only a
        backward pass sees those at the places `saved`.

        `frozen` holds places among the inputs. A program `is_repeatable` if a run on outdated
        weights leaves no trace. With `ranges`, a call has their sizes after its tensors.
        """
        self.program, self._device, self._is_repeatable = program, device, is_repeatable
        library, ordinal = library_named("torch"), device.index if device.type == "cuda" else HOST
        self._ranged = _Ranged(program, device, results, ranges) if ranges else None
        self._allocators = [] if ranges else [library.allocator(spec, ordinal) for spec in results]
        self._slabs = Slabs(results, saved, device) if len(saved) > 1 and not ranges else None
        self._stream = library.stream_getter(ordinal)
        self._borrow = library.lender(program.borrowed_bytes, ordinal)
        #: Of the inputs. It fills the array that `new_addresses` gives.
        self.check = Check(_expectations(program, device), ranges, len(program.inputs) + 1)
        self.new_addresses = ctypes.c_uint64 * sum(
            map(len, (program.inputs, program.outputs, program.sizes))
        )
        self._result_slots = slice(len(program.inputs), len(program.inputs) + len(results))
        self._weights = Weights(frozen) if frozen else None
        self._launches_first = False
        self._ordinal, self._segments = ordinal, cast(Segments | None, None)

    def cut(self, inputs: Sequence[Tensor]) -> None:
        """From now on a call may empty its list of inputs, to free them early."""
        if not self._ranged:
            self._segments = Segments.of(self.program, inputs, self._ordinal)

    def __call__(self, inputs: Sequence[Tensor], addresses: Any = None) -> list[Tensor]:
        """Return the new results. A caller that has checked the inputs gives their `addresses`."""
        if self._segments:
            return self._segments(self._fitted(cast(list[Tensor], inputs)))
        # Before the results, so that its address is the same although the caller keeps those.
        workspace = self._borrow() if self._borrow else None
        lent = 0 if workspace is None else workspace.data_ptr()
        copies = None
        if addresses is None:
            addresses = self.new_addresses()
            if self._ranged:
                inputs = (*inputs, *self.check.dims_at(*(sizes := inputs[-1])))
            if self.check.run(tuple(inputs), addresses, None):
                copies = self._copy_misfits(inputs, addresses)
        slabs = self._slabs if self._slabs and are_saved_plainly() else None
        if slabs:
            outputs = slabs.allocate()
        elif self._ranged:
            outputs = self._ranged.new_results(sizes, addresses)
        else:
            outputs = [allocate() for allocate in self._allocators]
        addresses[self._result_slots] = (
            slabs.addresses_in(outputs) if slabs else list(map(_address, outputs))
        )
        launch = partial(self.program.launch, addresses, self._stream(), lent)
        if self._weights is None:
            launch()
        else:
            self._launch_on_current_weights(launch, self._weights, inputs)
        if copies:
            for place in copies.keys() & (x.replaces for x in self.program.outputs):
                # The caller counts the change in the tensor's version.
                inputs[place].data.copy_(copies[place])
        return slabs.results_in(outputs) if slabs else outputs

    def _fitted(self, inputs: list[Tensor]) -> list[Tensor]:
        addresses = self.new_addresses()
        if self.check.run(tuple(inputs), addresses, None):
            for place, copy in self._copy_misfits(inputs, addresses).items():
                inputs[place] = copy
        return inputs

    def _launch_on_current_weights(
        self, launch: Callable[[], None], weights: Weights, inputs: Sequence[Tensor]
    ) -> None:
        # Checking hundreds of weights would keep the GPU waiting. So if the last call found no
        # change, the GPU starts first, and after a change it runs again.
        epoch, launches_first = weights.epoch, self._launches_first
        if launches_first:
            launch()
        weights.check(inputs, self.program._name_constants)
        is_same = weights.epoch is epoch
        self._launches_first = is_same and self._is_repeatable
        if not (launches_first and is_same):
            launch()

    def _copy_misfits(self, inputs: Sequence[Tensor], addresses: Any) -> dict[int, Tensor]:
        """An input that lies otherwise, or is written and overlaps another, goes through a copy."""
        misfits = {x.place: x for x, _ in self.check.failures(tuple(inputs))}
        fitted = list(inputs)
        for place, expected in misfits.items():
            buffer = self.program.inputs[place]
            strides, offset = cast(Any, expected.strides), buffer.spec.offset
            with blaming(f"the tensor '{buffer.name}' of the traced graph"):
                if difference := expected.other_kind(inputs[place]):
                    raise kb.InvalidError(f"it {difference}")
                fitted[place] = copy_as(inputs[place], strides, offset, self._device)
        if self.check.run(tuple(fitted), addresses, None):
            raise kb.InvalidError("kb takes only tensors that have memory of their own")
        return {place: fitted[place] for place in misfits}
