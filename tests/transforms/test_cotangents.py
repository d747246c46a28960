"""What a kernel remembers of one backward pass must not reach the next."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from tinygrad_it.scipy import linalg


@pytest.mark.parametrize(
    "f",
    [
        lambda x: linalg.solve_triangular(np.tri(4).T, x),
        lambda x: nn.BatchNorm1d(4)(np.tile(x, (2000, 1))),
        lambda x: nn.LSTM(4, 3, rng=0)(x[:, None])[0],
    ],
)
def test_a_pullback_reads_its_cotangent_afresh(f):
    rng = np.random.default_rng(0)
    y, pull = ti.vjp(f, rng.normal(size=(4, 4)))
    pull(v := rng.normal(size=y.shape))
    v[...] = rng.normal(size=y.shape)
    assert np.allclose(pull(v)[0], pull(v.copy())[0])
