"""The project's own examples and benchmark programs, as healthy runs that were not tuned on.

They run as they are, and make their own models. So a watch begins whenever one makes an optimizer.
"""

import sys
from contextlib import ExitStack, chdir, redirect_stdout
from importlib import import_module
from io import StringIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import nn
import tinygrad_it as ti
from benchmarks.programs import gaussian_process, scalar_network

sys.path.append(str(Path(__file__).parents[2] / "examples"))
SHIPPED = {}


def shipped(program):
    """`program` returns or yields reports: what `watch` and `diagnose` give."""
    return SHIPPED.setdefault(program.__name__, program)


def trained_by(function, *arguments):
    """Call `function`, and return the report on each training that it does."""
    runs, create = [], nn.Optimizer.__init__
    with ExitStack() as watching:

        def create_and_watch(optimizer, *args, **kwargs):
            create(optimizer, *args, **kwargs)
            watching.close()
            runs.append(watching.enter_context(nn.watch(optimizer.params, optimizer)))

        with patch.object(nn.Optimizer, "__init__", create_and_watch):
            function(*arguments)
    return runs


def _benchmark_program(name, steps):
    program = import_module(f"benchmarks.programs.{name}")
    model = program.Model()
    step = program.training_step(model)
    with nn.watch(model) as run:
        for i, batch in enumerate(islice(program.batches(), steps)):
            loss = step(*batch)
            if i in (0, 9, steps - 1):
                yield ti.diagnose(loss)
    yield run


for _name, _steps in [("classifier", 150), ("language_model", 120), ("oscillator", 300)]:
    SHIPPED[f"programs.{_name}"] = lambda name=_name, steps=_steps: _benchmark_program(name, steps)


@shipped
def scalar_neurons():
    layers = scalar_network.starting_layers(scalar_network.weight)
    step = scalar_network.training_step(layers)
    with nn.watch(layers) as run:
        for _ in range(200):
            loss = step()
    return run, ti.diagnose(loss)


@shipped
def gaussian_process_at_its_start():
    logs = ti.Tensor(gaussian_process.START, requires_grad=True)
    yield ti.diagnose(gaussian_process.surprise(logs, *gaussian_process.observations()))


@shipped
def curve_fit():
    example = import_module("curve_fit")
    t, y = example.measurements(0)
    for point in (example.GUESS, example.fit(t, y)[0]):
        parameters = ti.Tensor(point, requires_grad=True)
        yield ti.diagnose(np.sum((example.model(parameters, t) - y) ** 2))


@shipped
def custom_operation():
    M, e = ti.Tensor([1.0, 2.0], requires_grad=True), ti.Tensor(0.5, requires_grad=True)
    yield ti.diagnose(import_module("custom_operation").kepler(M, e).sum())


@shipped
def xor_widths():
    example = import_module("xor_widths")
    for width in example.WIDTHS:
        weights = [ti.Tensor(w[0], requires_grad=True) for w in example.starting_weights(width)]
        yield ti.diagnose(example.loss(weights))


@shipped
def xor():
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(StringIO()):
        return trained_by(import_module("xor").main)


@shipped
def digits():
    with patch.object(sys, "argv", ["digits", "--epochs", "3"]), redirect_stdout(StringIO()):
        return trained_by(import_module("digits").main)


@shipped
def digit_reader():
    X, y, *_ = import_module("digit_data").load_digits(None)
    return trained_by(import_module("digit_reader").train, [(X, y)], 150)


@shipped
def sweep():
    train = import_module("sweep").train
    grid = [(width, lr) for width in (4, 16) for lr in (0.003, 0.03)]
    return trained_by(lambda: [train(*settings, 0, 40) for settings in grid])


@shipped
def lesson_geometry():
    example = import_module("lesson_geometry")
    return trained_by(example.trained, *example.rings(200, seed=0))


@shipped
def lesson_xor():
    return trained_by(import_module("lesson_xor").trained, 0)


@shipped
def lesson_marble():
    example = import_module("lesson_marble")
    return trained_by(lambda: [example.roll(rule, 0.1) for rule in example.RULES])
