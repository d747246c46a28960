"""The strategies that make tensors, shapes and random programs."""

import re

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tinygrad_it as ti
from tinygrad_it import testing
from tinygrad_it.testing import expressions, inputs_of


def with_inputs(dtype=np.float64, **options):
    return expressions(**options).flatmap(lambda f: st.tuples(st.just(f), inputs_of(f, dtype)))


@given(with_inputs(smooth=False, scalar=False))
def test_an_expression_prints_as_code_that_reproduces_it(case):
    f, inputs = case
    namespace = {"np": np, "ti": ti}
    exec(repr(f), namespace)
    assert_array_equal(namespace["f"](*inputs), f(*inputs))


@pytest.mark.parametrize(
    "wanted", ["@", "concatenate", "softmax", r"\[\[0, -1, 0", "axis=-", r"(?s)(v0.*){4}"]
)
def test_expressions_are_varied_and_share_results(wanted):
    search = settings(max_examples=3000, phases=[Phase.generate])
    assert find(expressions(), lambda f: re.search(wanted, f.source), settings=search)


@given(testing.tensors((2, 3), 0.5, 2, kinks=[1], margin=0.2, distinct=True, dtype=np.float32))
def test_tensors_keep_to_their_options(t):
    x = t.numpy()
    assert (t.shape, t.dtype, t.requires_grad) == ((2, 3), np.float32, True)
    assert ((x > 0.5) & (x < 2) & (abs(x - 1) >= 0.2)).all()
    assert len(np.unique(x)) == 6


@given(testing.arrays((40, 50), 0, 1, distinct=True), testing.values(-1, 1, kinks=[0]))
def test_large_arrays_and_single_values(x, value):
    assert len(np.unique(x)) == 2000 and x.min() > 0 and x.max() < 1
    assert 0.05 <= abs(value) < 1


@given(testing.broadcastable_shapes(3), st.data())
def test_shapes_broadcast_and_axes_fit(shapes, data):
    whole = np.ones(np.broadcast_shapes(*shapes))
    assert whole.sum(data.draw(testing.axes(whole.ndim))).sum() == whole.size


@pytest.mark.parametrize(
    "options", [{"low": 1, "high": 0}, {"high": np.inf}, {"kinks": [0], "margin": 5}]
)
def test_an_empty_domain_is_refused(options):
    with pytest.raises(ValueError, match=r"low|nothing between"):
        testing.values(**options)
