"""Notices when frozen weights are changed in place, or are other tensors."""

import weakref
from collections.abc import Sequence
from functools import cache
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

_version = attrgetter("_version")
_all: "weakref.WeakSet[Weights]" = weakref.WeakSet()


class Weights:
    def __init__(self, places: list[int]) -> None:
        # With one place, it would give no tuple.
        self._pick = itemgetter(*places, places[0])
        #: Their ids and their versions; empty once they are known to have changed.
        self._state: list[list[int]] = []
        self._watched: list[Any] = []
        _all.add(self)
        _watch_optimizers()

    def have_changed(self, inputs: Sequence[Tensor]) -> bool:
        weights = self._pick(inputs)
        state = [list(map(id, weights)), list(map(_version, weights))]
        if state == self._state:
            return False
        # A new tensor may get the id and the address of one that is gone.
        self._state, self._watched = (
            state,
            [weakref.ref(x, lambda _: state.clear()) for x in weights],
        )
        return True

    def note_writes(self, ids: set[int]) -> None:
        if any(not ids.isdisjoint(own) for own in self._state[:1]):
            self._state.clear()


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
