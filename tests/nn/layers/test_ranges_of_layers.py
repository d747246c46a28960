"""Layers and losses whose own arithmetic could leave a dtype's range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti


def test_more_labels_than_float16_can_count():
    log_p = np.full((70_000, 2), -0.25, np.float16)
    loss, slopes = ti.value_and_grad(nn.nll_loss)(log_p, np.zeros(70_000, int))
    assert loss == 0.25 and loss.dtype == np.float16
    assert_allclose(slopes[0], [-1 / 70_000, 0], 1e-2)


def test_the_mean_of_a_large_float16_window():
    mean = nn.avg_pool2d(np.full((1, 1, 64, 64), 30, np.float16), 64)
    assert mean.item() == 30 and mean.dtype == np.float16


def test_a_running_variance_that_has_overflowed_gives_no_number():
    layer, x = nn.BatchNorm1d(1, dtype=np.float32), np.float32([[-9e19], [9e19]])
    with np.errstate(over="ignore", invalid="ignore"):
        layer(x)
        assert np.isnan(layer.eval()(x)).all()


@pytest.mark.parametrize("z", [-30.0, -99.0, np.float32(-60), np.float16(-8)])
def test_a_confident_mistake_keeps_its_slope(z):
    assert_allclose(ti.grad(lambda z: nn.binary_cross_entropy(ti.sigmoid(z), 1.0))(z), -1, 1e-3)


def test_a_float16_probability_that_has_rounded_to_its_target():
    assert ti.grad(lambda z: nn.binary_cross_entropy(ti.sigmoid(z), 1.0))(np.float16(9)) == 0


def test_a_float16_batch_norm_keeps_a_variance_beyond_that_dtype():
    layer, x = nn.BatchNorm1d(1, momentum=None, dtype=np.float16), np.float16([[-300], [300]])
    layer(x)
    layer.eval().requires_grad_(False)
    assert layer(x).dtype == np.float16
    np.testing.assert_allclose(layer(x).numpy(), x / np.sqrt(180_000), rtol=1e-3)
    np.testing.assert_allclose(ti.grad(lambda x: layer(x).sum())(x), 180_000**-0.5, rtol=1e-3)
