"""The line of the user's model that a node was traced from."""

import re
from pathlib import Path

import torch
from torch import fx

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/"


def line_of(node: fx.Node) -> tuple[str, int]:
    """Return the innermost frame outside PyTorch and kb, else the innermost, else no file."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]
    own = (frame for frame in frames if not frame[0].startswith(_LIBRARIES))
    file, line = next(own, frames[0] if frames else ("", 0))
    return file, int(line)
