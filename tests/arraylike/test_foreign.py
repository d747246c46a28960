"""An operand with arithmetic of its own is refused. As data, its numbers are taken."""

import collections

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import nn
import tinygrad_it as ti


class Metres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


SQUARE = np.array([[1.0, 2], [3, 4]])
FOREIGN = [
    (pd.Series([1.0, 2], index=[1, 0]), r"x\.to_numpy\(\)"),
    (pd.DataFrame(SQUARE), r"x\.to_numpy\(\)"),
    (pd.Index([1.0, 2]), r"x\.to_numpy\(\)"),
    (SQUARE.view(np.matrix), r"np\.asarray"),
    (SQUARE.view(Metres), r"np\.asarray"),
    (scipy.sparse.csr_matrix(SQUARE), r"x\.toarray\(\)"),
]


@pytest.mark.parametrize(
    "code",
    ["t * x", "t @ x", "t < x", "np.maximum(t, x)", "np.clip(t, x, 9)", "np.float_power(t, x)"],
)
@pytest.mark.parametrize(("x", "fix"), FOREIGN)
def test_it_is_refused_as_an_operand(x, fix, code):
    with pytest.raises(TypeError, match=fix):
        eval(code, {"t": ti.Tensor(SQUARE, requires_grad=True), "x": x, "np": np})


@pytest.mark.parametrize(("x", "fix"), FOREIGN)
def test_it_is_refused_as_the_argument_of_a_transform(x, fix):
    with pytest.raises(TypeError, match=fix):
        ti.grad(lambda x: (x * x).std())(x)


@pytest.mark.parametrize("table", [pd.DataFrame(SQUARE), SQUARE.view(np.matrix)])
def test_tensors_layers_and_losses_take_tables(table):
    assert ti.Tensor(table).tolist() == SQUARE.tolist()
    for layer in nn.MLP([2, 3, 2], rng=0), nn.LayerNorm(2), nn.Linear(2, 2, bias=False, rng=0):
        assert nn.mse_loss(layer(table), table) == nn.mse_loss(layer(SQUARE), SQUARE)


def test_a_function_in_which_numpy_drops_the_labels_takes_a_series():
    s, t = pd.Series([1.0, 2], index=[1, 0]), ti.Tensor([1.0, 10], requires_grad=True)
    assert np.dot(s, t) == np.dot(s, t.numpy()) == 21


def test_a_memory_map_is_an_array(tmp_path):
    np.save(tmp_path / "x.npy", SQUARE)
    assert (ti.Tensor(2.0) * np.load(tmp_path / "x.npy", "r")).tolist() == (2 * SQUARE).tolist()


@pytest.mark.parametrize("kind", [collections.UserDict, collections.ChainMap])
def test_a_mapping_is_not_taken_for_its_keys(kind):
    with pytest.raises(TypeError, match="Pass its values"):
        ti.grad(lambda p: p[0] * p[1])(kind({0: 3.0, 1: 5.0}))


def test_masked_labels_are_not_trained_on():
    labels, model = np.ma.array(["p", "q"], mask=[0, 1]), nn.Linear(2, 2, rng=0)
    with pytest.raises(ValueError, match="masked labels"):
        nn.Perceptron().fit(SQUARE, labels)
    optimizer = nn.SGD(model.parameters())
    with pytest.raises(ValueError, match="masked labels"):
        nn.fit(
            model,
            SQUARE,
            labels,
            loss=nn.cross_entropy,
            optimizer=optimizer,
            epochs=1,
            batch_size=2,
        )


@pytest.mark.parametrize("nest", [lambda m: [m, m], lambda m: ([[0, 1], m],), lambda m: [[[m]]]])
def test_masked_arrays_in_a_list_are_refused(nest):
    m, t = np.ma.array([1.0, 99], mask=[0, 1]), ti.Tensor([1.0, 0], requires_grad=True)
    for use in ti.Tensor, lambda x: t * x, lambda x: nn.mse_loss(t, x), lambda x: t * [x, x]:
        with pytest.raises(TypeError, match="mask"):
            use(nest(m))
    assert (t * nest(m.filled(0))).shape == np.shape(nest(m))


def test_a_subclass_may_add_to_an_array_but_not_override_it():
    class Labelled(np.ndarray):
        def __repr__(self):
            return "labelled"

    class Trimmed(Labelled):
        def mean(self):
            return self[1:].sum() / (len(self) - 1)

    class Saturating(np.ndarray):
        def __sub__(self, other):
            return np.maximum(np.asarray(self) - other, 0)

    gradient = ti.grad(lambda x: (x - 1).mean())
    assert gradient(np.ones(2).view(Labelled)).tolist() == [0.5, 0.5]
    for kind in Trimmed, Saturating:
        with pytest.raises(TypeError, match=r"np\.asarray"):
            gradient(np.ones(2).view(kind))
