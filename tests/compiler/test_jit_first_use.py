"""What a function stores is its own, even if it then reads it back from an outer object."""

from types import FunctionType

import numpy as np
import pytest
from twins import check_story, must_trace

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

X = np.array([1.0, 2.0, 3.0])


def in_an_attribute(model):
    if not model.built:
        model.weight = nn.Parameter(X)
        model.built = True
    return model.weight


def in_a_global(model):
    global kept
    if not model.built:
        kept, model.built = nn.Parameter(X), True
    return kept


def under_a_computed_name(model):
    if not model.built:
        setattr(model, f"scale{len(X)}", nn.Parameter(X))
        model.built = True
    return model.scale3


def in_a_module_dict(model):
    if "new" not in model.layers:
        model.layers["new"] = nn.Linear(3, 3, rng=0)
    return model.layers["new"].bias


class Lazy(nn.Module):
    def __init__(self, make):
        self.make, self.built, self.h = make, False, None
        self.linear, self.layers = nn.Linear(3, 3, rng=1), nn.ModuleDict()

    def forward(self, x):
        scale = self.make(self)
        return self.linear(x * scale)


@pytest.mark.parametrize(
    "make", [in_an_attribute, in_a_global, under_a_computed_name, in_a_module_dict]
)
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_weight_that_is_made_on_first_use_gets_its_first_gradient(make, in_a_loop):
    def story(jit):
        model = Lazy(FunctionType(make.__code__, dict(globals())))  # each run has its own `kept`

        def loop(rows):
            return ti.scan(lambda _, x: (None, model(x)), None, rows)[1]

        f = jit(loop if in_a_loop else model)
        for _ in range(2):
            f(np.stack([X, -X, X])).sum().backward()
            yield model.make(model).grad

    with pytest.warns(EagerWarning, match="new weight"):
        check_story(story, "numpy")


def test_a_buffer_that_is_registered_inside_holds_numbers():
    def story(jit):
        model = nn.Linear(3, 3, rng=0)
        f = jit(lambda x: model.register_buffer("last", 2 * x))
        for x in X, -X:
            f(x)
            yield model.last

    with pytest.warns(EagerWarning, match="`last`"):
        check_story(story, "numpy")


@must_trace
def test_a_result_may_pass_through_an_attribute():
    def story(jit):
        model = Lazy(None)

        @jit
        def f(x):
            model.h = 2 * x, ti.Tensor(X)
            model.linear(x)
            h, model.h = model.h, None
            return h

        for x in X, -X:
            yield (result := f(x))
            result[1].data += 1

    check_story(story, "numpy")
