"""Notices when frozen weights are changed in place, or are other tensors."""

import weakref
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter, call, is_
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from kb.torch._picking import picker

_version = attrgetter("_version")
_all: "weakref.WeakSet[Weights]" = weakref.WeakSet()


class Weights:
    def __init__(self, places: list[int]) -> None:
        self._pick = picker(places)
        #: Is another object after each change. With it, a thread sees what another one noticed.
        self.epoch = object()
        #: The tensors and their versions, unless they are known to have changed.
        self._seen: tuple[list[weakref.ref[Tensor]], list[int]] | None = None
        _all.add(self)
        _watch_optimizers()

    def check(
        self, inputs: Sequence[Tensor], on_change: Callable[[Sequence[Tensor]], None]
    ) -> None:
        weights, seen = self._pick(inputs), self._seen
        versions = list(map(_version, weights))
        # `id` would call the audit hooks that libraries install, and take six times as long.
        if seen and versions == seen[1] and all(map(is_, weights, map(call, seen[0]))):
            return
        # In this order, no thread takes the weights for known before the program has been told.
        on_change(weights)
        self.epoch = object()
        self._seen = list(map(weakref.ref, weights)), versions

    def note_writes(self, ids: set[int]) -> None:
        if (seen := self._seen) and not ids.isdisjoint(map(id, map(call, seen[0]))):
            self._seen = None


def _after_step(optimizer: Any, *_: object) -> None:
    """A fused step counts no new version, unless it is compiled."""
    if torch.compiler.is_compiling():
        return
    groups = [group for group in optimizer.param_groups if group.get("fused")]
    if ids := {id(x) for group in groups for x in group["params"]}:
        for weights in list(_all):
            weights.note_writes(ids)


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)
