"""Activations that use the GPU's fast functions stay within the rounding of their results."""

import math

import numpy as np
import pytest

import kb

erfc = np.vectorize(math.erfc)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


@pytest.mark.parametrize(
    ("body", "exact"),
    [
        ("tanh(x[i])", np.tanh),
        ("sigmoid(x[i])", sigmoid),
        ("silu(x[i])", lambda x: x * sigmoid(x)),
        ("gelu(x[i])", lambda x: x * erfc(-x / math.sqrt(2)) / 2),
        ("x[i] * (1 + tanh(x[i])) / 2", lambda x: x * sigmoid(2 * x)),
    ],
)
def test_every_finite_f16(body, exact):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    got = np.asarray(kb.define(f"op f(x: [N]) -> y: [N]  y[i] = {body}")(x), np.float64)
    wide = x.astype(np.float64)
    want = exact(wide)
    last_place = 2.0 ** np.maximum(np.frexp(want)[1] - 11, -24)
    # Even exact f32 loses this much where 1 cancels, in a GELU's tail.
    cancelled = np.minimum(np.abs(wide), 8) * 2.0**-25
    assert (np.abs(got - want) <= 0.6 * last_place + cancelled).all()
