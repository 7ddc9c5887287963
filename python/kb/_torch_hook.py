"""Makes `backend="kb"` known to PyTorch after `import kb`, without importing PyTorch.

An installed kb has an entry point for that. A checkout or a bundle on `PYTHONPATH` has none.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_REGISTRY = "torch._dynamo.backends.registry"


def _register(registry: ModuleType) -> None:
    from importlib.metadata import EntryPoint

    # `register_backend` would refuse the name while PyTorch is loading the real entry point.
    entry = EntryPoint("kb", "kb.torch:backend", "torch_dynamo_backends")
    getattr(registry, "_BACKENDS", {}).setdefault("kb", entry)


class _Finder:
    """Finds the registry as Python would, and registers kb once that has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _REGISTRY else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == _REGISTRY:
                _register(module)

        loader.exec_module = execute_and_register
        return spec


def install() -> None:
    if _REGISTRY in sys.modules:
        _register(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _Finder())
