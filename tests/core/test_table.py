"""Every row of the table against central finite differences. A new row needs no new test."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from primitive_cases import cases

import nn  # noqa: F401 (adds rows)
import tinygrad_it as ti
import tinygrad_it.compiler  # adds rows
import tinygrad_it.scipy  # adds rows
from tinygrad_it.core.table import TABLE, Family, Primitive
from tinygrad_it.testing import check_grads

# The compiler's "overwritten" is no derivative: it sends the gradient to a value it has replaced.
ROWS = [row for row in TABLE.values() if row.differentiable and row.name != "overwritten"]
STEP = 1e-6


def as_function(row, inputs, options):
    """The row as a function of its float inputs, and those inputs."""
    moving = [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray) and x.dtype.kind == "f"]

    def function(*values):
        replaced = dict(zip(moving, values, strict=True))
        return row(*[replaced.get(i, x) for i, x in enumerate(inputs)], **options)

    return function, [inputs[i] for i in moving]


def differences(function, inputs, i, step=STEP):
    """The Jacobian in input `i`, from plain NumPy alone."""
    jacobian = np.zeros(np.shape(function(*inputs)) + inputs[i].shape)
    for index in np.ndindex(inputs[i].shape):
        ahead, behind = [x.copy() for x in inputs], [x.copy() for x in inputs]
        ahead[i][index] += step
        behind[i][index] -= step
        jacobian[(..., *index)] = (function(*ahead) - function(*behind)) / (2 * step)
    return jacobian


def check_first_order(function, inputs):
    tensors = [ti.Tensor(x, requires_grad=True) for x in inputs]
    out = function(*tensors)
    assert_allclose(out.numpy(), function(*inputs), 1e-13)
    g = np.cos(np.arange(out.size)).reshape(out.shape)
    out.backward(g)
    for i, tensor in enumerate(tensors):
        expected = np.tensordot(g, differences(function, inputs, i), g.ndim)
        rounding = 1e-8 * (1 + abs(out.numpy()).sum())
        coarser = np.tensordot(g, differences(function, inputs, i, 3 * STEP), g.ndim)
        assume(np.allclose(coarser, expected, 1e-6, rounding))  # not right beside a pole or a kink
        assert_allclose(tensor.grad, expected, 1e-6, rounding, strict=True)


def check_recorded_pullback(function, inputs):
    """The same numbers when some of a rule's arguments are Tensors, and the others arrays."""
    g = np.ones(np.shape(function(*inputs)))
    expected = ti.vjp(function, *inputs)[1](g)
    mixed = ti.vjp(function, *inputs[:-1], ti.Tensor(inputs[-1], requires_grad=True))[1](g)
    with ti.no_grad():
        for found, wanted in zip(mixed, expected, strict=True):
            assert_allclose(np.asarray(found), wanted, 1e-9, 1e-12)


def check_float32(function, inputs):
    tensors = [ti.Tensor(x, requires_grad=True, dtype=np.float32) for x in inputs]
    out = function(*tensors)
    out.sum().backward()
    assert {tensor.grad.dtype for tensor in tensors} == {np.dtype(np.float32)}
    return out.dtype


def check_family(row, function, inputs):
    """What the row declares decides which NaNs are dropped, so it has to be true."""
    x, jacobian = inputs[0], differences(function, inputs, 0)
    if row.family is Family.ELEMENTWISE:
        shape = jacobian.shape[: jacobian.ndim - x.ndim]
        source = np.broadcast_to(np.arange(x.size).reshape(x.shape), shape)
        elsewhere = source[..., None] != np.arange(x.size)
        assert not jacobian.reshape(*shape, x.size)[elsewhere].any()
    if row.routes and not row.selects and jacobian.size:
        assert jacobian.reshape(-1, x.size).any(0).all(), "it leaves elements out, so it selects"


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row(row):
    @settings(max_examples=settings().max_examples // (2 if row.family is Family.OTHER else 7))
    @given(cases(row))
    def check(case):
        function, inputs = as_function(row, *case)
        before = [np.copy(x) for x in case[0]]
        check_first_order(function, inputs)
        check_grads(function, *inputs, order=2)
        check_recorded_pullback(function, inputs)
        check_family(row, function, inputs)
        assert check_float32(function, inputs) == case[1].get("dtype", np.float32)
        for x, original in zip(case[0], before, strict=True):
            assert_array_equal(x, original)

    check()


@given(st.data())
def test_a_new_row_with_a_wrong_rule_would_be_caught(data):
    row = Primitive("log2", np.log2, lambda g, out, x: g / x / 0.6938, family=Family.ELEMENTWISE)
    with pytest.raises(AssertionError, match="Not equal"):
        check_first_order(*as_function(row, *data.draw(cases(row))))
