"""The claims of the two lessons, by their numbers in the tutorial. The pad has its own file."""

import importlib
import math
import re
from pathlib import Path

import lesson_activations as activations
import lesson_approximation as approximation
import lesson_backpropagation as backpropagation
import lesson_depth as depth
import lesson_geometry as geometry
import lesson_marble as marble
import lesson_perceptron as perceptron
import lesson_xor as xor
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted({path.stem for path in ROOT.glob("examples/lesson_*.py")} - {"lesson_figures"})


def logistic(z):
    return 1 / (1 + np.exp(-z))


def normal_share(z):
    return (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2


SLOPES = {
    "sigmoid": lambda z: logistic(z) * logistic(-z),
    "tanh": lambda z: 1 / np.cosh(z) ** 2,
    "ReLU": lambda z: (z > 0) * 1.0,
    "GELU": lambda z: normal_share(z) + z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi),
    "SiLU": lambda z: logistic(z) * (1 + z * logistic(-z)),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_runs_from_any_folder_and_names_its_pictures(
    script, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    importlib.import_module(script).main()
    named = set(map(Path, re.findall(r"^wrote (.*)", capsys.readouterr().out, re.M)))
    assert named and named == set(tmp_path.resolve().glob("output/*"))
    assert all(path.stat().st_size > 2000 for path in named)


def test_1_each_correction_adds_a_mistaken_example_and_the_last_leaves_none():
    X, y = perceptron.separable(0, **perceptron.USUAL)
    model = nn.Perceptron(keep_path=True).fit(X, y)
    signed = y[:, None] * np.column_stack([X, np.ones(len(X))])
    causes = signed[model.corrected_]
    assert not model.path_[0].any()
    assert_allclose(np.diff(model.path_, axis=0), causes)
    assert (np.sum(model.path_[:-1] * causes, axis=1) <= 0).all()
    assert (signed @ model.path_[-1] > 0).all()


def test_2_both_inequalities_of_the_proof_hold_after_every_correction():
    X, y = perceptron.separable(1, margin=0.03, points=200, dimension=5)
    path, bound = nn.Perceptron(keep_path=True).fit(X, y).path_, nn.novikoff_bound(X, y)
    k = np.arange(len(path))
    assert len(k) > 20
    assert (path @ bound.direction >= k * bound.margin - 1e-12).all()
    assert (np.sum(path**2, axis=1) <= k * bound.radius**2 + 1e-12).all()


@pytest.mark.parametrize("settings", [{"points": 3000}, {"dimension": 64}, {"margin": 0.025}])
def test_2_the_margin_alone_limits_the_corrections(settings):
    corrections, bounds = perceptron.trials(**settings)
    margin = (perceptron.USUAL | settings)["margin"] / math.hypot(1, 0.4)  # with the bias folded in
    assert (corrections <= bounds).all() and (bounds <= 2 / margin**2).all()


def test_3_no_line_separates_xor():
    with pytest.warns(nn.ConvergenceWarning):
        model = nn.Perceptron(max_passes=5, keep_path=True).fit(xor.X, xor.Y)
    assert len(model.path_) == 21 and not model.path_[::4].any()
    assert not nn.novikoff_bound(xor.X, xor.Y).separable


def test_3_or_minus_and_is_xor_but_steps_pass_no_gradient():
    model = xor.by_hand()
    assert model[:2](xor.X).numpy().T.tolist() == [[0, 1, 1, 1], [0, 0, 0, 1]]
    assert_array_equal(model(xor.X).numpy(), xor.Y)
    xor.loss(model).backward()
    assert not model[0].weight.grad.any() and not model[0].bias.grad.any()
    assert model[2].weight.grad.any()


def test_3_one_run_learns_xor_and_another_stays_at_one_half_on_two_inputs():
    (good, _), (stuck, losses) = xor.one_of_each().values()
    assert_allclose(ti.sigmoid(good(xor.X)).numpy(), xor.Y, atol=0.01)
    misses = np.sort(abs(ti.sigmoid(stuck(xor.X)).numpy() - xor.Y).ravel())
    assert_allclose(misses, [0, 0, 0.5, 0.5], atol=0.01)
    assert losses[1000:] == pytest.approx([2 * math.log(2)] * 1000, abs=0.01)


@pytest.mark.parametrize("name", SLOPES)
def test_4_the_engine_finds_each_derivative(name):
    z = np.linspace(-8, 8, 33)
    slopes = activations.derivative(activations.ACTIVATIONS[name], z)
    assert_allclose(slopes, SLOPES[name](z), atol=1e-12)
    assert (slopes[-1] < 1e-3) == (name in ("sigmoid", "tanh"))


def test_4_linear_layers_collapse_unless_activations_part_them():
    model, x = activations.random_network(1), np.linspace(-3, 3, 20)[:, None]
    single = activations.collapsed(list(model[::2]))
    assert_allclose(single(x).numpy(), model[::2](x).numpy(), atol=1e-12)
    assert abs(np.diff(model(x).numpy().ravel(), 2)).max() > 0.1


@pytest.mark.parametrize("f", [approximation.wave, math.exp, lambda x: x if x > 0 else -3 * x])
def test_5_the_error_halves_when_the_neurons_double(f):
    models = [approximation.bump_network(f, -1, 2, bins) for bins in (32, 64, 128)]
    assert [len(model[0].weight) for model in models] == [64, 128, 256]
    errors = np.array([approximation.largest_error(model, f, -1, 2) for model in models])
    assert_allclose(errors[1:] / errors[:-1], 0.5, atol=0.03)


def test_5_two_sharp_sigmoids_make_an_indicator():
    model = approximation.bump_network(lambda x: 1 < x < 2, 0, 3, bins=3, sharpness=1e4)
    assert_allclose(model([[0.99], [1.01], [1.99], [2.01]]).numpy().T, [[0, 1, 1, 0]], atol=1e-12)


def test_6_depth_makes_a_saw_that_width_needs_far_more_parameters_for():
    deep, equal = depth.folding_network(5), depth.shallow_network(10, 5)
    assert depth.size(deep) == depth.size(equal) == 31
    assert depth.error(deep) == 0 and depth.error(equal) > 0.2
    deep, wide = depth.folding_network(8), depth.shallow_network(256, 8)
    assert depth.error(deep, 8) == 0 and depth.error(wide, 8) < 1e-8
    assert (depth.size(deep), depth.size(wide)) == (49, 769)


def test_6_any_shallow_network_of_that_size_has_too_few_corners():
    def corners(model):  # one that falls between two samples bends the line at both
        return np.sum(abs(np.diff(model(depth.X).numpy().ravel(), 2)) > 1e-9)

    assert corners(depth.folding_network(5)) == 31
    for seed in range(10):
        model, rng = nn.MLP([1, 10, 1], rng=seed), np.random.default_rng(seed)
        model[0].bias.data = -model[0].weight.numpy().ravel() * rng.random(10)
        assert 0 < corners(model) <= 2 * 10


def test_7_width_brings_success_and_a_typical_failure_has_two_outputs_at_one_half():
    from xor_widths import final_outputs

    misses = [np.sort(abs(final_outputs(width) - xor.Y.T)) for width in (2, 3, 4)]
    assert [np.sum(runs[:, -1] < 0.1) for runs in misses] == [49, 92, 98]
    failures = misses[0][misses[0][:, -1] >= 0.1]
    assert np.isclose(failures, [0, 0, 0.5, 0.5], atol=0.01).all(1).mean() > 0.9


@pytest.mark.parametrize("widths", [[1, 1], [2, 3, 2], [4, 1, 5, 3, 2, 6]])
@pytest.mark.parametrize("name", SLOPES)
def test_8_the_engine_gives_the_derived_deltas_and_gradients(name, widths):
    rng, f = np.random.default_rng(len(widths)), activations.ACTIVATIONS[name]
    w, theta = backpropagation.random_layers(widths, rng)
    x, Y = rng.normal(size=widths[0]), rng.normal(size=widths[-1])
    cost, tensors = backpropagation.recorded(w, theta, x, Y, f)
    cost.backward()
    for key, layers in backpropagation.by_hand(w, theta, x, Y, f, SLOPES[name]).items():
        for derived, tensor in zip(layers, tensors[key], strict=True):
            assert_allclose(tensor.grad, derived, rtol=1e-10, atol=1e-14)


def test_8_the_exercise_has_two_slips_and_grade_names_them():
    w, theta = backpropagation.random_layers([2, 3, 2], np.random.default_rng(0))
    report = backpropagation.exercise(w, theta, np.array([1.0, -0.5]), np.array([1.0, 0.0]))
    kinds = {finding.name: finding.kind for finding in report.findings}
    assert kinds == {"θ0": "sign", "z1": "local derivative", "θ1": "follows", "w1": "follows"}


def positions(rule, lr, steps=200):
    return np.array([state["w"] for state in marble.roll(rule, lr, steps)])


def slope(w):
    return np.array([0.3 * w[0] + 5.6 * (w[0] + 2) * np.exp(-8 * (w[0] + 2) ** 2), 0.5 * w[1]])


def test_9_inertia_remembers_one_gradient_and_momentum_the_whole_move():
    inertia, momentum = positions("one-step inertia", 0.1, 9), positions("momentum", 0.1, 9)
    for t in range(1, 9):
        remembered = -0.1 * slope(inertia[t - 1])
        assert_allclose(inertia[t + 1], inertia[t] - 0.1 * slope(inertia[t]) + 0.9 * remembered)
        remembered = momentum[t] - momentum[t - 1]
        assert_allclose(momentum[t + 1], momentum[t] - 0.1 * slope(momentum[t]) + 0.9 * remembered)
    assert_allclose(inertia[:3], momentum[:3])
    assert abs(inertia[3] - momentum[3]).min() > 0.01


@pytest.mark.parametrize(
    ("lr", "escaping"), [(0.1, {"momentum"}), (0.28, {"one-step inertia"}), (0.34, marble.RULES)]
)
def test_10_inertia_can_leave_a_minimum_in_which_plain_descent_stops(lr, escaping):
    for rule in ("one-step inertia", "momentum"):
        assert (abs(positions(rule, lr)[-1]).max() < 0.01) == (rule in escaping)
    rest = positions("plain descent", lr)[-1]
    assert rest[0] < -1.8 and abs(slope(rest)).max() < 1e-4
    assert slope(rest - 0.01).max() < 0 < slope(rest + 0.01).min()


def test_11_the_hidden_layers_make_the_classes_separable():
    X, y = geometry.rings(200, seed=0)
    model, history, _ = geometry.trained(X, y)
    assert not nn.novikoff_bound(X, y).separable
    assert nn.novikoff_bound(model[:-1](X).numpy(), y).separable
    assert history["val_accuracy"][-1] > 0.98
