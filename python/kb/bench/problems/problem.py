"""A problem's file, as seeded models and inputs on a device."""

import contextlib
import random
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kb._files import read_text
from kb.bench import arrays
from kb.bench.problems.files import NAMES
from kb.errors import InvalidError

SEED = 42
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class _LargestResult(TorchDispatchMode):  # type: ignore[misc]
    bytes = 0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not op.is_view:
            self.bytes = max(self.bytes, arrays.size_bytes(result))
        return result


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

    def _placed(self, values: Iterable[Any], device: str) -> list[Any]:
        def place(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            return x.to(device, self.dtype if x.is_floating_point() else x.dtype)

        placed: list[Any] = arrays.map_arrays(place, list(values))
        return placed

    def peak_bytes(self) -> int:
        """A guess at what checking it takes: copies of the weights, the inputs and some results."""
        weights, inputs, largest = 0, [], _LargestResult()
        # Code that needs values ends early, and a real call then says what is wrong with it.
        with contextlib.suppress(Exception), torch.device("meta"):
            inputs = self._placed(self._module.get_inputs(), "meta")
            model = self._built("meta")
            weights = arrays.size_bytes(list(model.parameters()))
            with largest:
                model(*inputs)
        return 5 * weights + 2 * arrays.size_bytes(inputs) + 3 * largest.bytes

    def _built(self, device: str) -> Any:
        _seed(SEED)
        arguments = self._placed(self._module.get_init_inputs(), device)
        _seed(SEED)
        return self._module.Model(*arguments).to(device, self.dtype)

    def model(self) -> Any:
        """Each call builds one with the same weights. A copy's lambdas would use the first's."""
        return self._built(self.device)

    def inputs(self, trial: int, *, signed: bool = False) -> list[Any]:
        """With `signed`, each float gets a random sign."""
        _seed(SEED + trial)
        with torch.device(self.device):
            inputs = self._placed(self._module.get_inputs(), self.device)
        return arrays.map_arrays(_with_signs, inputs) if signed else inputs


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _with_signs(x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    return torch.empty_like(x).bernoulli_().mul_(2).sub_(1).mul_(x)
