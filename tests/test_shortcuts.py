"""Large plain arrays take quicker paths. Each must give what the ordinary formula does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tinygrad_it.ops.shortcuts import line_max

import nn
import tinygrad_it as ti
from tinygrad_it.core.rules import quick_sum

RNG = np.random.default_rng(0)


def results(layer, x, g):
    weights = layer.parameters() if isinstance(layer, nn.Module) else []
    for weight in weights:
        weight.grad = None
    out, pullback = ti.vjp(layer, x)
    (out * g).sum().backward() if weights else None
    return out, pullback(g)[0], *[weight.grad for weight in weights]


def assert_same_as_traced(layer, x):
    """Traced values take none of the shortcuts."""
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


def test_an_empty_batch_of_images():
    model = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1, rng=0), nn.MaxPool2d(2))
    x = ti.Tensor(np.zeros((0, 2, 4, 4)), requires_grad=True)
    assert model(x).shape == (0, 3, 2, 2)
    model(x).sum().backward()
    assert x.grad.shape == x.shape and not model[0].weight.grad.any()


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
    monkeypatch.setattr("tinygrad_it.numpy_api.shortcuts.BLOCK_BYTES", 2**16)
    x = RNG.normal(size=(37, 70, 31))
    x[5, 5, :4] = 0, 1e-200, -50, -800
    assert_same_as_traced(layer, x)


def test_the_slope_of_gelu_from_its_result():
    x = np.concatenate([np.linspace(-14, 14, 2000), [1e-22, -1e-22, 1e19]]).astype(np.float32)
    _, pullback = ti.vjp(ti.gelu, x)
    exact = ti.grad(lambda x: ti.gelu(x).sum())(np.append(x.astype(float), 0))[:-1]
    assert_allclose(pullback(np.ones_like(x))[0], exact, atol=3e-7)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_as_products(axes, keepdims):
    x = RNG.normal(size=(9, 20, 7))
    expected = x.sum(axes, keepdims=keepdims)
    assert_allclose(quick_sum(x, axes, keepdims), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("length", [1, 2, 4, 5])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_of_short_lines_are_numpys_to_the_last_bit(length, keepdims):
    x = RNG.normal(size=(50, 60, length)).astype(np.float32)
    found = ti.Tensor(x).sum(-1, keepdims=keepdims).numpy()
    assert_array_equal(found, x.sum(-1, keepdims=keepdims), strict=True)


@pytest.mark.parametrize("length", [3, 100])
def test_the_maximum_of_lines(length):
    x = RNG.normal(size=(7, 9, length))
    x[0, 0, 1], x[0, 1] = np.nan, -np.inf
    assert_array_equal(line_max(x, 2), x.max(2, keepdims=True), strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_repeated_rows_add_up(dtype):
    rows = np.array([[100, 0, 100], [5, 100, 0 if dtype is np.uint8 else -1]], dtype)
    g, expected = RNG.normal(size=(2, 3, 4, 5)), np.zeros((101, 4, 5))
    np.add.at(expected, rows, g)
    assert_array_equal(ti.vjp(lambda x: x[rows], expected)[1](g)[0], expected)


def test_a_masked_row_of_nan_leaves_layer_norm_alone():
    layer, x = nn.LayerNorm(3), ti.Tensor([[1, 2, 4], [np.nan, 0, 0]], requires_grad=True)
    layer(x)[0, 0].backward()
    assert np.isfinite(layer.weight.grad).all() and not x.grad[1].any()


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_long_sums_of_a_convolution_in_half_precision(transform):
    layer = nn.Conv2d(1, 2, 1, dtype=np.float16)
    transform(lambda x: layer(x).sum().backward())(np.ones((6000, 1, 1, 1)))
    assert (layer.weight.grad == 6000).all() and (layer.bias.grad == 6000).all()


def test_layer_norm_in_half_precision():
    x = RNG.normal(0, 100, (2, 500))
    out = nn.LayerNorm(500, dtype=np.float16)(x).numpy()
    assert out.dtype == np.float16
    assert_allclose(out, nn.LayerNorm(500)(x).numpy(), atol=4e-3)
