"""The five programs of the benchmarks learn, give the same numbers under `jit`, and can be seen."""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_it as ti
from benchmarks.programs import (
    classifier,
    gaussian_process,
    language_model,
    oscillator,
    scalar_network,
)

NETWORKS = [language_model, classifier, oscillator]
each_network = pytest.mark.parametrize("program", NETWORKS, ids=lambda program: program.__name__)


def trained(program, steps):
    model = program.Model()
    step = ti.jit(program.training_step(model))
    return model, [step(*batch).item() for batch in islice(program.batches(), steps)]


@each_network
def test_a_network_trains_alike_eagerly_and_under_jit(program):
    eager, compiled = (program.Model(8, np.float64) for _ in range(2))
    steps = program.training_step(eager), ti.jit(program.training_step(compiled))
    for batch in islice(program.batches(), 5):
        assert_allclose(*[step(*batch).item() for step in steps], rtol=1e-10)
    assert steps[1].backend is not None
    for a, b in zip(eager.parameters(), compiled.parameters(), strict=True):
        assert_allclose(a.data, b.data, atol=1e-7)


def test_the_language_model_counts_on():
    model, losses = trained(language_model, 400)
    assert losses[0] > 2.5 and np.mean(losses[-20:]) < 0.25
    # Only attention to the earlier number can tell "fifty" from "sixty".
    assert language_model.continued(model, "fifty-one, fifty-two, ", 11) == (
        "fifty-one, fifty-two, fifty-three"
    )


def test_the_classifier_knows_new_images():
    assert classifier.accuracy(classifier.Model()) < 0.5
    assert classifier.accuracy(trained(classifier, 200)[0]) > 0.95


def test_the_oscillator_finds_the_exact_solution():
    model = oscillator.Model()
    step, errors = ti.jit(oscillator.training_step(model)), []
    for i, batch in enumerate(islice(oscillator.batches(), 1500)):
        step(*batch)
        if i % 100 == 0:  # Adam's steps keep it moving round the minimum
            errors.append(oscillator.largest_error(model))
    assert errors[0] > 0.5 and min(errors) < 0.02


@pytest.mark.parametrize("points", [60, 150])
def test_scipy_finds_the_noise_of_the_gaussian_process(points):
    objective, data = (
        ti.value_and_grad(gaussian_process.surprise),
        gaussian_process.observations(points),
    )
    eager, compiled = (gaussian_process.fitted(f, *data) for f in (objective, ti.jit(objective)))
    assert eager.success and compiled.success
    assert_allclose(compiled.fun, eager.fun, rtol=1e-7)
    first_scale, second_scale, _, noise = np.exp(eager.x)
    assert second_scale > 5 * first_scale
    assert noise == pytest.approx(gaussian_process.NOISE, rel=0.2)


def test_the_network_of_single_numbers_learns_xor():
    eager, compiled = (scalar_network.starting_layers(scalar_network.weight) for _ in range(2))
    steps = scalar_network.training_step(eager), ti.jit(scalar_network.training_step(compiled))
    for _ in range(300):
        assert_allclose(*[step().item() for step in steps], rtol=1e-9)
    outputs = [scalar_network.predict(compiled, xs).item() for xs in scalar_network.POINTS]
    assert_allclose(outputs, scalar_network.TARGETS, atol=0.15)


def assert_can_be_seen(loss, parameter_name):
    assert parameter_name in ti.draw(loss).source
    assert parameter_name in str(ti.explain(loss))
    assert not ti.diagnose(loss).findings


@each_network
def test_a_network_can_be_seen(program):
    model = program.Model()
    model.parameters()[-2].name = "last"
    assert_can_be_seen(program.loss_of(model, *next(program.batches())), "last")


def test_the_gaussian_process_can_be_seen():
    logs = ti.Tensor(gaussian_process.START, requires_grad=True, name="logs")
    assert_can_be_seen(gaussian_process.surprise(logs, *gaussian_process.observations()), "logs")


def test_the_network_of_single_numbers_can_be_seen():
    layers = scalar_network.starting_layers(scalar_network.weight)
    layers[-1][0][-1].name = "last"
    assert_can_be_seen(scalar_network.loss_of(layers), "last")
