"""Copies and pickles of tensors, models and optimizers."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import nn
import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_copies(clone):
    w = leaf([1.0, 2], name="w")
    loss = (w * w).sum()
    loss.backward()
    twin = clone(w)
    (twin * w).sum().backward()
    twin.data[0] = 7
    assert (twin.name, twin.grad.tolist(), w.tolist()) == ("w", [3, 6], [1, 2])
    assert float(clone(loss)) == 5


def test_a_pickled_loss_has_no_graph():
    loss = leaf(2.0) ** 2
    loss.backward()
    with pytest.raises(RuntimeError, match="needs no gradient"):  # rather than reach nothing
        pickle.loads(pickle.dumps(loss)).backward()


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_differentiated_loss_stays_in_the_graph(clone):
    w = leaf(2.0)
    loss = w * w
    loss.backward()
    w.grad = None
    (clone(loss) + w).backward()
    assert w.grad == 5


def test_a_copy_of_a_recording_result_stays_in_the_graph():
    x = leaf(2.0)
    (copy.deepcopy(x * x) + copy.copy(x * 3)).backward()
    assert x.grad == 7


X = np.random.default_rng(0).normal(size=(6, 1, 4, 4))


each_way = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def network():
    front = nn.Conv2d(1, 2, 3, rng=0), nn.Flatten(), nn.LayerNorm(8), nn.Dropout(0.2, rng=0)
    return nn.Sequential(*front, np.sin, ti.softplus, nn.MLP([8, 4, 2], rng=0))


def step(model, optimizer, X):
    loss = nn.cross_entropy(model(X), np.arange(6) % 2)
    loss.backward()
    optimizer.step()
    return loss


@each_way
def test_a_tensor_keeps_its_parts_and_is_independent(clone):
    w = nn.Parameter([1, 2], dtype=np.float32, name="w")
    (w * w).sum().backward()
    twin = clone(w)
    assert (type(twin), twin.name, twin.dtype) == (nn.Parameter, "w", np.float32)
    twin.data += 2
    (w * twin).sum().backward()
    assert (w.tolist(), w.grad.tolist(), twin.grad.tolist()) == ([1, 2], [5, 8], [3, 6])


@each_way
@pytest.mark.parametrize("kind", [nn.SGD, nn.Inertia, nn.Adam, nn.AdamW])
def test_a_copied_model_and_optimizer_train_on_as_the_originals_do(clone, kind):
    model = network()
    optimizer = kind(model.parameters(), lr=0.1)
    step(model, optimizer, X)
    twins = clone((model, optimizer))
    expected = [step(model, optimizer, X).item() for _ in range(3)]
    assert [step(*twins, X).item() for _ in range(3)] == expected
    np.testing.assert_equal(twins[0].state_dict(), model.state_dict())


@each_way
def test_shared_weights_stay_shared(clone):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    twin = clone(model)
    assert twin[0].weight is twin[1].weight is not model[0].weight


class Tied(nn.Module):
    def __init__(self):
        self.views = []  # so that a copy meets the view before its weight
        self.W = nn.Parameter([[0.5], [0.2]])
        self.views.append(self.W[::-1].T)

    def forward(self, x):
        return x @ self.W @ self.views[0]


def trained(model):
    optimizer = nn.SGD(model.parameters(), lr=0.02)
    for _ in range(4):
        nn.mse_loss(model(np.eye(2)), np.eye(2)).backward()
        optimizer.step()
    return model


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ti.no_grad])
def test_a_view_in_a_copied_model_shows_the_copys_weight(mode):
    model = Tied()
    with mode():
        twin, target = copy.deepcopy(model), copy.deepcopy(model)
    trained(twin)
    assert model.W.grad is None
    target.load_state_dict(trained(model).state_dict())
    assert twin(np.eye(2)).tolist() == target(np.eye(2)).tolist() == model(np.eye(2)).tolist()
    with mode(), pytest.raises(TypeError, match=r"view in forward\(\)"):
        pickle.dumps(model)


def test_a_view_that_is_copied_after_its_whole_shows_the_copy():
    w = leaf([1.0, 2.0])
    whole, part = copy.deepcopy([w, w[1:]])
    whole.data += 1
    (part * part).sum().backward()
    assert whole.grad.tolist() == [0, 6] and w.grad is None
