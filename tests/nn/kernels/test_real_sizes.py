"""At the sizes that they are made for, the kernels give what the traced formulas do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti

RNG = np.random.default_rng(0)


def results(layer, x, g):
    weights = layer.parameters() if isinstance(layer, nn.Module) else []
    for weight in weights:
        weight.grad = None
    out, pullback = ti.vjp(layer, x)
    (out * g).sum().backward() if weights else None
    return out, pullback(g)[0], *[weight.grad for weight in weights]


def assert_same_as_traced(layer, x):
    """Traced values take none of the kernels."""
    g = RNG.normal(size=layer(x).shape)
    eager = results(layer, x, g)
    traced = ti.jit(lambda x, g: results(layer, x, g), backend="numpy")(x, g)
    with ti.no_grad():
        for found, wanted in zip(eager, traced, strict=True):
            assert_allclose(np.asarray(found), np.asarray(wanted), 1e-9, 1e-10, strict=True)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


@pytest.mark.parametrize("layout", [np.asarray, channels_last, np.asfortranarray])
@pytest.mark.parametrize(
    "arguments",
    [(1, 9, 5), (3, 4, 3, 1, 1), (12, 5, 3, 2, 1), (12, 5, (1, 2), 1, 2), (2, 3, 2, (3, 1))],
)
def test_convolution_in_blocks(arguments, layout):
    layer = nn.Conv2d(*arguments, rng=0)
    layer.bias.data = RNG.normal(size=layer.bias.shape)
    assert_same_as_traced(layer, layout(RNG.normal(size=(41, arguments[0], 23, 26))))


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("shape", [(2, 3, 5, 4), (41, 7, 23, 26)])
@pytest.mark.parametrize("arguments", [(2,), (3, 2, 1), ((1, 2), 3), (2, 2, 1)])
def test_pooling_with_ties_and_nan(arguments, shape, layout):
    x = RNG.integers(3, size=shape).astype(float)
    assert_same_as_traced(nn.MaxPool2d(*arguments), layout(x))
    x[-1, 1, 3, 3] = np.nan
    assert_same_as_traced(nn.MaxPool2d(*arguments), layout(x))


@pytest.mark.parametrize(
    "layer",
    [
        ti.gelu,
        ti.silu,
        ti.softplus,
        ti.softmax,
        ti.log_softmax,
        lambda x: ti.softmax(x, 0),
        lambda x: ti.softmax(x, 1),
        nn.LayerNorm(31),
        nn.LayerNorm((70, 31)),
    ],
)
def test_formulas_in_blocks(layer, monkeypatch):
    monkeypatch.setattr("tinygrad_it.kernels.limits.BLOCK_BYTES", 2**16)
    x = RNG.normal(size=(37, 70, 31))
    x[5, 5, :4] = 0, 1e-200, -50, -800
    assert_same_as_traced(layer, x)


@np.errstate(invalid="ignore")
def test_an_infinite_weight_reaches_only_the_pixels_that_it_met():
    layer = nn.Conv2d(1, 1, 2, rng=0)
    layer.weight.data[...] = [[np.inf, 1], [1, 1]]
    gradient = ti.grad(lambda x: layer(x).sum())(np.ones((1, 1, 2, 2)))
    with ti.no_grad():
        assert gradient.tolist() == [[[[np.inf, 1], [1, 1]]]]
