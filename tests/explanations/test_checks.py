"""The checks of a network's graph: each bug beside the program that looks like it and is right."""

import numpy as np
import pytest
from reading import assert_healthy, only_finding, variable

import nn
import tinygrad_it as ti
from tinygrad_it.explanations.checks import CHECKS

X, y = np.random.default_rng(0).standard_normal((12, 6)), np.arange(12) % 3
ONES = np.ones((12, 1))
bce = nn.binary_cross_entropy_with_logits


def test_a_clean_report_lists_what_was_checked_and_what_could_not_be():
    model = nn.MLP([6, 8, 3], rng=0)
    report = " ".join(str(ti.diagnose(nn.cross_entropy(model(X), y))).split())
    assert all(check.looks_for in report for check in CHECKS)
    assert "Not checked" not in report
    checked, skipped = " ".join(str(ti.diagnose(model(X).sum())).split()).split("Not checked")
    assert "the sign of the loss" in skipped
    assert "the sign of the loss" not in checked


@pytest.mark.parametrize("squash", [ti.softmax, ti.sigmoid, ti.relu, np.tanh])
def test_squashed_logits(squash):
    z = nn.Linear(6, 3, rng=0)(X)
    only_finding(nn.cross_entropy(squash(z), y), "squashed logits", squash.__name__)
    only_finding(nn.nll_loss(ti.log_softmax(squash(z)), y), "squashed logits")


def test_logits_that_are_capped_or_normalised_are_not_squashed():
    z = nn.Linear(6, 3, rng=0)(X)
    assert_healthy(nn.cross_entropy(30 * np.tanh(z / 30), y))
    assert_healthy(nn.cross_entropy(ti.log_softmax(z), y))


@pytest.mark.parametrize(
    ("between", "remedy"),
    [
        (lambda h: ti.softmax(h, 0), "axis=-1"),
        (lambda h: h / np.exp(h).sum(), "keepdims=True"),
        (lambda h: h / np.exp(h).sum(1), "Keep the reduced axis"),
        (lambda h: h.reshape(2, 12, 6).swapaxes(0, 1).reshape(12, 12), "transpose"),
        (lambda h: h[0] + 0 * X[:, :1], "x[:, -1]"),
        (lambda h: ti.softmax(h, 1), None),
        (lambda h: np.exp(h - h.max()), None),
        (lambda h: h.reshape(12, 2, 6).swapaxes(1, 2).reshape(12, 12), None),
        (lambda h: (h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5), None),
        (nn.BatchNorm1d(12), None),
        (lambda h: ti.softmax(h @ h.T) @ h, None),
        (lambda h: h + h[::-1], None),
    ],
)
def test_leaks_between_examples(between, remedy):
    model = nn.Sequential(nn.Linear(6, 12, rng=0), np.tanh, between, nn.Linear(12, 3, rng=1))
    loss = nn.cross_entropy(model(X), y)
    only_finding(loss, "leak", remedy) if remedy else assert_healthy(loss)


@pytest.mark.parametrize("steps", [4, 5, 12])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_mean_over_steps_is_no_leak_wherever_they_lie(axis, steps):
    sequences = np.moveaxis(np.random.default_rng(0).standard_normal((steps, 12, 6)), 0, axis)
    h = np.tanh(nn.Linear(6, 8, rng=0)(sequences)).mean(axis)
    assert_healthy(nn.cross_entropy(nn.Linear(8, 3, rng=0)(h), y))


def test_a_loss_that_is_raised_on_purpose_has_no_wrong_sign():
    model = nn.MLP([6, 8, 3], "tanh", rng=0)
    only_finding(-nn.cross_entropy(model(X), y), "wrong sign")
    only_finding(ti.log_softmax(model(X))[np.arange(12), y].mean(), "wrong sign")
    log_density = -((X @ variable(np.ones(6)) - y) ** 2).sum() / 2
    assert_healthy(log_density)
    loss = log_density / 12
    assert [finding.kind for finding in ti.diagnose(loss).findings] == ["wrong sign"]
    assert_healthy(-nn.cross_entropy(model(X + variable(0 * X)), y))
    assert_healthy(-bce(model(X)[:, :1], 0 * ONES))


