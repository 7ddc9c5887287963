"""Operators that are another of kb's under a different name, or a few of them together.

Unlike a decomposition, a rule needs no tracing, and can keep whole what kb defines whole.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

import kb
from kb.torch._call import Call, Results
from kb.torch._nodes import aten, is_dense, memory_order

Rule = Callable[[Call], Results]
#: By the operator's name without its overload.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({name if "." in name else f"aten.{name}": function for name in names})
        return function

    return register


@rule("clone", "alias", "detach", "lift_fresh", "lift_fresh_copy", "prims.device_put")
def _same(call: Call) -> Results:
    return [next(iter(call.args.values()))]


@rule("_to_copy", "prims.convert_element_type")
def _cast(call: Call) -> Results:
    source, wanted = next(iter(call.args.values())), call.wanted[0]
    # `vmap` converts plain numbers too.
    is_tensor = isinstance(source, kb.Value)
    return [cast(call, source, wanted.dtype) if is_tensor else call.filled(wanted, source)]


def cast(call: Call, value: kb.Value, dtype: torch.dtype) -> kb.Value:
    return value if str(dtype) == f"torch.{value.dtype}" else call("_to_copy", value, dtype=dtype)


@rule("copy", "copy_")
def _copy(call: Call) -> Results:
    target, source = call.args["self"], call.args["src"]
    if not isinstance(source, kb.Value):
        return [call.filled(call.wanted[0], source)]
    if source.shape == target.shape:
        return [cast(call, source, call.wanted[0].dtype)]
    return [call("copy", target, source)]


@rule("scalar_tensor")
def _scalar(call: Call) -> Results:
    return [call.filled(call.wanted[0], call.args["s"])]


@rule("empty_strided", "empty_permuted", "_efficientzerotensor")
def _empty(call: Call) -> Results:
    return [call.filled(call.wanted[0], 0)]


@rule("view", "view_copy")
def _view(call: Call) -> Results:
    x, wanted = call.args["self"], call.wanted[0]
    if "dtype" not in call.args:
        return [call("view", x, list(wanted.shape))]
    if wanted.dtype == torch.bool and x.dtype != "bool":
        raise kb.UnsupportedError("a boolean in kb is 0 or 1, and a byte may be neither")
    return call.graph.call("onnx.BitCast", x, to=wanted.dtype)


@rule("prims.iota")
def _iota(call: Call) -> Results:
    start, step, length = (call.args[name] for name in ("start", "step", "length"))
    return [call("arange.start", start, start + step * length, step, call.args["dtype"])]


_SYNONYMS = {
    "_unsafe_index": "aten.index",
    "true_divide": "aten.div",
    "__lshift__": "aten.bitwise_left_shift",
    "__rshift__": "aten.bitwise_right_shift",
}


@rule(*_SYNONYMS)
def _synonym(call: Call) -> Results:
    return call.graph.call(_SYNONYMS[call.op._opname], **call.args)


_ON_LISTS = (
    *("add", "sub", "mul", "div", "pow", "addcmul", "addcdiv", "lerp"),
    *("neg", "abs", "sign", "sqrt", "rsqrt", "reciprocal"),
)


@rule(*(f"_foreach_{name}" for name in _ON_LISTS))
def _for_each(call: Call) -> Results:
    """What optimisers call. Tracing the decomposition for each tensor would take seconds."""
    name, lists = call.op._opname.removeprefix("_foreach_"), call.args.values()
    if len({len(x) for x in lists if isinstance(x, list)}) != 1:
        raise kb.InvalidError("its lists differ in length")
    return [
        None if like is None else call(name, *(x[i] if isinstance(x, list) else x for x in lists))
        for i, like in enumerate(call.wanted)
    ]


@rule("prims.fma")
def _multiply_add(call: Call) -> Results:
    first, second, addend = call.args.values()
    return [call("add", call("mul", first, second), addend)]


@rule("index_put", "_unsafe_index_put")
def _index_put(call: Call) -> Results:
    x, values, indices = call.args["self"], call.args["values"], call.args["indices"]
    mask = indices[-1] if indices and not any(indices[:-1]) else None
    if mask is None or mask.dtype != "bool" or math.prod(values.shape) != 1:
        return call.direct(aten.index_put.default)
    # With one value for all of a mask's places, their number is of no account.
    later_axes = len(x.shape) - len(mask.shape) - len(indices) + 1
    mask, value = call("view", mask, [*mask.shape, *[1] * later_axes]), call("view", values, [])
    return [call("where", mask, call("add", x, value) if call.args["accumulate"] else value, x)]


@rule("scatter")
def _scatter(call: Call) -> Results:
    args = call.args
    source = args.get("src") or call(
        "new_full", args["self"], list(args["index"].shape), args["value"]
    )
    if args.get("reduce") not in (None, "add"):
        raise kb.UnsupportedError(f"'reduce' is '{args['reduce']}'")
    name = "scatter_add" if args.get("reduce") else "scatter"
    return [call(name, args["self"], args["dim"], args["index"], source)]


# ONNX's name for each, and the value that it leaves unchanged where that is a plain number.
_REDUCTIONS = {"sum": ("add", 0), "prod": ("mul", 1), "amax": ("max", None), "amin": ("min", None)}


@rule("scatter_reduce")
def _scatter_reduce(call: Call) -> Results:
    x, dim, index, source = (call.args[name] for name in ("self", "dim", "index", "src"))
    if call.args["reduce"] not in _REDUCTIONS:
        raise kb.UnsupportedError(f"'reduce' is '{call.args['reduce']}'")
    reduction, neutral = _REDUCTIONS[call.args["reduce"]]
    if not call.args["include_self"]:
        # An extreme may start from any one of its terms.
        start = source if neutral is None else call("full_like", source, neutral)
        x = call("scatter", x, dim, index, start)
    return call.graph.call("onnx.ScatterElements", x, index, source, axis=dim, reduction=reduction)


@rule("as_strided_scatter")
def _scatter_by_strides(call: Call) -> Results:
    """The result lies in memory as `self` does."""
    args, whole = call.args, call.wanted[0]
    if not is_dense(whole):
        raise kb.UnsupportedError("it depends on how a tensor lies in memory")
    order = memory_order(whole)
    memory = call("permute", args["self"], order)
    offset = args["storage_offset"]
    first = 0 if offset is None else offset - whole.storage_offset()
    places = call("as_strided", call("arange", whole.numel()), args["size"], args["stride"], first)
    part = cast(call, args["src"], whole.dtype)
    written = call("index_put", call("view", memory, [whole.numel()]), [places], part)
    axes = [order.index(axis) for axis in range(whole.dim())]
    return [call("permute", call("view", written, list(memory.shape)), axes)]


@rule("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(call: Call) -> Results:
    x, grid, mode, padding, align_corners = call.args.values()
    if x.dtype != grid.dtype or (mode == 2 and len(x.shape) == 5):
        raise kb.InvalidError("the grid has another type, or a volume is sampled bicubically")
    modes = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return call.graph.call("onnx.GridSample", x, grid, align_corners, *modes)


@rule("_scaled_mm_v2")
def _scaled_product(call: Call) -> Results:
    """`functional.scaled_mm`. Its recipes 0 and 1 are scales by tensor and by row."""
    args = call.args
    recipes, swizzles = args["recipe_a"] + args["recipe_b"], args["swizzle_a"] + args["swizzle_b"]
    if len(recipes) != 2 or max(recipes) > 1 or any(swizzles) or args["contraction_dim"]:
        raise kb.UnsupportedError("it has scales by block, which kb takes in torch._scaled_mm")
    left, right = (
        call("view", args[name][0], shape)
        for name, shape in (("scale_a", [-1, 1]), ("scale_b", [1, -1]))
    )
    operands = args["self"], args["mat2"], left, right, args["bias"]
    return [call("_scaled_mm", *operands, out_dtype=call.wanted[0].dtype)]


@rule("nll_loss2d_backward")
def _likelihood_gradient(call: Call) -> Results:
    return call.direct(aten.nll_loss_backward.default)


@rule("sort")
def _sort(call: Call) -> Results:
    x, dim = call.args["self"], call.args["dim"]
    length = x.shape[dim] if x.shape else 1
    return call.graph.call("aten.topk", x, length, dim, call.args["descending"])


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(call: Call) -> Results:
    plain = getattr(aten, call.op._opname.removesuffix("_with_indices")).default
    return call.direct(plain if call.wanted[1] is None else None)


_ADAPTIVE_POOLS = {
    f"{adaptive}{rank}d{backward}": (f"aten.{plain.format(rank)}{backward}", rank)
    for adaptive, plain in [
        ("_adaptive_avg_pool", "avg_pool{}d"),
        ("adaptive_max_pool", "max_pool{}d_with_indices"),
    ]
    for rank in (2, 3)
    for backward in ("", "_backward")
}


@rule(*_ADAPTIVE_POOLS)
def _adaptive_pool(call: Call) -> Results:
    (name, rank), args = _ADAPTIVE_POOLS[call.op._opname], dict(call.args)
    counts = args.pop("output_size", None) or args["grad_output"].shape[-rank:]
    sizes = list(zip(args["self"].shape[-rank:], counts, strict=True))
    if any(count == 0 or size % count for size, count in sizes):
        raise kb.UnsupportedError("its windows differ in size")
    return call.graph.call(name, kernel_size=[size // count for size, count in sizes], **args)


@rule(
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    "_batch_norm_no_update",
    "_batch_norm_with_update_functional",
    "cudnn_batch_norm",
)
def _batch_norm(call: Call) -> Results:
    args, name = call.args, call.op._opname
    trains = args.get("training", "with_update" in name)
    running = [args.get("running_mean"), args.get("running_var")]
    if trains and running[0] and not name.endswith("functional"):
        raise kb.UnsupportedError("it changes the running statistics in place")
    momentum = args.get("momentum", args.get("exponential_average_factor"))
    eps = args.get("eps", args.get("epsilon"))
    operands = args["input"], args["weight"], args["bias"], *running
    output, *statistics = call.graph.call(
        "aten.native_batch_norm", *operands, trains, momentum, eps, results=None if trains else 1
    )
    saved: list[kb.Value | None] = [*statistics[:2]] or [None, None]
    if not trains and any(x is not None and x.numel() for x in call.wanted[1:3]):
        # On a GPU they are the running statistics, and on the CPU empty.
        wide = torch.promote_types(call.wanted[0].dtype, torch.float32)
        mean, variance = (cast(call, x, wide) for x in running if x)
        saved = [mean, call("rsqrt", call("add", variance, eps))]
    # Some variants give scratch memory for cuDNN as well, which is empty in a trace.
    scratch = [None] if len(call.wanted) in (4, 6) else []
    return [output, *saved, *scratch, *(statistics[2:] or running)][: len(call.wanted)]


@rule("batch_norm_backward", "cudnn_batch_norm_backward")
def _batch_norm_gradient(call: Call) -> Results:
    args = call.args
    return call.graph.call(
        "aten.native_batch_norm_backward",
        args.get("grad_out", args.get("grad_output")),
        *(args[x] for x in ("input", "weight", "running_mean", "running_var", "save_mean")),
        args["save_var"],
        args.get("update", True),
        args.get("eps", args.get("epsilon")),
        args.get("output_mask", [True] * 3),
    )


_ATTENTION = "aten._scaled_dot_product_flash_attention_for_cpu"
_GPU_ATTENTIONS = [f"_scaled_dot_product_{x}_attention" for x in ("flash", "efficient", "cudnn")]


def _attention_inputs(call: Call) -> dict[str, Any]:
    args = call.args
    is_square = args["query"].shape[-2] == args["key"].shape[-2]
    if "flash" in call.op._opname and args["is_causal"] and not is_square:
        raise kb.UnsupportedError("its causal mask ends at the last key, and kb's at the first")
    names = "query", "key", "value", "dropout_p", "is_causal", "scale"
    optional = {"attn_mask": args.get("attn_bias"), "seed": args.get("seed")}
    return optional | {name: args[name] for name in names}


@rule(*_GPU_ATTENTIONS)
def _attention(call: Call) -> Results:
    if call.args.get("return_debug_mask"):
        raise kb.UnsupportedError("'return_debug_mask' is set")
    logs = call.wanted[1]
    count = 2 if logs is not None and logs.numel() else 1
    output, *rest = call.graph.call(_ATTENTION, results=count, **_attention_inputs(call))
    # The others hold the state of PyTorch's dropout, which kb's does not use.
    results = [output, *(x if x is None else call.filled(x, 0) for x in call.wanted[1:])]
    if rest:
        # One kernel pads the queries, and another adds an axis.
        padded = call("constant_pad_nd", rest[0], [0, logs.shape[2] - output.shape[2]])
        results[1] = call("view", padded, list(logs.shape))
    return results


@rule(*(f"{name}_backward" for name in _GPU_ATTENTIONS))
def _attention_gradient(call: Call) -> Results:
    args = call.args
    logs, out = args["logsumexp"], args["out"]
    logs = call("slice", call("view", logs, list(logs.shape[:3])), 2, 0, out.shape[2])
    gradient = args.get("grad_out", args.get("grad_out_"))
    inputs: dict[str, Any] = _attention_inputs(call) | {"out": out, "logsumexp": logs}
    # PyTorch expands a mask first, so its gradient is that of the scores.
    overload = ".scores" if call.count() > 3 else ""
    return call.graph.call(f"{_ATTENTION}_backward{overload}", gradient, **inputs)
