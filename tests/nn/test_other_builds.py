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


@pytest.mark.parametrize("kind", [np.array, ti.Tensor])
def test_a_table_of_another_length_is_refused_unless_it_is_no_state(kind, move):
    class Placed(Holding):
        def __init__(self, steps):
            super().__init__(kind(np.sin(np.arange(steps)[:, None] * [1, 2])))

    with pytest.raises(ValueError, match=r"part .*not_saved"):
        move(model := Placed(10), new := Placed(20))
    new.not_saved = ["part"]
    assert len(move(model, new).part) == 20


class Focal(nn.Module):
    def __init__(self, gamma):
        self.gamma, self.calls = gamma, 0

    def forward(self, a, b):
        return (a - b) ** self.gamma


class Learning(Holding):
    def __init__(self, objective):
        self.layer, self.objective = nn.Linear(2, 2), objective

    def loss(self, x, y):
        return self.objective(self(x), y)


LOSSES = [nn.MSELoss(), nn.L1Loss(), nn.NLLLoss([1, 2]), nn.NLLLoss([2, 1]), nn.mse_loss]
LOSSES += [Focal(1), Focal(2), None, lambda a, b: a - b, lambda a, b, w=X: w * a - b]


@pytest.mark.parametrize("i", range(len(LOSSES)))
def test_the_loss_is_the_programs_own(i, move):
    assert move(Learning(LOSSES[i - 1]), Learning(LOSSES[i])).objective is LOSSES[i]
    assert LOSSES[6].gamma == 2


def test_but_its_weight_is_a_buffer(move):
    model, new = Learning(nn.NLLLoss([1, 2])), Learning(nn.NLLLoss(reduction="sum"))
    new.objective.weight = np.array([2, 1])
    assert move(model, new).objective.weight.tolist() == [1, 2] and new.objective.reduction == "sum"
    assert model.state_dict()["objective.weight"].tolist() == [1, 2]
    new.not_saved = ["objective"]
    assert "objective.weight" not in new.state_dict()


@pytest.mark.parametrize("keys", [lambda name: f"module.{name}", lambda name: ""])
def test_a_load_that_would_set_nothing_is_refused(keys):
    state = {keys(name): x for name, x in nn.Linear(2, 2).state_dict().items() if keys(name)}
    with pytest.raises(ValueError, match="nothing would be loaded"):
        nn.Linear(2, 2).load_state_dict(state, strict=False)


def test_a_file_tells_what_it_did_not_match(tmp_path):
    nn.save(nn.Linear(2, 2, bias=False), tmp_path / "model")
    assert nn.load(nn.Linear(2, 2), tmp_path / "model", strict=False) == (["bias"], [])


@pytest.mark.parametrize("pair", [(nn.MSELoss(), nn.L1Loss()), (Focal(1), Focal(2))])
def test_unless_predicting_uses_it_under_another_name(pair, move):
    class Scoring(Learning):
        def forward(self, x):
            return self.objective(self.layer(x), x)

    class Walking(Learning):
        def forward(self, x):
            return dict(self.named_children())["objective"](x, -x)

    with pytest.raises(ValueError, match="objective"):
        move(*map(Scoring, pair))
    with pytest.raises(ValueError, match="objective"):
        move(Walking(Focal(1)), Walking(Focal(2)))


def test_a_config_with_methods_may_differ_in_a_rate(move):
    class Config:
        def __init__(self, lr):
            self.lr, self.decay = lr, np.float64(lr)

        def name(self):
            return f"run{self.lr}"

    assert move(Holding(Config(0.1)), Holding(Config(0.2))).part.lr == 0.2


def test_unless_it_has_learnt(move):
    (model := Learning(Focal(1))).objective.calls = 7
    assert move(model, Learning(Focal(1))).objective.calls == 7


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


@pytest.mark.parametrize("mean", [3.0, np.float64(3), np.ones(2)])
def test_nor_is_one_that_only_the_program_reads(mean, move):
    move(model := Holding(Scaler(mean)), Holding(Scaler(mean)))
    for other in None, 0 * mean:
        with pytest.raises(ValueError, match=r"part\.mean is.*make it a Module"):
            move(model, Holding(Scaler(other)))


def test_nor_one_of_another_library(move):
    kind = pytest.importorskip("sklearn.preprocessing").StandardScaler
    with pytest.raises((TypeError, ValueError), match=r"part.*StandardScaler"):
        move(Holding(kind().fit(X)), Holding(kind()))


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


@pytest.mark.parametrize(
    "make",
    [list, lambda x: Scaler({c: i for i, c in enumerate(x)}), lambda x: np.array([*x]).take],
)
def test_data_that_another_method_reads_is_compared(make, move):
    class Generating(Holding):
        def generate(self):
            return self.part.undo

    with pytest.raises((TypeError, ValueError), match=r"part.*not_saved"):
        move(Generating(make("ab")), Generating(make("ba")))


def test_more_frequencies_are_another_model(move):
    class Waves(Holding):
        def __init__(self, n):
            super().__init__(np.arange(n))

    with pytest.raises(ValueError, match="part is"):
        move(Waves(3), Waves(4))


@pytest.mark.parametrize(
    "keep",
    [np.array, lambda x: np.array(x)[np.random.default_rng(0).permutation(5)]],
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


def test_but_every_tensor_is_a_buffer(move):
    class Buffered(Holding):
        def __init__(self, data):
            self.layer = nn.Linear(2, 2)
            self.register_buffer("part", data)

    assert (move(Holding(ti.Tensor(X)), Holding(ti.Tensor(-X))).part == X).all()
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
    from nn.state.saving import Source

    quick, full = (model := make()).state_dict(), Source(model).copy()
    assert [*quick] == [*full]
    np.testing.assert_equal(quick, dict(full))
