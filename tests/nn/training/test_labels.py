"""Labels stay with the layer whose outputs they name."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(60, 4))
NUMBERS = X[:, :3].argmax(1)
ANIMALS = np.array(["ant", "bee", "cow"])[NUMBERS]


def fitted(y=ANIMALS, model=None, loss=nn.cross_entropy, **options):
    model = nn.MLP([4, 8, 3], rng=0) if model is None else model
    options |= {"optimizer": nn.Adam(model.parameters(), 0.05), "rng": 0, "progress": False}
    nn.fit(model, X, y, loss=loss, epochs=10, batch_size=20, **options)
    return model


def best(model):
    return model(X).numpy().argmax(1).tolist()


class Stacked(nn.Module):
    def __init__(self, body, head):
        self.head, self.body, self.temperature = head, body, nn.Parameter(2.0)

    def forward(self, x):
        return self.head(self.body(x)) / self.temperature


def loaded(model):
    new = nn.MLP([4, 8, 3])
    new.load_state_dict({name: np.array(x) for name, x in model.state_dict().items()})
    return new


@pytest.mark.parametrize("y", [ANIMALS, NUMBERS - 1])
@pytest.mark.parametrize("move", [lambda model: model, copy.deepcopy, loaded])
def test_they_go_with_the_head(move, y):
    model = move(fitted(y))
    assert model.classes_.tolist() == sorted(set(y))
    expected = model.classes_[best(model)].tolist()
    for same in model, nn.Sequential(model, nn.Softmax(-1)), Stacked(model[:-1], model[-1]):
        assert nn.predict(same, X).tolist() == expected
    model[-1] = nn.Linear(8, 3, rng=1)
    assert not hasattr(model, "classes_") and nn.predict(model, X).tolist() == best(model)
    assert fitted(np.array(["x", "y", "z"])[NUMBERS], model).classes_.tolist() == ["x", "y", "z"]


def test_a_head_on_top_has_its_own():
    model = Stacked(fitted(), nn.Linear(3, 3, rng=0))
    with pytest.raises(ValueError, match="other outputs"):
        nn.predict(model, X)
    assert nn.predict(fitted(NUMBERS, model), X).tolist() == best(model)


def test_a_wrapped_model_is_fitted_with_the_numbers_that_it_had():
    model = fitted(np.where(NUMBERS, ANIMALS, "cow"), nn.Sequential(fitted()))
    assert model.classes_.tolist() == ["ant", "bee", "cow"]


def test_class_numbers_replace_them_unless_they_were_assigned():
    model = fitted(NUMBERS, fitted())
    assert nn.predict(model, X).tolist() == best(model)
    model.classes_ = ["x", "y", "z"]
    assert set(nn.predict(fitted(NUMBERS, model), X)) == {"x", "y", "z"}


def test_they_outlast_soft_targets_and_going_back_to_the_first_weights():
    model = nn.MLP([4, 8, 3], rng=0)
    first = model.state_dict()
    fitted(np.eye(3)[NUMBERS], fitted(model=model)).load_state_dict(first)
    assert nn.predict(model, X).dtype.kind == "U"


def test_the_threshold_follows_a_sigmoid():
    model = fitted(np.where(X[:, 0] > 0, "yes", "no"), nn.MLP([4, 1]), nn.BCEWithLogitsLoss())
    expected = np.where(model(X).numpy().ravel() > 0, "yes", "no").tolist()
    assert nn.predict(nn.Sequential(model, ti.sigmoid), X).tolist() == expected
    assert nn.predict(model.append(nn.Sigmoid()), X).tolist() == expected
    with pytest.raises(ValueError, match="has changed since fit"):
        nn.predict(model.append(nn.Tanh()), X)


def test_ignore_index_is_a_label_of_y():
    with pytest.raises(ValueError, match="leave out the label 1"):
        fitted(NUMBERS + 1, loss=partial(nn.cross_entropy, ignore_index=0))
    one, other = (fitted(np.where(X[:, 3] > 0, -100, NUMBERS + first)) for first in (0, 1))
    assert (nn.predict(one, X) + 1).tolist() == nn.predict(other, X).tolist()


def test_looking_for_the_head_leaves_no_trace():
    class Centred(nn.Module):
        def __init__(self):
            self.inner, self.mean, self.calls = nn.Linear(4, 3, rng=0), None, 0

        def forward(self, x):
            self.mean, self.calls = x.mean(0) if self.mean is None else self.mean, self.calls + 1
            return self.inner(x - self.mean)

    one, other = fitted(NUMBERS, Centred()), fitted(NUMBERS + 1, Centred())
    assert one.calls == other.calls and one(X).tolist() == other(X).tolist()


def test_a_model_with_several_results_takes_labels_too():
    model = nn.Sequential(nn.Linear(4, 3), lambda z: (z, z.sum()))
    fitted(model=model, loss=lambda results, y: nn.cross_entropy(results[0], y))
    assert len(model.classes_) == 3
    with pytest.raises(TypeError, match="several results"):
        nn.predict(model, X)


def test_a_class_may_name_them():
    class Named(nn.MLP):
        classes_ = ("cow", "bee", "ant")

    model = fitted(model=Named([4, 3], rng=0))
    assert np.mean(best(model) == 2 - NUMBERS) == np.mean(nn.predict(model, X) == ANIMALS) > 0.7


def test_a_new_weight_in_the_head_puts_them_in_doubt():
    model = fitted()
    model[-1].weight = nn.Parameter(model[-1].weight[::-1])
    for same in model, loaded(model):
        with pytest.raises(ValueError, match=r"Set model\.classes_"):
            nn.predict(same, X)
    assert fitted(model=copy.deepcopy(model)).classes_.tolist() == ["ant", "bee", "cow"]
    model.classes_ = None
    assert nn.predict(model, X).tolist() == best(model)
    model.classes_ = ["cow", "bee", "ant"]
    assert np.mean(nn.predict(model, X) == ANIMALS) > 0.8


def test_several_labels_at_once_outlast_a_plain_copy_and_have_no_names():
    model = fitted(X[:, :3] > 0, loss=nn.BCEWithLogitsLoss())
    expected = (model(X).numpy() > 0).tolist()
    assert nn.predict(loaded(model), X).tolist() == expected
    model.classes_ = ["a", "b", "c"]
    assert nn.predict(model, X).tolist() == expected


def test_a_one_hot_table_goes_by_the_labels_and_they_by_it():
    pd = pytest.importorskip("pandas")
    table = pd.get_dummies(ANIMALS)[["cow", "ant", "bee"]]
    assert np.mean(nn.predict(fitted(table, fitted()), X) == ANIMALS) > 0.9
    assert fitted(ANIMALS, fitted(table)).classes_.tolist() == ["cow", "ant", "bee"]
    other = fitted(table.add_prefix("no "), fitted())
    assert nn.predict(other, X).tolist() == best(other)


@pytest.mark.parametrize("kind", [str, "timedelta64[D]"])
def test_amounts_are_not_replaced_by_their_ranks(kind):
    with pytest.raises(ValueError, match="Convert amounts"):
        fitted((NUMBERS * 5).astype(kind), nn.Linear(4, 1), lambda p, y: abs(p[:, 0] - y).mean())


@pytest.mark.parametrize(
    ("y", "loss"),
    [(X[:, :3], nn.mse_loss), (X[:, :3] > 0, lambda *pair: nn.BCEWithLogitsLoss()(*pair))],
)
def test_a_number_for_each_output_is_no_class(y, loss, tmp_path):
    nn.save(model := fitted(y, loss=loss), tmp_path / "model.safetensors")
    nn.load(again := nn.MLP([4, 8, 3]), tmp_path / "model.safetensors")
    assert model.state_dict().keys() == dict(model.named_parameters()).keys()
    for same in model, again, nn.Sequential(model, nn.Sigmoid()):
        with pytest.raises(ValueError, match="not to one class"):
            nn.predict(same, X)
    assert nn.predict(model, X, threshold=0).tolist() == (model(X).numpy() > 0).tolist()
    assert nn.predict(fitted(NUMBERS, model), X).tolist() == best(model)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0.01, 0.99)])
def test_one_high_target_in_each_row_is(low, high):
    model = fitted(np.where(np.eye(3)[NUMBERS], high, low), loss=nn.mse_loss)
    assert nn.predict(model, X).tolist() == best(model)


def test_an_unknown_loss_may_want_numeric_labels_or_their_numbers():
    def loss(scores, labels):
        return nn.cross_entropy(scores, labels)

    model = nn.Linear(4, 3, rng=0)
    model.classes_ = [1, 2, 3]
    with pytest.raises(ValueError, match="Pass class numbers"):
        fitted(NUMBERS % 2 + 1, model, loss)
    assert np.mean(nn.predict(fitted(NUMBERS, model, loss), X) == NUMBERS + 1) > 0.8


@pytest.mark.parametrize(("y", "loss"), [(ANIMALS, nn.cross_entropy), (X[:, :3], nn.mse_loss)])
def test_looking_for_the_head_adds_nothing_to_the_log_of_a_hook(y, loss):
    model, log = nn.MLP([4, 8, 3], rng=0), []
    model[0].register_forward_hook(lambda module, args, output: log.append(output))
    fitted(y, model, lambda *pair: loss(*pair) + abs(log.pop(0)).mean())
    assert not log


@pytest.mark.parametrize("y", [NUMBERS + 1, NUMBERS - 1])
def test_a_later_chunk_does_not_renumber_the_outputs(y):
    model = fitted(np.clip(y, 0, 2))
    with pytest.raises(ValueError, match=r"Set model\.classes_"):
        fitted(y, model)
    model.classes_ = np.unique(y)
    assert np.mean(nn.predict(fitted(y, model), X) == y) > 0.8


@pytest.mark.parametrize("y", [ANIMALS, NUMBERS + 1])
def test_nor_do_some_of_the_labels_after_the_head_is_adapted(y):
    class Adapted(nn.Module):
        def __init__(self, base):
            self.base, self.change = base, nn.MLP([8, 1, 3], nn.Identity())

        def forward(self, x):
            return self.base(x) + self.change(x)

    model = fitted(y)
    model[-1] = Adapted(model[-1])
    with pytest.raises(ValueError, match=r"Set model\.classes_"):
        fitted(np.where(NUMBERS, y, y[NUMBERS == 1][0]), model)
    assert np.mean(nn.predict(fitted(y, model), X) == y) > 0.8


@pytest.mark.parametrize("is_bare", [False, True])
def test_heads_that_are_not_called_keep_theirs_off_a_shared_trunk(is_bare):
    class Task(nn.Module):
        def __init__(self):
            self.trunk, layer = trunk, nn.Linear(3, 3, rng=0)
            self.head = layer.weight if is_bare else layer

        def forward(self, x):
            return self.trunk(x) @ getattr(self.head, "weight", self.head).T

    trunk = nn.Linear(4, 3, rng=0)
    one, other = fitted(ANIMALS, Task()), fitted(NUMBERS, Task())
    assert nn.predict(one, X).tolist() == one.classes_[best(one)].tolist()
    assert nn.predict(other, X).tolist() == best(other)


def test_the_state_of_a_model_without_them_takes_them_away():
    model, other = fitted(), fitted(2 - NUMBERS)
    model.load_state_dict({name: x.data for name, x in model.named_parameters()})
    assert len(model.classes_) == 3
    model.load_state_dict(other.state_dict())
    assert nn.predict(model, X).tolist() == nn.predict(other, X).tolist()


def test_a_state_may_be_laid_over_one_that_has_them():
    state = {**fitted(NUMBERS + 1).state_dict(), **nn.MLP([4, 8]).state_dict()}
    (model := nn.MLP([4, 8, 3])).load_state_dict(state)
    assert model.classes_.tolist() == [1, 2, 3]


@pytest.mark.parametrize("y", [NUMBERS + 1, NUMBERS * 2.0 + 3])
def test_arithmetic_on_states_leaves_numbers_alone(y):
    state, new = (model := fitted(y)).state_dict(), nn.MLP([4, 8, 3])
    new.load_state_dict({k: 0.3 * x + 0.6 * x + 0.1 * x for k, x in state.items()})
    assert nn.predict(new, X).tolist() == nn.predict(model, X).tolist()
    with pytest.warns(UserWarning, match="stays as it is"):
        new.load_state_dict({k: x + 1e-3 for k, x in state.items()})
    assert new.classes_.tolist() == sorted(set(y))


def test_they_are_not_loaded_without_their_head():
    state, new = fitted().state_dict(), nn.MLP([4, 8, 5], rng=1)
    del state["2.weight"], state["2.bias"]
    new.load_state_dict(state, strict=False)
    assert nn.predict(new, X).tolist() == best(new)


def test_threads_predict_with_one_model():
    def slow(x):
        time.sleep(0.002)
        return x

    model = nn.Sequential(nn.Linear(4, 9), slow, nn.Dropout(), nn.BatchNorm1d(9), nn.Linear(9, 3))
    expected = nn.predict(model, X)
    with ThreadPoolExecutor(4) as pool:
        assert all((x == expected).all() for x in pool.map(partial(nn.predict, model), [X] * 16))
    assert model.training and model[3].num_batches_tracked == 0
