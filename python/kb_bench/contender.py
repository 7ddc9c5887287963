"""What the ruler times: one implementation of a case, bound to the copies of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from kb_bench.cases import Json
from kb_bench.tensors import Buffer

Copies = Sequence[Sequence[Buffer]]


class NotApplicable(Exception):
    """This peer cannot compute this case."""


@dataclass
class Contender:
    # One for each copy.
    calls: Sequence[Callable[[], Any]]
    # From what a call returned to its result, once the device has finished.
    read: Callable[[Any], Any] = lambda result: result
    waits_for_host: bool = False
    details: Json = field(default_factory=dict)


def bind(function: Callable[..., Any], copies: Copies) -> list[Callable[[], Any]]:
    return [partial(function, *(buffer.view for buffer in copy)) for copy in copies]


def current_stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)