def test_a_gans_detach_is_right_in_one_loss_and_wrong_in_the_other():
    generator, critic = nn.MLP([6, 8, 6], rng=0), nn.MLP([6, 8, 1], rng=1)
    fake = generator(X)
    assert_healthy(bce(critic(X), ONES) + bce(critic(fake.detach()), 0 * ONES))
    assert_healthy(nn.binary_cross_entropy(ti.sigmoid(critic(fake.detach())), 0 * ONES))
    assert_healthy(bce(critic(fake), ONES))
    only_finding(bce(critic(fake.detach()), ONES), "detach", "generator.0.weight")

    only_finding(critic(fake.detach()).mean() - critic(X).mean(), "detach")
    first, second = nn.SGD(generator.parameters(), 0.1), nn.SGD(critic.parameters(), 0.1)
    assert first is not second  # each has its own optimizer, so it is trained by another loss
    assert_healthy(critic(fake.detach()).mean() - critic(X).mean())


def test_one_zeroed_layer_is_meant_and_two_in_a_row_are_stuck():
    model = nn.MLP([6, 8, 3], "tanh", rng=0)
    model[2].weight.data[...] = 0
    assert_healthy(nn.cross_entropy(model(X), y))
    model[0].weight.data[...] = 0
    only_finding(nn.cross_entropy(model(X), y), "identical units", "0.weight")


def test_only_a_bottleneck_excuses_a_missing_activation():
    def loss(width):
        model = nn.Sequential(nn.Linear(6, width, rng=0), nn.Linear(width, 3, rng=1))
        return nn.cross_entropy(model(X), y)

    only_finding(loss(8), "no activation")
    assert_healthy(loss(2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("forward", "rule", "is_wrong"),
    [
        (np.sin, lambda g, out, x: g * np.cos(x), False),
        (np.sin, lambda g, out, x: 1.05 * g * np.cos(x), True),
        (np.sin, lambda g, out, x: np.cos(x), True),
        (np.abs, lambda g, out, x: g * np.sign(x), False),
        (np.sign, lambda g, out, x: g, False),
        (lambda x: x, lambda g, out, x: -g, False),
    ],
)
def test_a_users_rule(forward, rule, is_wrong, dtype):
    loss = ti.primitive(forward, rule, name="mine")(variable(np.array([0, 0.7, -2], dtype))).sum()
    only_finding(loss, "wrong rule", "mine") if is_wrong else assert_healthy(loss)


def test_examples_are_followed_through_an_lstm_and_a_convolution():
    rng = np.random.default_rng(0)
    states = nn.LSTM(2, 4, batch_first=True, rng=0)(rng.standard_normal((12, 12, 2)))[0]
    head = nn.Linear(4, 3, rng=0)
    assert_healthy(nn.cross_entropy(head(states[:, -1]), y))
    only_finding(nn.cross_entropy(head(states[-1]), y), "leak", "x[:, -1]")
    layers = nn.Conv2d(1, 4, 3, rng=0), nn.BatchNorm2d(4), np.tanh, nn.MaxPool2d(2)
    features = nn.Sequential(*layers)(rng.standard_normal((12, 1, 4, 4)))
    assert_healthy(nn.cross_entropy(head(features.reshape(12, 4)), y))
    only_finding(nn.cross_entropy(head(features.reshape(4, 12).T), y), "leak", "reshape")


ROWS, ONE_HOT = np.arange(12), np.eye(3)[y]


@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        (lambda z: (ti.logsumexp(z, 1) - z[ROWS, y]).mean(), None),
        (lambda z: (ti.logsumexp(z) - z[ROWS, y]).mean(), "leak"),
        (lambda z: (z[ROWS, y] - ti.logsumexp(z, 1)).mean(), "wrong sign"),
        (lambda z: -(z - np.log(np.exp(z).sum(0)))[ROWS, y].mean(), "leak"),
        (lambda z: -(ONE_HOT * np.log(ti.softmax(z) + 1e-9)).sum(), None),
        (lambda z: -(ONE_HOT * np.log(ti.softmax(20 * z) + 1e-30)).sum(), "above chance"),
        (lambda z: nn.cross_entropy(z, np.where(y, y, -100)), None),
        (lambda z: nn.nll_loss(z, y), "no log"),
        (lambda z: nn.nll_loss(ti.softmax(z), y), "no log"),
        (lambda z: -z[:, 1].mean(), None),
        (lambda z: (z - ONE_HOT).mean(), "no square"),
        (lambda z: nn.l1_loss(z, ONE_HOT), None),
        (lambda z: nn.l1_loss(ti.sigmoid(z), 50 * ONE_HOT), "out of range"),
        (lambda z: nn.mse_loss(ti.relu(z), -ONE_HOT), "out of range"),
        (lambda z: nn.mse_loss(np.tanh(z), -ONE_HOT), None),
    ],
)
def test_losses_as_people_write_them(loss, kind):
    value = loss(nn.Linear(6, 3, rng=0)(X))
    only_finding(value, kind) if kind else assert_healthy(value)
