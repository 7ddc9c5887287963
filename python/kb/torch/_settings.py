"""What a compilation depends on besides the graph: the user's options, and PyTorch's flags."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import count, product
from pathlib import Path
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


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for number in count():
        with suppress(FileExistsError):
            (folder := parent / f"program{number}").mkdir()
            break
    return folder


@dataclass(frozen=True)
class Settings:
    strict: bool = False
    tune: bool = False
    budget: float | None = None
    freeze: bool = False
    line_info: bool = False
    dump: str | None = None
    plugins: Sequence[str] = ()
    before: Sequence[str] = ()
    after: Sequence[str] = ()

    @staticmethod
    def parse(mode: str, options: Mapping[str, Any]) -> "Settings":
        if mode not in _MODE_TUNES:
            raise kb.InvalidError(f"mode is {mode!r}, must be one of {', '.join(_MODE_TUNES)}")
        names = [field.name for field in fields(Settings)]
        for name, value in options.items():
            if name not in names:
                raise kb.InvalidError(f"kb has no option {name!r}, only {', '.join(names)}")
            if name == "dump" and not (isinstance(value, str) and value):
                raise kb.InvalidError(f"option 'dump' is {value!r}, must be a folder's name")
            if isinstance(getattr(Settings, name), bool) and not isinstance(value, bool):
                raise kb.InvalidError(f"option '{name}' is {value!r}, must be True or False")
        settings = Settings(**{"tune": _MODE_TUNES[mode], **options})
        budget = settings.budget
        if budget is not None and not (type(budget) in (int, float) and 0 < budget < math.inf):
            raise kb.InvalidError(f"option 'budget' is {budget!r}, must be seconds above 0")
        return settings

    def compile_options(self, switches: "Switches") -> kb.Options:
        """For one program: with `dump`, each call makes a new folder."""
        # A search goes by timings, and configs round differently.
        tune = self.tune and not switches.deterministic
        options = kb.Options(tune=tune, line_info=self.line_info)
        options.update({"plugins": self.plugins, "before": self.before, "after": self.after})
        if self.dump:
            options["dump"] = _new_folder(Path(self.dump))
        if tune and self.budget is not None:
            options["budget"] = self.budget
        return options


class Switches(NamedTuple):
    """PyTorch's global settings, as far as they change a program."""

    #: Where eager mode would round float32 factors to TF32.
    tf32_in_products: bool = False
    tf32_in_convolutions: bool = False
    deterministic: bool = False


_ALL_SWITCHES = {values: Switches(*values) for values in product((False, True), repeat=3)}
_is_deterministic = torch._C._get_deterministic_algorithms
# Unlike `allow_tf32`, this can be read whichever of PyTorch's two interfaces set it.
_precision = torch._C._get_fp32_precision_getter


def _without_tf32() -> Switches:
    return _ALL_SWITCHES[False, False, _is_deterministic()]


def _with_tf32() -> Switches:
    products = _precision("cuda", "matmul") == "tf32"
    # Without cuDNN, PyTorch convolves by matrix products.
    has_cudnn = torch._C._get_cudnn_enabled()
    convolutions = _precision("cuda", "conv") == "tf32" if has_cudnn else products
    return _ALL_SWITCHES[products, convolutions, _is_deterministic()]


def switch_reader(has_float32_on_gpu: bool) -> Callable[[], Switches]:
    """Return a quick function that gives the current switches for a graph."""
    # NVIDIA's libraries heed this whatever PyTorch asks of them.
    is_forbidden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
    return _with_tf32 if has_float32_on_gpu and not is_forbidden else _without_tf32
