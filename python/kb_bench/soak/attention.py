"""Seeded random attentions and their gradients, as cases of a case file."""

import random

from kb_bench.cases import Json
from kb_bench.soak.net import Net, Shape, Tensor

_HEAD_SIZES = (16, 24, 32, 40, 64, 64, 72, 80, 128, 128, 256)
_LENGTHS = (1, 2, 7, 16, 63, 64, 77, 128, 129, 197, 256, 300, 512, 1000, 1024)
_FLASH = "aten._scaled_dot_product_flash_attention_for_cpu"


def _mask(net: Net, scores: Shape, dtype: str) -> Tensor:
    shape = tuple(n if net.rng.random() < 0.4 else 1 for n in scores[:3])
    return net.input((*shape, scores[3]), net.rng.choice(["bool", dtype]))


def _by_operator(net: Net, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    rng = net.rng
    masks = [_mask(net, (*q.shape[:3], k.shape[2]), q.dtype)] if rng.random() < 0.4 else []
    attrs = {
        "is_causal": rng.choice([0, 1]),
        "softcap": rng.choice([0.0, 0.0, 2.0]),
        "left_window_size": rng.choice([-1, -1, 5, 100]),
    }
    return [net.call("Attention", [q, k, v, *masks], q.shape, **attrs)]


def _stacked(net: Net, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    (first,) = _by_operator(net, q, k, v)
    second = net.call(net.rng.choice(["Identity", "Neg", "Tanh"]), [first], first.shape)
    return _by_operator(net, *net.rng.choices([q, first, second], k=3))


def _by_hand(net: Net, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    shape = (*q.shape[:3], k.shape[2])
    turned = net.call("Transpose", [k], (*k.shape[:2], *k.shape[:1:-1]), perm=[0, 1, 3, 2])
    scores = net.call("MatMul", [q, turned], shape)
    if net.rng.random() < 0.5:
        scores = net.call("Add", [scores, net.input(shape[2:], q.dtype)], shape)
    weights = net.call(net.rng.choice(["Softmax", "Softmax", "Sigmoid", "Relu"]), [scores], shape)
    return [net.call("MatMul", [weights, v], q.shape)]


def _gradients(net: Net, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    saved = [Tensor("out", q.shape, q.dtype), Tensor("logs", q.shape[:3], "float32")]
    results = [Tensor(f"grad_{x.name}", x.shape, x.dtype) for x in (q, k, v)]
    # A query that sees one key has a gradient of mere noise, which no check can judge.
    attrs = {"is_causal": net.rng.choice([0, 1]) if q.shape[2] > 7 else 0}
    net.add_node(_FLASH, [q, k, v], saved, attrs)
    net.add_node(
        f"{_FLASH}_backward", [net.input(q.shape, q.dtype), q, k, v, *saved], results, attrs
    )
    return results


def random_attention(seed: int, most_elements: int) -> Json:
    """The case `attention-SEED`, with at most about `8 * most_elements` scores."""
    rng = random.Random(seed)
    net = Net(rng, most_elements)
    form = rng.choice([_by_operator, _by_operator, _stacked, _by_hand, _gradients])
    while True:
        batch, shared, queries = rng.choice([1, 2, 5]), rng.choice([1, 2, 3]), rng.choice(_LENGTHS)
        heads = shared * (1 if form is _by_hand else rng.choice([1, 1, 2, 4]))
        keys = rng.choice([queries, rng.choice(_LENGTHS)])
        if keys > 7 and batch * heads * queries * keys <= 8 * most_elements:
            break
    size, dtype = rng.choice(_HEAD_SIZES), rng.choice(["float16", "bfloat16"])
    q = net.input((batch, heads, queries, size), dtype)
    k, v = (net.input((batch, shared, keys, size), dtype) for _ in range(2))
    return net.case(f"attention-{seed}", form(net, q, k, v))
