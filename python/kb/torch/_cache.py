"""Keeps what AOT autograd traced on the disk, for later processes.

PyTorch's own cache of it checks the guards and rebuilds its wrappers. kb gives it a key, a folder
and the templates to store. No Program is stored here: each is compiled from its template again, so
it follows the tuning database, and finds its kernels there.
"""

import os
import pickle
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BytesIO
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, BypassAOTAutogradCache
from torch._guards import TracingContext
from torch._inductor.codecache import sha256_hash
from torch._inductor.output_code import OutputCode

from kb.torch._cache_key import is_built_in, key_of
from kb.torch._seed_operators import seeded_form
from kb.torch._template import Template

MAX_BYTES = 256 << 20

#: Makes the function of a stored graph from its template and its notes.
Restore = Callable[[Template, Any], Callable[..., Any]]
_restore: ContextVar[Restore] = ContextVar("restore")


def _operator(namespace: str, name: str, overload: str) -> Any:
    if namespace == "kb" and overload.startswith("seeded_"):
        return seeded_form(_operator("aten", name, overload.removeprefix("seeded_")))
    return getattr(getattr(getattr(torch.ops, namespace), name), overload)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch._ops.OperatorBase):
            return NotImplemented
        if not is_built_in(value) and value.namespace != "kb":
            raise BypassAOTAutogradCache(f"{value} may mean something else in another process")
        return _operator, (value.namespace, value._opname, value._overloadname)


class Compiled(OutputCode):  # type: ignore[misc]
    """What AOT autograd gets for an aten graph."""

    def __init__(self, function: Callable[..., Any], template: Template | None, notes: Any) -> None:
        self._function, self._template, self._notes = function, template, notes
        # Asks AOT autograd for one list. Its wrappers would not copy this from the class.
        self._boxed_call = True

    def __call__(self, args: list[Any]) -> Any:
        return self._function(args)

    def prepare_for_serialization(self) -> None:
        """PyTorch calls it on a copy."""
        if self._template is None or _has_guard_on_float():
            raise BypassAOTAutogradCache("kb cannot store the graph")
        _Pickler(data := BytesIO()).dump((self._template, self._notes))
        self.__dict__ = {"_boxed_call": True, "_stored": zlib.compress(data.getvalue(), 1)}

    def post_compile(self, *_: object) -> None:
        """PyTorch calls it on what it has loaded."""
        self._function = _restore.get()(*pickle.loads(zlib.decompress(self._stored)))


def _has_guard_on_float() -> bool:
    """PyTorch stores only the guards on integers."""
    guards = TracingContext.get().fake_mode.shape_env.guards
    return any(not x.is_integer for guard in guards for x in guard.expr.free_symbols)


def _folder() -> Path | None:
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kb" / "traces"
        root.mkdir(0o700, parents=True, exist_ok=True)
        status = root.stat()
    except (OSError, RuntimeError):
        return None
    # Loading an entry runs its code, so nobody else may write there.
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return root if is_private and os.access(root, os.W_OK) else None


def _verified(folder: Path) -> str:
    """Remove a key's damaged entries, and note its use. An entry's name is its hash."""
    with suppress(OSError):
        for entry in folder.glob("[!.]*"):
            if sha256_hash(entry.read_bytes()) != entry.name:
                entry.unlink()
        os.utime(folder)
    return str(folder)


def _trim(root: Path) -> None:
    """Remove the keys that were used longest ago. Other processes may be doing the same."""
    keys = []
    for folder in root.iterdir():
        with suppress(OSError):
            size = sum(entry.stat().st_blocks * 512 for entry in (folder, *folder.iterdir()))
            keys.append((folder.stat().st_mtime_ns, size, folder))
    total = 0
    for _, size, folder in sorted(keys, reverse=True):
        if (total := total + size) > MAX_BYTES:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def caching(captured: fx.GraphModule, examples: Sequence[Any], restore: Restore) -> Iterator[None]:
    """Let AOT autograd load or store this graph. Needs Dynamo's lock, since it patches PyTorch."""
    key = key_of(captured, examples)
    if key is None or (root := _folder()) is None:
        yield
        return
    visits = []

    def folder_of(_: str) -> str:
        visits.append(key)
        return _verified(root / key)

    token = _restore.set(restore)
    try:
        with (
            mock.patch.object(autograd_cache, "autograd_cache_key", lambda *_: (key, [])),
            mock.patch.object(AOTAutogradCache, "_get_tmp_dir_for_key", folder_of),
            config.patch(
                force_autograd_cache=True,
                bundled_autograd_cache=True,
                enable_remote_autograd_cache=False,
                force_non_lazy_backward_lowering=True,
            ),
        ):
            yield
    finally:
        _restore.reset(token)
    # The second visit stored an entry.
    if len(visits) > 1:
        with suppress(OSError):
            _trim(root)
