"""A Tensor's operators are NumPy's, and no keyword is ignored."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
@pytest.mark.parametrize(
    "other", [2, 2.5, np.float64(2), np.int64(2), [1, 2], np.float32([[1], [2]]), True]
)
def test_promotion_and_broadcasting_are_numpys(dtype, other):
    x = np.array([3, 4], dtype)
    for op in "+ - * / ** // % < <= > >= == !=".split():  # noqa: SIM905
        for code in f"x {op} other", f"other {op} x":
            result = eval(code, {"x": ti.Tensor(x), "other": other})
            assert_array_equal(np.asarray(result), eval(code), strict=True)


@pytest.mark.parametrize(
    "code", ["np.sin(t, where=mask)", "t.cumsum(where=mask)", "np.add(t, 1, out=np.zeros(2))"]
)
def test_an_unsupported_keyword_is_never_ignored(code):
    with pytest.raises(TypeError, match=r"where|out"):
        eval(code, {"t": leaf([1, 2]), "mask": np.array([True, False]), "np": np})


def test_tensors_hash_by_identity_and_compare_by_element():
    a, b = leaf([1, 2]), leaf([1, 2])
    assert len({a, b, a}) == 2 and (a == b).tolist() == [True, True]


def test_an_integer_repeats_a_list():
    n = ti.Tensor([2, 1])[0]
    assert [1] * n + (3 - n) * [0] == [1, 1, 0]
    assert ([1, 2] * ti.Tensor([2.0])[0]).tolist() == [2, 4]
