"""What a compilation depends on besides the graph: the user's options, and PyTorch's flags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import torch

import kb

# A program is one CUDA graph in any mode.
_MODE_TUNES = {
    "default": False,
    "reduce-overhead": False,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": True,
}


@dataclass(frozen=True)
class Settings:
    strict: bool = False
    tune: bool = False
    budget: float | None = None
    freeze: bool = False

    @staticmethod
    def parse(mode: str, options: Mapping[str, Any]) -> "Settings":
        if mode not in _MODE_TUNES:
            raise kb.InvalidError(f"mode is {mode!r}, must be one of {', '.join(_MODE_TUNES)}")
        names = [field.name for field in fields(Settings)]
        for name, value in options.items():
            if name not in names:
                raise kb.InvalidError(f"kb has no option {name!r}, only {', '.join(names)}")
            if name != "budget" and not isinstance(value, bool):
                raise kb.InvalidError(f"option '{name}' is {value!r}, must be True or False")
        settings = Settings(**{"tune": _MODE_TUNES[mode], **options})
        budget = settings.budget
        if budget is not None and not (type(budget) in (int, float) and 0 < budget < math.inf):
            raise kb.InvalidError(f"option 'budget' is {budget!r}, must be seconds above 0")
        return settings

    def compile_options(self) -> kb.Options:
        options = kb.Options(tune=self.tune)
        if self.tune and self.budget is not None:
            options["budget"] = self.budget
        return options


class Tf32(NamedTuple):
    """Where PyTorch would round float32 factors to TF32."""

    matmul: bool = False
    convolution: bool = False

    @staticmethod
    def on_gpu() -> "Tf32":
        # Unlike `allow_tf32`, this can be read whichever of PyTorch's two interfaces set it.
        precision = torch._C._get_fp32_precision_getter
        return Tf32(precision("cuda", "matmul") == "tf32", precision("cuda", "conv") == "tf32")
