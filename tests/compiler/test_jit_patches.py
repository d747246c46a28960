"""State that no line of the function names, and changes to what belongs to a library."""

import abc
import builtins
import contextlib
import logging
import warnings
from types import SimpleNamespace
from typing import Protocol, runtime_checkable
from unittest import mock

import numpy as np
import pytest
from twins import BACKENDS

import nn
import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
X = np.array([[1.0, -2.0]])


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@runtime_checkable
class Scaled(Protocol):
    scale: float


def registered():
    base, kind = abc.ABCMeta("Base", (), {}), type("Kind", (), {})
    item = kind()
    return lambda x: x * isinstance(item, base), lambda: base.register(kind)


def protocol():
    item = Thing()
    return lambda x: x * isinstance(item, Scaled), lambda: setattr(item, "scale", 1)


def duck(function, name, old, new):
    item = Thing(**{name: old})
    return lambda x: x * function(item), lambda: setattr(item, name, new)


def namespaces(same):
    a, b = SimpleNamespace(k=1), SimpleNamespace(k=1)
    listed = [a]
    return lambda x: x * same(a, b, listed), lambda: setattr(b, "k", 2)


def in_local_lists(a, b, _):
    left, right = [a], [b]
    return left == right


def check_change(f, change, backend):
    compiled = ti.jit(f, backend=backend)
    before = compiled(X)
    compiled(X)
    change()
    assert repr(compiled(X)) == repr(f(X)) != repr(before)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "make",
    [
        registered,
        protocol,
        lambda: duck(np.shape, "shape", (2,), (3,)),
        lambda: duck(np.ndim, "ndim", 2, 3),
        lambda: duck(np.iscomplexobj, "dtype", np.dtype(float), np.dtype(complex)),
        lambda: namespaces(in_local_lists),
        lambda: namespaces(lambda a, b, listed: b in listed),
        lambda: namespaces(lambda a, b, listed: listed.count(b)),
    ],
)
def test_what_python_and_numpy_ask_an_object(make, backend):
    check_change(*make(), backend)


LOGGER, LAYER = logging.getLogger("patches"), nn.Linear(2, 2, rng=0)
POLYNOMIAL = np.polynomial.Polynomial([1, 2])


@pytest.mark.parametrize(
    ("f", "patch"),
    [
        (lambda x: x * round(2.2), (builtins, "round", np.ceil)),
        (lambda x: x * LOGGER.isEnabledFor(40), (LOGGER, "disabled", True)),
        (LAYER, (nn.Linear, "forward", lambda self, x: x)),
        (LAYER, (nn.Linear, "__call__", lambda self, x: x)),
        (lambda x: LAYER(x).relu() + 1, (ti.Tensor, "relu", lambda self: self * 2)),
        (lambda x: x * POLYNOMIAL.degree(), (type(POLYNOMIAL).__base__, "degree", lambda _: 5)),
    ],
)
def test_a_patch_takes_effect(f, patch):
    patch = mock.patch.object(*patch)
    try:
        check_change(f, patch.start, None)
    finally:
        patch.stop()


@pytest.mark.parametrize(
    "f",
    [lambda x: x * LOGGER.isEnabledFor(40), lambda x: x * logging.getLogger("a").isEnabledFor(40)],
)
def test_logging_that_is_disabled(f):
    try:
        check_change(f, logging.disable, None)
    finally:
        logging.disable(logging.NOTSET)


def test_a_setting_that_a_layer_reads_by_a_computed_name():
    loss, labels = nn.CrossEntropyLoss(), np.array([0])
    check_change(lambda x: loss(x, labels), lambda: setattr(loss, "label_smoothing", 0.5), None)


@pytest.mark.parametrize("around", [lambda f: f, ti.jit])
def test_a_compiled_optimizer_step_notices_a_layer_that_it_lacks(around):
    model = nn.Sequential(nn.Linear(2, 1, rng=0))
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    backward, step = around(lambda x: model(x).sum().backward()), ti.jit(optimizer.step)

    def train():
        for _ in range(4):
            optimizer.zero_grad()
            backward(X)
            step()
        return step.program

    assert train() is train() is not None
    model.append(nn.Linear(1, 1, rng=0))
    with pytest.raises(ValueError, match="after the optimizer"):
        train()


@pytest.mark.parametrize("kind", [ti.Tensor, nn.Parameter])
def test_a_patch_to_an_operator(kind):
    w = nn.Parameter(X)
    f = ti.jit(lambda x: w + x)
    for patch in None, lambda a, b: a * b, lambda a, b: a - b, None:
        with mock.patch.object(kind, "__add__", patch) if patch else contextlib.nullcontext():
            assert repr(f(X)) == repr(w + X)


def test_a_warning_may_be_made_an_error_later():
    def log(x):
        try:
            return np.log(x)
        except RuntimeWarning:
            return 0 * x

    f = ti.jit(log)
    f(abs(X))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert not f(X).any()
