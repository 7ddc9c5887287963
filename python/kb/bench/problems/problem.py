"""A problem's file, as seeded models and inputs on a device."""

import copy
import sys
import types
from pathlib import Path
from typing import Any

import torch

from kb._files import read_text
from kb.bench import arrays
from kb.bench.problems.files import NAMES
from kb.errors import InvalidError

SEED = 42
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Problem:
    def __init__(self, path: Path, device: str, precision: str) -> None:
        self.device, self.dtype = device, DTYPES[precision]
        self._module: Any = types.ModuleType("kb_problem")
        self._module.__file__ = str(path)
        sys.modules[self._module.__name__] = self._module
        sys.path.append(str(path.parent))
        exec(compile(read_text(path), path, "exec"), vars(self._module))
        if missing := [name for name in NAMES if not hasattr(self._module, name)]:
            raise InvalidError(f"it does not define {' or '.join(missing)}")
        torch.manual_seed(SEED)
        arguments = arrays.map_arrays(self._placed, list(self._module.get_init_inputs()))
        torch.manual_seed(SEED)
        self._model = self._module.Model(*arguments).to(device=device, dtype=self.dtype)

    def _placed(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return x.to(self.device, self.dtype if x.is_floating_point() else x.dtype)

    def model(self) -> Any:
        """Each call gives one with the same weights, in the mode that it was built in."""
        return copy.deepcopy(self._model)

    def inputs(self, trial: int, *, signed: bool = False) -> list[Any]:
        """With `signed`, each float gets a random sign."""
        torch.manual_seed(SEED + trial)
        with torch.device(self.device):
            inputs: list[Any] = arrays.map_arrays(self._placed, list(self._module.get_inputs()))
        return arrays.map_arrays(_with_signs, inputs) if signed else inputs


def _with_signs(x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    return torch.empty_like(x).bernoulli_().mul_(2).sub_(1).mul_(x)
