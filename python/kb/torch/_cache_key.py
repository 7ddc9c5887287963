"""All that AOT autograd's trace of a captured graph depends on, as a hash.

PyTorch's own key lacks storage offsets, overlaps and a custom operator's rules. It also imports
Inductor and hashes PyTorch's sources, which takes longer than tracing a small model.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch import config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_node_safe
from torch._guards import TracingContext

from kb._install import find
from kb.torch._aliasing import has_memory
from kb.torch._attention import REPLACEMENTS
from kb.torch._nodes import is_symbolic

#: What Dynamo notes of a node, beside its code, that the trace or the launches show.
_NOTES = "stack_trace", "custom", "recompute", "tensor_dict"


def is_built_in(op: Any) -> bool:
    name = getattr(op, "_qualified_op_name", None) or op.name()
    return bool(name.startswith(("aten::", "prims::", "profiler::")))


def _means_one_thing(node: fx.Node, held: set[int]) -> bool:
    """Whether the node's text says what it does, in any process."""
    if node.op == "get_attr":
        value = getattr(node.graph.owning_module, node.target, None)
        return isinstance(value, fx.GraphModule) or id(value) in held
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return is_built_in(node.target)
    if node.op == "call_module" or node.meta.get("is_wrapped"):
        return False
    try:
        if node.target not in REPLACEMENTS:
            check_node_safe(node)
    except (BypassAOTAutogradCache, AttributeError):
        return False
    return True


def _calls_users_code(module: torch.nn.Module) -> bool:
    """A checkpoint's policy and the hooks of saved tensors run while AOT autograd traces."""
    return (
        not isinstance(module, fx.GraphModule)
        or module.meta.get("_checkpoint_context_fn") is not None
        or hasattr(module, "saved_tensors_hooks_pack_0")
    )


def _are_plain_and_apart(examples: Sequence[Any]) -> bool:
    tensors = [x for x in examples if not isinstance(x, int | torch.SymInt)]
    if not all(type(x) in (Tensor, torch.nn.Parameter) and has_memory(x) for x in tensors):
        return False
    return len({x.untyped_storage()._cdata for x in tensors}) == len(tensors)


def _describe(x: Any) -> object:
    if not isinstance(x, Tensor):
        return x
    layout = x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.is_neg(), x.is_conj()
    return layout, x.requires_grad, x.is_leaf, x._is_view(), x.is_inference()


@cache
def _builds() -> object:
    files = [find("lib/libkb_compiler.so"), Path(torch._C.__file__)]
    sources = b"\0".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
    stamps = [(x.st_size, x.st_mtime_ns) for x in map(Path.stat, files)]
    return torch.__version__, torch.version.git_version, stamps, hashlib.sha256(sources).digest()


def _settings(examples: Sequence[Any]) -> object:
    """Which attention and which convolution PyTorch picks also depends on the GPU."""
    gpus = sorted({x.get_device() for x in examples if isinstance(x, Tensor) and x.is_cuda})
    return (
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()),
        [torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in ("cpu", "cuda")],
        torch.are_deterministic_algorithms_enabled(),
        config.save_config(),
        torch.nn.attention._cur_sdpa_kernel_backends(),
        torch._C._get_sdp_priority_order(),
        torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        (torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled),
        gpus and (torch.backends.cudnn.version(), [*map(torch.cuda.get_device_capability, gpus)]),
        torch.compiler.config.cache_key_tag,
    )


def _bounds() -> object:
    """An entry's guards repeat these, and would narrow another `mark_dynamic`."""
    shape_env = TracingContext.get().fake_mode.shape_env
    return sorted(map(str, shape_env.var_to_range.items())) if shape_env else None


def key_of(captured: fx.GraphModule, examples: Sequence[Any]) -> str | None:
    """Gives None if the trace may depend on more. `examples` start with the module's own tensors.

    The guards on symbolic sizes are no part of it: each entry has its own.
    """
    modules, held = list(captured.modules()), set(map(id, examples))
    if any(map(_calls_users_code, modules)) or not _are_plain_and_apart(examples):
        return None
    nodes = [node for module in modules for node in module.graph.nodes]
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._functorch.peek_interpreter_stack()
    if has_modes or not all(_means_one_thing(node, held) for node in nodes):
        return None
    arguments = captured.graph.find_nodes(op="placeholder")
    fakes = [node.meta.get("example_value") for node in arguments]
    if any(x is None for x in fakes):
        return None
    pairs = zip([*examples[: len(examples) - len(fakes)], *fakes], examples, strict=True)
    facts = (
        [module.code for module in modules],
        [*dict(captured.named_parameters()), *dict(captured.named_buffers())],
        [[node.meta.get(name) for name in _NOTES] for node in nodes],
        [_describe(fake if is_symbolic(fake) else x) for fake, x in pairs],
        [x.storage_offset() for x in examples if isinstance(x, Tensor)],
        _bounds(),
        _settings(examples),
        _builds(),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()
