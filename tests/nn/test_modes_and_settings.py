"""What a user has set on a layer holds through `fit`, `nn.predict` and a load."""

import gc

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(20, 3))
Y = X[:, :2] ** 2


def fit(model, X=X, optimizer=None, **options):
    optimizer = optimizer or nn.SGD(model.parameters(), 0.1)
    options = {"loss": nn.mse_loss, "epochs": 1, "batch_size": 10, "progress": False} | options
    nn.fit(model, X, Y, optimizer=optimizer, **options)
    return model


def test_conv1d_has_one_number_for_each_setting():
    conv = nn.Conv1d(1, 1, (3,), stride=2, padding=4, dilation=5)
    assert (conv.kernel_size, conv.stride, conv.padding, conv.dilation) == ((3,), (2,), (4,), (5,))


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.Conv2d])
@pytest.mark.parametrize("before", [{}, {"padding": "same"}])
@pytest.mark.parametrize("change", [{"padding": 2}, {"padding": "same"}, {"dilation": 2}])
def test_an_assigned_setting_is_as_good_as_an_argument(kind, before, change):
    conv, built = kind(1, 1, 3, rng=0, **before), kind(1, 1, 3, rng=0, **before | change)
    setattr(conv, *next(iter(change.items())))
    x = np.arange(81.0).reshape(1, 9, 9) if kind is nn.Conv2d else np.arange(9.0)[None]
    assert conv(x).tolist() == built(x).tolist()


def test_a_size_may_be_assigned_as_one_number():
    conv, pool, adaptive = nn.Conv2d(1, 1, 2, 2), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    conv.stride, pool.stride, adaptive.output_size = 1, 1, 3
    assert {layer(np.ones((1, 4, 4))).shape for layer in (conv, pool, adaptive)} == {(1, 3, 3)}
    with pytest.raises(ValueError, match="stride must be a whole number"):
        conv.stride = 0


def test_a_size_may_be_assigned_once_the_weight_has_it():
    conv = nn.Conv2d(3, 4, 3)
    with pytest.raises(AttributeError, match="first assign a weight"):
        conv.in_channels = 1
    conv.weight = nn.Parameter(np.ones((4, 1, 3, 3)))
    conv.in_channels = 1


class Normed(nn.Module):
    def __init__(self):
        self.norm, self.other, self.layer = nn.BatchNorm1d(3), nn.LayerNorm(3), nn.Linear(3, 2)

    def forward(self, x):
        return self.layer(self.other(self.norm(x)))


class WithOption(Normed):
    def train(self, mode=True, freezes=True):
        super().train(mode)
        self.norm.train(mode and not freezes)


class Renamed(Normed):
    def train(self, training=True):
        super().train(training)
        self.norm.eval()


class PassingOn(Normed):
    def train(self, *args, **kwargs):
        super().train(*args, **kwargs)
        self.norm.eval()


@pytest.mark.parametrize("kind", [WithOption, Renamed, PassingOn])
def test_a_train_that_passes_its_mode_on_is_called(kind):
    assert fit(kind()).norm.num_batches_tracked == 0
    assert not nn.Sequential(kind()).train()[0].norm.training


def test_a_loop_that_sets_the_mode_is_not_called():
    class Looping(Normed):
        def train(self, verbose=True):
            super().train()
            raise AssertionError(verbose)

    class Derived(Looping):
        def train(self, verbose=True):
            super().train(verbose)

    fit(Looping())
    fit(Derived())


def test_a_switch_that_only_eval_sets_is_refused():
    class Noisy(Normed):
        noise = 1.0

        def eval(self):
            self.noise = 0.0
            return super().eval()

        def forward(self, x):
            return super().forward(x + self.noise)

    with pytest.raises(TypeError, match=r"sets \['noise'\]"):
        nn.predict(model := Noisy(), X)
    nn.predict(model.eval(), X)


@pytest.mark.parametrize(
    ("prepare", "batches"),
    [
        (lambda m: m.eval().norm.eval(), 0),
        (lambda m: (m.norm.eval(), m.eval()), 0),
        (lambda m: (m.norm.eval(), m.other.eval()), 0),
        (lambda m: setattr(m.eval().train().norm, "training", False), 0),
        (lambda m: (m.norm.eval(), m.train().eval()), 4),
        (lambda m: m.apply(nn.Module.eval), 4),
        (lambda m: m.eval(), 4),
    ],
)
def test_only_a_batch_norms_own_eval_keeps_its_statistics(prepare, batches):
    prepare(model := Normed())
    assert fit(fit(model, validation=(X, Y))).norm.num_batches_tracked == batches


def test_a_batch_norm_from_a_model_in_eval_mode_learns_again():
    assert fit(nn.Sequential(Normed().eval().norm, nn.Linear(3, 2)))[0].num_batches_tracked == 2


@pytest.mark.parametrize("is_early", [False, True])
def test_the_gradients_that_fit_leaves_do_not_move_a_frozen_layer(is_early):
    model = nn.MLP([3, 4, 2], rng=0)
    early = is_early and nn.Adam(model.parameters())
    before = fit(model)[0].requires_grad_(False).weight.tolist()
    optimizer = early or nn.Adam(model.parameters())
    nn.mse_loss(model(X), Y).backward()
    optimizer.step()
    assert model[0].weight.tolist() == before


def test_a_replaced_forward_is_compared_and_a_compiled_one_is_not():
    model = nn.Linear(3, 2)
    model.forward = ti.jit(model.forward)
    nn.Linear(3, 2).load_state_dict(model.state_dict())
    model.forward = lambda x: nn.Linear.forward(model, x) / 2
    with pytest.raises(ValueError, match="forward is"):
        nn.Linear(3, 2).load_state_dict(model.state_dict())


def test_the_names_of_columns_outlive_their_model(tmp_path):
    table = pytest.importorskip("pandas").DataFrame(X, columns=[*"abc"])
    body = fit(nn.MLP([3, 4, 2]), table)[:-1]
    gc.collect()
    nn.save(body, tmp_path / "body")
    nn.load(loaded := nn.MLP([3, 4, 2])[:-1], tmp_path / "body")
    for part in body, loaded, loaded[:1]:
        assert np.allclose(part(table[[*"cab"]]).numpy(), part(X).numpy())


def test_regions_follow_the_models_own_order_of_classes():
    regions = pytest.importorskip("nn.plots.regions")
    model = nn.Linear(2, 2)
    model.weight.data, model.classes_ = np.eye(2), ["low", "high"]
    points = regions.Points(np.eye(2), ["low", "high"], model)
    assert regions._scores(model, points, points.X, None)[0].argmax(1).tolist() == [1, 0]
