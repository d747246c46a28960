"""Loading into a model that was built otherwise: what may differ, and what may not."""

from collections import namedtuple

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(5, 2))


@pytest.fixture(params=["file", "dict"])
def move(request, tmp_path):
    def move(model, new, **options):
        if request.param == "dict":
            new.load_state_dict(model.state_dict(), **options)
        else:
            nn.save(model, tmp_path / "model")
            nn.load(new, tmp_path / "model", **options)
        assert (new.layer.weight == model.layer.weight).all()
        return new

    return move


class Holding(nn.Module):
    def __init__(self, part):
        self.layer, self.part = nn.Linear(2, 2), part

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize("activation", [None, np.tanh])
def test_a_namedtuple_may_differ_in_a_field_that_is_not_read(activation, move):
    class Scaled(Holding):
        def forward(self, x):
            return self.layer(x) * self.part.scale

    class Unpacking(Holding):
        def forward(self, x):
            _, rate, _ = self.part
            return x * rate

    Config = namedtuple("Config", "scale lr activation", defaults=[activation])
    assert move(Scaled(Config(2, 0.1)), Scaled(Config(2, 0.5))).part.lr == 0.5
    for kind, other in (Scaled, Config(3, 0.1)), (Unpacking, Config(2, 0.5)):
        with pytest.raises(ValueError, match="when it was saved"):
            move(kind(Config(2, 0.1)), kind(other))


@pytest.mark.parametrize("kind", [np.array, ti.Tensor, lambda x: (x,), "buffer"])
@pytest.mark.parametrize("steps", [6, 20])
def test_a_table_may_be_longer_or_shorter_but_not_another(kind, steps, move):
    class Placed(nn.Module):
        def __init__(self, steps, rate=1):
            self.layer, self.steps = nn.Linear(2, 2), steps
            table = np.sin(np.arange(steps)[:, None] * [rate, 2])
            if kind == "buffer":
                self.register_buffer("table", table)
            else:
                self.table = kind(table)

        def forward(self, x):
            table = self.table[0] if type(self.table) is tuple else self.table
            return self.layer(x[: self.steps]) + table[: len(x)]

    new = move(model := Placed(10), Placed(steps))
    assert new(X).tolist() == model(X).tolist() and len(new(np.ones((steps, 2)))) == steps
    with pytest.raises(ValueError, match="saved"):
        move(model, Placed(steps, rate=3))


class Focal(nn.Module):
    def __init__(self, gamma):
        self.gamma, self.calls = gamma, 0

    def forward(self, a, b):
        return (a - b) ** self.gamma


class Learning(Holding):
    def __init__(self, criterion):
        self.layer, self.criterion = nn.Linear(2, 2), criterion

    def loss(self, x, y):
        return self.criterion(self(x), y)


LOSSES = [nn.MSELoss(), nn.L1Loss(), nn.NLLLoss([1, 2]), nn.NLLLoss([2, 1]), nn.mse_loss]
LOSSES += [Focal(1), Focal(2), None, lambda a, b: a - b]


@pytest.mark.parametrize("i", range(len(LOSSES)))
def test_the_loss_is_the_programs_own(i, move):
    assert move(Learning(LOSSES[i - 1]), Learning(LOSSES[i])).criterion is LOSSES[i]
    assert LOSSES[3].weight.tolist() == [2, 1] and LOSSES[6].gamma == 2


def test_unless_it_has_learnt(move):
    (model := Learning(Focal(1))).criterion.calls = 7
    assert move(model, Learning(Focal(1))).criterion.calls == 7


class Scaler:
    def __init__(self, mean):
        self.mean = mean

    def undo(self, y):
        return y + self.mean


@pytest.mark.parametrize("mean", [3.0, np.ones(2)])
def test_a_scaler_that_only_predict_reads_is_not_passed_over(mean, move):
    class Predicting(Holding):
        def predict(self, x):
            return self.part.undo(self(x.astype(self.parameters()[0].dtype)))

    move(model := Predicting(Scaler(mean)), Predicting(Scaler(mean)))
    for other in None, 0 * mean:
        with pytest.raises(ValueError, match=r"part\.mean is"):
            move(model, Predicting(Scaler(other)))


def test_what_predict_reads_is_compared_and_goes_back(move, tmp_path):
    class Tempered(Holding):
        def predict(self, x):
            return self(x) / self.part

    with pytest.raises(ValueError, match="part is 1"):
        move(Tempered(2), Tempered(1))
    nn.save(model := Tempered(1), tmp_path / "best")
    model.part = 2
    nn.load(model, tmp_path / "best")
    assert model.part == 1


def test_more_frequencies_are_another_model(move):
    class Waves(Holding):
        def __init__(self, n):
            super().__init__(np.arange(n))

    with pytest.raises(ValueError, match="part is"):
        move(Waves(3), Waves(4))


@pytest.mark.parametrize(
    "keep",
    [
        ti.Tensor,
        lambda x: ti.Tensor(x, dtype=np.float32),
        lambda x: [ti.Tensor(x)],
        lambda x: np.array(x)[np.random.default_rng(0).permutation(5)],
    ],
)
@pytest.mark.parametrize("given", [np.array, np.ndarray.tolist])
def test_given_data_is_not_replaced(keep, given, move):
    class Graph(Holding):
        def __init__(self, seed_points):
            super().__init__(keep(seed_points))

    model, new = Graph(given(X)), Graph(given(-X))
    before = str(new.part)
    with pytest.raises(ValueError, match=r"part.* when it was saved"):
        move(model, new)
    assert str(move(model, new, strict=False).part) == before


def test_but_a_placeholder_and_a_buffer_are(move):
    class Buffered(Holding):
        def __init__(self, data):
            self.layer = nn.Linear(2, 2)
            self.register_buffer("part", data)

    assert (move(Holding(ti.Tensor(X)), Holding(ti.Tensor(0 * X))).part == X).all()
    assert (move(Buffered(X), Buffered(-X)).part == X).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Conv2d(1, 1, 2), nn.BatchNorm2d(1), nn.Dropout(), nn.LSTM(2, 2)),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 1, 2), 2),
        lambda: nn.ModuleDict({"a": (layer := nn.Linear(1, 1)), "b": nn.Sequential(layer)}),
    ],
)
def test_the_quick_state_of_built_in_layers_is_the_full_one(make):
    from nn.state.contents import State

    quick, full = (model := make()).state_dict(), State(model).copy()
    assert [*quick] == [*full]
    np.testing.assert_equal(quick, dict(full))
