"""Seeded random graphs, as cases of a case file."""

import math
import random

from kb_bench.cases import Json
from kb_bench.soak.net import Net, Shape, Tensor
from kb_bench.soak.steps import WEIGHTS

# Whole tiles and vectors, their neighbours, and primes.
_SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 14, 16, 17, 24, 31, 32, 33, 48, 64, 100, 128, 255, 256, 1000)


def _shape(rng: random.Random, elements: float) -> Shape:
    rank = rng.choice([2, 2, 3, 3, 4, 4, 4, 5])
    shape = [
        rng.choice([n for n in _SIZES if n <= 2 * elements ** (1 / rank)]) for _ in range(rank)
    ]
    # One axis takes what is left, so that some rows are long.
    axis = rng.randrange(rank)
    shape[axis] *= max(1, round(elements / math.prod(shape)))
    return tuple(shape)


def random_graph(seed: int, most_elements: int) -> Json:
    """The case `graph-SEED`: up to eight steps, with one to three results."""
    rng = random.Random(seed)
    net = Net(rng, most_elements)
    dtype = rng.choice(["float16", "float16", "bfloat16", "float32", "float32", "float32"])
    x = net.input(_shape(rng, most_elements ** rng.uniform(0.6, 1)), dtype)
    ends: list[Tensor] = []
    for _ in range(rng.randint(2, 8)):
        if ends and rng.random() < 0.15:
            x = rng.choice(ends)
        result = None
        while result is None:
            (step,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
            result = step(net, x)
        ends.append(x := result)
        if x.size > 4 * most_elements:
            break
    others = rng.sample(ends[:-1], min(len(ends) - 1, rng.choice([0, 0, 1, 2])))
    return net.case(f"graph-{seed}", [x, *others])
