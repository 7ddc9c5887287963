"""The simulator's models against what the same kernels gave on an H100."""

from pathlib import Path

import numpy as np
import pytest

from helpers import KB_RUN
from recorded import probes, run_probe

RECORDED = np.load(Path(__file__).with_name("recorded-h100.npz"))
# Tensor cores add in another order, which can change a result's last place. For TF32
# the bound is far under the 2^-11 by which rounding and truncating its factors differ.
LAST_PLACE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-18}


@pytest.mark.parametrize("probe", list(probes()), ids=lambda probe: probe[0])
def test_the_simulator_gives_what_the_gpu_gave(probe):
    name, dtype = probe[:2]
    want = RECORDED[name]
    assert np.abs(want).max() > 1
    np.testing.assert_allclose(run_probe(KB_RUN, "sim", probe), want, LAST_PLACE[dtype], 2e-5)
