"""A problem's file, as seeded models and inputs on a device."""

import contextlib
import copy
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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
        torch.manual_seed(SEED)
        arguments = self._placed(self._module.get_init_inputs(), device)
        torch.manual_seed(SEED)
        self._model = self._module.Model(*arguments).to(dtype=self.dtype)

    def _placed(self, values: Iterable[Any], device: str) -> list[Any]:
        def place(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            return x.to(device, self.dtype if x.is_floating_point() else x.dtype)

        placed: list[Any] = arrays.map_arrays(place, list(values))
        return placed

    def peak_bytes(self) -> int:
        """A guess at what checking it takes: copies of the weights, the inputs and some results."""
        weights, inputs = arrays.size_bytes(list(self._model.parameters())), []
        # Code that needs values ends early, and a real call then says what is wrong with it.
        with contextlib.suppress(Exception), torch.device("meta"), _LargestResult() as largest:
            inputs = self._placed(self._module.get_inputs(), "meta")
            copy.deepcopy(self._model).to("meta")(*inputs)
        return 5 * weights + 2 * arrays.size_bytes(inputs) + 3 * largest.bytes

    def model(self) -> Any:
        """Each call gives one with the same weights, in the mode that it was built in."""
        return copy.deepcopy(self._model).to(self.device)

    def inputs(self, trial: int, *, signed: bool = False) -> list[Any]:
        """With `signed`, each float gets a random sign."""
        torch.manual_seed(SEED + trial)
        with torch.device(self.device):
            inputs = self._placed(self._module.get_inputs(), self.device)
        return arrays.map_arrays(_with_signs, inputs) if signed else inputs


def _with_signs(x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    return torch.empty_like(x).bernoulli_().mul_(2).sub_(1).mul_(x)
