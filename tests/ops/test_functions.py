"""Every supported call gives NumPy's values, and derivatives that match finite differences."""

import numpy as np
import pytest
from numpy_cases import DIFFERENTIABLE, WITHOUT_GRADIENT, function_of

import tinygrad_it as ti
from tinygrad_it.arraylike.elements import gathered
from tinygrad_it.testing import check_grads
from tinygrad_it.trees import flatten, tree_map

# Newer NumPy deprecates `fix`, and `dot` with a stack on the right.
pytestmark = pytest.mark.filterwarnings("error", "ignore:numpy.(fix|dot):DeprecationWarning")


def leaves(result):
    return flatten(result)[0]


def assert_same(ours, numpys):
    assert flatten(ours)[1] == flatten(numpys)[1]
    for mine, theirs in zip(leaves(ours), leaves(numpys), strict=True):
        mine = mine.numpy() if isinstance(mine, ti.Tensor) else mine
        if np.asarray(theirs).dtype.kind == "f":
            tolerance = 100 * np.finfo(theirs.dtype).eps
            np.testing.assert_allclose(mine, theirs, tolerance, tolerance / 10, strict=True)
        else:
            np.testing.assert_array_equal(mine, theirs, strict=True)


def values_shapes_and_dtypes_are_numpys(f, arrays):
    for dtype in (np.float64, np.float32):
        cast = [x.astype(dtype) for x in arrays]
        assert_same(f(*[ti.Tensor(x, requires_grad=True) for x in cast]), f(*cast))


def first_and_second_derivatives_are_right(f, arrays):
    if all(x.size for x in arrays) and any(np.size(y) for y in leaves(f(*arrays))):
        check_grads(f, *arrays)
    else:  # nothing to vary, or nothing to measure
        gradients = ti.grad(lambda xs: sum(np.sum(y) for y in leaves(f(*xs))))(arrays)
        for gradient, x in zip(gradients, arrays, strict=True):
            assert gradient.shape == x.shape and np.isfinite(gradient).all()


def total(result):
    return sum(np.sum(np.sin(y)) for y in leaves(result))


def float32_gradients_stay_float32_and_agree_with_float64(f, arrays):
    singles = [x.astype(np.float32) for x in arrays]
    gradient = ti.grad(lambda xs: total(f(*xs)))
    for single, double in zip(gradient(singles), gradient(arrays), strict=True):
        assert single.dtype == np.float32
        np.testing.assert_allclose(single, double, atol=1e-4 * (1 + abs(double).max(initial=0)))


def a_trace_holds_for_other_values(f, arrays):
    def with_gradient(*xs):
        return f(*xs), ti.grad(lambda xs: total(f(*xs)))(xs)

    others = [0.9 * x for x in arrays]
    mapped = ti.vmap(with_gradient)(*map(np.stack, zip(arrays, others, strict=True)))
    for found, expected in zip(leaves(mapped), leaves(with_gradient(*others)), strict=True):
        np.testing.assert_allclose(found[1], expected, 1e-9, 1e-12)


# NumPy does not offer these calls to a Tensor when it is only in the last argument.
NOT_DISPATCHED = ("select([u", "interp(M, k, w, s", "M.dot(", "pad(u, 2, const", "full_like(M, s")


def any_one_operand_may_be_the_only_tensor(f, arrays, case):
    together = ti.grad(lambda xs: total(f(*xs)))(arrays)
    for i, expected in enumerate(together):
        try:
            alone = ti.grad(lambda *xs: total(tree_map(gathered, f(*xs))), i)(*arrays)
        except TypeError as error:
            assert case.startswith(NOT_DISPATCHED) and "gradient" in str(error)
        else:
            np.testing.assert_allclose(alone, expected, 1e-12)


def parts_of_results(f, arrays):
    """Each result on Tensors that is not an operand itself, and whether NumPy's is a view."""
    tensors = [ti.Tensor(x) for x in arrays]
    for ours, numpys in zip(leaves(f(*tensors)), leaves(f(*arrays)), strict=True):
        is_view = any(np.shares_memory(numpys, x) for x in arrays)
        if any(ours is t for t in tensors):
            assert is_view or not numpys.size, "a write to this result would change its operand"
        elif isinstance(ours, ti.Tensor) and np.size(numpys) > 1:
            yield ours, is_view


def a_view_refuses_writes_and_a_new_array_takes_them(f, arrays, case):
    may_be_a_view = case.startswith(("reshape", "ravel", "T[", "M["))  # it depends on the layout
    for result, is_view in parts_of_results(f, arrays):
        if is_view:
            with pytest.raises(TypeError, match="view"):
                result[...] = 0
        elif not may_be_a_view:
            result[...] = 0
            assert not result.numpy().any()


@pytest.mark.parametrize("case", WITHOUT_GRADIENT)
def test_a_call_without_a_gradient(case):
    values_shapes_and_dtypes_are_numpys(*function_of(case))


# One test for each call: pytest would take longer over most of these checks than they do.
@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_a_differentiable_call(case):
    f, arrays = function_of(case)
    values_shapes_and_dtypes_are_numpys(f, arrays)
    first_and_second_derivatives_are_right(f, arrays)
    float32_gradients_stay_float32_and_agree_with_float64(f, arrays)
    a_view_refuses_writes_and_a_new_array_takes_them(f, arrays, case)
    if case != "M[M > 0]":
        a_trace_holds_for_other_values(f, arrays)
    if len(arrays) > 1:
        any_one_operand_may_be_the_only_tensor(f, arrays, case)
