"""Randomly composed programs with shared results."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.testing import check_grads, expressions, inputs_of


def with_inputs(dtype=np.float64, **options):
    return expressions(**options).flatmap(lambda f: st.tuples(st.just(f), inputs_of(f, dtype)))


def leaves(inputs):
    return [ti.Tensor(x, requires_grad=True) for x in inputs]


@given(with_inputs(smooth=False, scalar=False))
def test_values_are_numpys(case):
    f, inputs = case
    assert_allclose(f(*leaves(inputs)).numpy(), f(*inputs), 1e-12, 1e-13, strict=True)


@given(with_inputs(scalar=False))
def test_two_derivatives_match_finite_differences(case):
    f, inputs = case
    check_grads(f, *inputs)


@given(with_inputs(smooth=False))
def test_gradient_with_kinks_matches_finite_differences(case):
    f, inputs = case
    rng = np.random.default_rng(0)  # equal inputs would make ties
    check_grads(f, *[x + rng.uniform(0, 1e-2, x.shape) for x in inputs], order=1)


@given(with_inputs())
def test_backward_matches_a_plain_central_difference_in_every_element(case):
    """Shares nothing with `check_grads`, so the two cannot be wrong together."""
    f, inputs = case
    tensors = leaves(inputs)
    f(*tensors).backward()
    for x, tensor in zip(inputs, tensors, strict=True):
        expected = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            middle = x[index]
            x[index] = middle + 1e-6
            ahead = f(*inputs)
            x[index] = middle - 1e-6
            expected[index] = (ahead - f(*inputs)) / 2e-6
            x[index] = middle
        assert_allclose(tensor.grad, expected, 1e-5, 1e-6, strict=True)


@given(with_inputs(smooth=False))
def test_backward_grad_and_jvp_agree(case):
    f, inputs = case
    tensors = leaves(inputs)
    f(*tensors).backward()
    gradients = ti.grad(f, range(len(inputs)))(*inputs)
    for tensor, gradient in zip(tensors, gradients, strict=True):
        assert_allclose(tensor.grad, gradient, 1e-12, 1e-13, strict=True)
    tangents = [np.cos(x) for x in inputs]
    expected = sum(np.sum(g * v) for g, v in zip(gradients, tangents, strict=True))
    assert_allclose(ti.jvp(f, inputs, tangents)[1], expected, 1e-9, 1e-11)


@given(with_inputs(n_inputs=1))
def test_hessian_is_symmetric_and_agrees_with_hvp(case):
    f, (x,) = case
    hessian = ti.hessian(f)(x).reshape(x.size, x.size)
    assert_allclose(hessian, hessian.T, 1e-9, 1e-11)
    assert_allclose(ti.hvp(f, x, np.cos(x)).ravel(), hessian @ np.cos(x).ravel(), 1e-9, 1e-11)


@given(with_inputs(np.float32, smooth=False))
def test_float32_stays_float32(case):
    f, inputs = case
    tensors = leaves(inputs)
    result = f(*tensors)
    result.backward()
    assert {result.dtype, *[tensor.grad.dtype for tensor in tensors]} == {np.dtype(np.float32)}


@given(with_inputs(smooth=False))
def test_edits_after_the_forward_pass_change_no_gradient(case):
    f, inputs = case
    untouched, edited = leaves(inputs), leaves(inputs)
    f(*untouched).backward()
    result = f(*edited)
    for x, tensor in zip(inputs, edited, strict=True):
        x[...] = tensor.data[...] = np.nan
    result.backward()
    for a, b in zip(untouched, edited, strict=True):
        assert_array_equal(a.grad, b.grad)
