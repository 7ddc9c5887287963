"""The rules of the seeded forms of PyTorch's random operators.

A rule refuses what eager mode refuses. The call then stays in PyTorch, which raises its own error.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

import kb
from kb.torch._call import Call, Results
from kb.torch._nodes import aten
from kb.torch._rules import RULES, Rule, cast, rule

_SEEDED: set[str] = set()


def has_seeded_form(name: str) -> bool:
    """`name` is such as "aten.rand"."""
    return name in _SEEDED


def _on_own_stream(function: Rule) -> Rule:
    def translate(call: Call) -> Results:
        if (stream := call.args["stream"]) is not None:
            (seed,) = call.graph.call("random.split", call.args["seed"], stream)
            call.args |= {"seed": seed, "stream": None}
        return function(call)

    return translate


def _seeded_rule(*names: str) -> Callable[[Rule], Rule]:
    _SEEDED.update(f"aten.{name}" for name in names)
    return lambda function: rule(*(f"kb.{name}" for name in names))(_on_own_stream(function))


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise kb.InvalidError(what)


def _draw(call: Call, distribution: str, **params: Any) -> kb.Value:
    size = list(call.wanted[0].shape)
    return call.graph.call(f"random.{distribution}", call.args["seed"], size, **params)[0]


def _computed_in(call: Call) -> torch.dtype:
    return torch.float64 if call.wanted[0].dtype == torch.float64 else torch.float32


def _float_type(call: Call) -> torch.dtype:
    _require(call.wanted[0].is_floating_point(), "the result must be a float")
    return _computed_in(call)


def _affine(call: Call, x: kb.Value, scale: float, shift: float | kb.Value) -> kb.Value:
    x = x if scale == 1 else call("mul", x, scale)
    return call("add", x, shift) if isinstance(shift, kb.Value) or shift else x


def _inner_fraction(call: Call) -> kb.Value:
    """In (0, 1), so that its logarithm is neither 0 nor infinite."""
    dtype = _computed_in(call)
    return call("clamp_min", _draw(call, "uniform", dtype=dtype), torch.finfo(dtype).eps / 2)


def _below(bound: float, dtype: torch.dtype) -> float:
    """Return the float of `dtype` just before the one that `bound` rounds to."""
    info = torch.finfo(dtype)

    def spacing(x: float) -> float:
        return math.ldexp(info.eps, math.frexp(max(abs(x), info.tiny))[1] - 1)

    rounded = round(bound / spacing(bound)) * spacing(bound)
    return rounded - spacing(math.nextafter(rounded, -math.inf))


@_seeded_rule("rand", "rand_like", "uniform")
def _uniform(call: Call) -> Results:
    wide, dtype = _float_type(call), call.wanted[0].dtype
    low, high = call.args.get("from", 0), call.args.get("to", 1)
    most = torch.finfo(dtype).max
    _require(-most <= low <= high <= most and high - low <= most, "the range is empty or too wide")
    x = _affine(call, _draw(call, "uniform", dtype=wide), high - low, low)
    if (low, high, dtype) == (0, 1, wide):
        return [x]
    # Rounding must not reach the upper end.
    return [call("clamp_max", x, max(_below(high, dtype), low))]


@_seeded_rule("randn", "randn_like", "normal", "normal_functional")
def _normal(call: Call) -> Results:
    x = _draw(call, "normal", dtype=_float_type(call), std=call.args.get("std"))
    return [_affine(call, x, 1, call.args.get("mean", 0))]


@_seeded_rule("log_normal")
def _log_normal(call: Call) -> Results:
    _require(call.args["std"] > 0, "'std' must be above 0")
    return [call("exp", *_normal(call))]


@_seeded_rule("exponential")
def _exponential(call: Call) -> Results:
    _float_type(call)
    _require(call.args["lambd"] > 0, "'lambd' must be above 0")
    return [call("div", call("log", _inner_fraction(call)), -call.args["lambd"])]


@_seeded_rule("geometric")
def _geometric(call: Call) -> Results:
    _require(0 < call.args["p"] < 1, "'p' must be in (0, 1)")
    trials = call("div", call("log", _inner_fraction(call)), math.log1p(-call.args["p"]))
    return [call("ceil", trials)]


@_seeded_rule("cauchy")
def _cauchy(call: Call) -> Results:
    _float_type(call)
    _require(call.args["sigma"] > 0, "'sigma' must be above 0")
    angle = call("mul", call("sub", _inner_fraction(call), 0.5), math.pi)
    return [_affine(call, call("tan", angle), call.args["sigma"], call.args["median"])]


@_seeded_rule("bernoulli")
def _bernoulli(call: Call) -> Results:
    return [_draw(call, "bernoulli", p=call.args.get("p", call.args["self"]))]


def _exact_integers(dtype: torch.dtype) -> tuple[int, int]:
    """Return the ends of the range in which `dtype` holds every integer."""
    if dtype.is_floating_point:
        most = round(2 / torch.finfo(dtype).eps)
        return -most, most
    if dtype == torch.bool:
        return 0, 1
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


@_seeded_rule("randint", "randint_like")
def _integers(call: Call) -> Results:
    least, most = _exact_integers(call.wanted[0].dtype)
    low, end = call.args.get("low", 0), call.args["high"]
    if isinstance(end, kb.Value):
        raise kb.UnsupportedError("'high' is a tensor")
    _require(least <= low < end <= most + 1, "the range is empty or too wide")
    return [_draw(call, "integers", low=low, high=end - 1)]


@_seeded_rule("randperm")
def _permutation(call: Call) -> Results:
    """The order of random keys. With 64 bits, ties are too rare to bias it."""
    count = call.args["n"]
    _require(count - 1 <= _exact_integers(call.wanted[0].dtype)[1], "the type is too narrow")
    keys = _draw(call, "integers", low=-(2**63), high=2**63 - 1)
    return [call.graph.call("aten.topk", keys, count)[1]]


@_seeded_rule("native_dropout")
def _dropout(call: Call) -> Results:
    args = call.args
    p = 0 if args["train"] is False else args["p"]
    return call.graph.call("random.dropout", args["seed"], args["input"], p, results=call.count())


@_seeded_rule("rrelu_with_noise_functional")
def _random_leaky_relu(call: Call) -> Results:
    x, low, high = (call.args[name] for name in ("self", "lower", "upper"))
    _require(low <= high, "'lower' must be at most 'upper'")
    if not call.args["training"]:
        return [call("leaky_relu", x, (low + high) / 2), call.args["noise"]]
    wide = torch.float64 if x.dtype == "float64" else torch.float32
    (fraction,) = call.graph.call("random.uniform", call.args["seed"], list(x.shape), wide)
    slope = cast(call, _affine(call, fraction, high - low, low), getattr(torch, x.dtype))
    noise = call("where", call("le", x, 0), slope, call("ones_like", x))
    return [call("mul", x, noise), noise]


#: The gradient of each has its name with "_backward".
ATTENTIONS = [
    f"_scaled_dot_product_{kernel}"
    for kernel in (
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
        "flash_attention_for_cpu",
    )
]


@_seeded_rule(*ATTENTIONS)
def _attention(call: Call) -> Results:
    """The plain operator's translation hands on the seed."""
    name = call.op._opname
    plain = RULES.get(f"aten.{name}")
    return plain(call) if plain else call.direct(getattr(aten, name).default)


rule(*(f"kb.{name}_backward" for name in ATTENTIONS))(_attention)
