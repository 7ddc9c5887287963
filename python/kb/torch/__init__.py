"""kb as a backend of `torch.compile`. docs/pytorch.md is the manual."""

from kb._install import require

require("torch")

# A saved graph may call the custom operator that this registers.
from kb.torch import _operators  # noqa: E402, F401
from kb.torch._backend import backend  # noqa: E402
from kb.torch._export import export  # noqa: E402
from kb.torch._report import FallbackWarning, Report, observe  # noqa: E402
from kb.torch._slowest import SlowKernel, slowest  # noqa: E402

__all__ = ["FallbackWarning", "Report", "SlowKernel", "backend", "export", "observe", "slowest"]
