"""The line of the user's model that a node was traced from."""

import re
from functools import lru_cache
from pathlib import Path

import torch
from torch import fx

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/"


def line_of(node: fx.Node) -> tuple[str, int]:
    """Return the innermost frame outside PyTorch and kb, else the innermost, else no file."""
    return _line_in(node.meta.get("stack_trace") or "")


@lru_cache(maxsize=1024)
def _line_in(stack_trace: str) -> tuple[str, int]:
    frames = _FRAME.findall(stack_trace)[::-1]
    own = (frame for frame in frames if not frame[0].startswith(_LIBRARIES))
    file, line = next(own, frames[0] if frames else ("", 0))
    return file, int(line)
