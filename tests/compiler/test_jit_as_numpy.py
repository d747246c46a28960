"""What NumPy does besides the arithmetic: layouts, kinds of result, and zeros with a sign."""

import contextlib
import copy

import numpy as np
import pytest
from twins import assert_same, by_loop, check_story, on_both_backends

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

pytestmark = on_both_backends
X, TABLE = np.array([3.0, 1.0, 2.0]), np.arange(12.0).reshape(3, 4)
EDGES = np.array([-np.inf, -0.0, 4.0])


def exactly(f, *arguments):
    """A story in which types and the signs of zeros count too."""
    return lambda jit: [repr(jit(f)(*arguments))]


@pytest.mark.parametrize("x", [X, X[0], 3.0, np.array(3.0)])
def test_comparisons_with_what_is_no_number(backend, x):
    check_story(exactly(lambda x: [(x == y, x != y) for y in (None, "a")], x), backend)


@pytest.mark.parametrize("f", [np.median, np.nanmedian, lambda *x, **k: np.quantile(*x, 0.3, **k)])
def test_a_function_that_may_overwrite_its_input(backend, f):
    def story(jit):
        g = jit(lambda x: f(x, overwrite_input=True))
        yield [(g(x), x) for x in (X.copy(), X.copy())]

    with pytest.warns(EagerWarning, match="writes to its input"):
        check_story(story, backend)


def test_numbers_and_arrays_without_axes(backend):
    check_story(exactly(lambda x: (np.array(x[0]), np.array(x[0]) + 0), X), backend)
    check_story(exactly(lambda x: (+x, np.conj(x), x.copy()), np.array(3.0)), backend)
    check_story(exactly(lambda k: (np.copy(k), np.copy(k) * np.float32(2)), 3.0), backend)
    with pytest.warns(EagerWarning):
        check_story(exactly(lambda x: np.array([x])[0], np.array(3.0)), backend)


def _powers(x, half, halves):
    bases = x, x[:1], x[0], x[1], np.copy(x[0]), np.outer(x, np.ones(3))
    exponents = 0.5, half, halves, halves[:, None], np.full(3, 0.5), np.full(1, 0.5)
    return [a**b for a in bases for b in exponents], np.power(x[0], 0.5)


@pytest.mark.xfail(
    np.lib.NumpyVersion(np.__version__) < "2.1.0",
    reason="There np.power(-inf, 0.5) is inf, and under jit it is the NaN of later NumPy.",
)
@np.errstate(invalid="ignore")
def test_a_power_of_one_half_is_a_root_where_it_is_in_numpy(backend):
    check_story(exactly(_powers, EDGES, 0.5, np.full(3, 0.5)), backend)
    root = lambda x: x**0.5  # noqa: E731
    assert repr(ti.jit(ti.vmap(root), backend=backend)(EDGES)) == repr(by_loop(root)(EDGES))


@pytest.mark.parametrize("exponents", [(-1, 2), (2, -1, 70)])
def test_a_power_of_ints_is_an_int_or_a_float_as_in_python(backend, exponents):
    check_story(lambda jit: map(repr, map(jit(lambda n: 2**n), exponents)), backend)


def test_linspace_between_small_ints(backend):
    ends = np.array([200, 10], np.uint8)
    check_story(lambda jit: [jit(lambda x: np.linspace(x[0], x[1], 3))(ends)], backend)


def test_clip_keeps_a_zeros_sign(backend):
    f = lambda x: [np.clip(x, *ends) for ends in ((0, 1), (-1, 0), (-0.0, 1), (0, None))]  # noqa: E731
    check_story(exactly(f, np.array([0.0, -0.0])), backend)


def _updated(x):
    y = x.T * 2
    y += np.ones(y.shape)
    return y


LAYOUTS = [
    lambda x: [x * 2, x.T * 2, +x.T, x[:, [2, 0]], x.T.copy(), np.copy(x.T), x.copy("F")],
    lambda x: [(x * 2)[:, :2], (x * 2)[:, 0], (x * 2)[::-1], (x * 2).T[1:, ::-2]],
    lambda x: [np.zeros_like(x.T), np.cumsum(x.T, 0), np.delete(x, 1, 1), np.stack([x.T, x.T])],
    lambda x: [
        np.array([x[0] * 2, x[1] * 2]).T,
        np.diag(x * 2),
        (x * 2).T[None],
        copy.copy(x[:, ::2]),
    ],
    lambda x: [_updated(x), ti.grad(lambda x: np.sum(x.T**2))(x), ti.vmap(np.sin, 1)(x)],
    lambda x: [y.T * 2 for y in ti.scan(lambda c, row: (c.T * 2, row), x[:, :3], x)],
]


@pytest.mark.parametrize("f", LAYOUTS)
def test_results_lie_in_memory_as_eager_ones_do(backend, f):
    def story(jit):
        g = jit(f)
        for x in TABLE, np.asfortranarray(TABLE), TABLE:
            for y in g(x):
                yield y, y.ravel("K"), [np.shares_memory(y, z) for z in (y.reshape(-1), y.ravel())]

    check_story(story, backend)


def test_a_reshape_of_a_copy_in_fortran_order_is_not_written_through(backend):
    def f(x):
        flat = (y := x.copy(order="F")).reshape(-1)
        flat += 1
        return y

    with pytest.warns(EagerWarning):
        assert_same(ti.jit(f, backend=backend)(TABLE), TABLE)


@pytest.mark.filterwarnings("ignore:invalid")
@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.percentile(x, [0, 50, 100]),
        lambda x: np.nanquantile(x, [0, 0.5, 1]),
        lambda x: np.dot(x, 0.0),
        lambda x: np.linalg.norm(x, 0),
        lambda x: np.inner(x[1] * 0, x),
        lambda x: np.gradient(x[[1, 0, 2]], X),
        lambda x: np.linalg.matrix_power(np.outer(x, x), 2),
        lambda x: np.linalg.svd(x[:2, None] * X[:2]).U,
    ],
)
def test_numbers_that_are_not_finite(backend, f, odd):
    def story(jit):
        g, results = jit(f), []
        for x in X, np.array([odd, 1.0, 2.0]):
            with contextlib.suppress(np.linalg.LinAlgError):
                results.append(g(x))
        return results

    check_story(story, backend)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.average(x, weights=abs(x)),
        lambda x: np.percentile(x, 10),
        lambda x: np.var(x, mean=x[:1]),
    ],
)
def test_small_integers_wrap_only_where_numpys_do(backend, f):
    check_story(lambda jit: [jit(f)(np.int8([-109, 59, 121]))], backend)


@pytest.mark.parametrize(
    "f",
    [
        lambda w: np.cov(TABLE.T * w, aweights=w),
        lambda w: np.cov(TABLE.T * w, None, True, False, None, w),
        lambda w: np.average(X, weights=w - w[::-1] / 2, returned=True),
    ],
)
def test_weights_that_add_up_to_zero(backend, f):
    g = ti.jit(f, backend=backend)
    assert_same(g(X), f(X))
    with pytest.raises(ZeroDivisionError):
        g(0 * X)


@pytest.mark.parametrize(("dtype", "big"), [("f8", 1e200), ("f4", 1e25), ("f2", 300)])
@pytest.mark.parametrize("subscripts", ["ij,jk,k->i", "ij,jk,k->", "ij,kl,m->ijklm"])
def test_an_einsum_overflows_only_where_numpys_does(backend, subscripts, dtype, big):
    def story(jit):
        g = jit(lambda *xs: np.einsum(subscripts, *xs))
        for scales in (1, 1, 1), (1 / big, big, big), (big, big, 1 / big), (big, 1 / big, 1 / big):
            shapes = (4, 2), (2, 3), 3
            xs = [np.full(*pair, dtype) for pair in zip(shapes, scales, strict=True)]
            yield np.log(g(*xs).astype(float) + 1e-300).round(2)

    check_story(story, backend)


@pytest.mark.parametrize("n", [2, 3, 6])
def test_an_inverse_overflows_only_where_numpys_does(backend, n):
    a = np.random.default_rng(0).random((n, n)) - 0.5
    scales = 1, np.geomspace(1e-280, 1e280, n), np.geomspace(1e280, 1e-280, n), 2e-308
    check_story(lambda jit: map(jit(np.linalg.inv), [a * x for x in scales]), backend)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e30])
def test_a_number_that_no_int_can_hold_is_refused_in_a_batch(backend, odd):
    def store(counts, x):
        counts = counts.copy()
        counts[0] = x
        return counts

    f, counts = ti.jit(ti.vmap(store), backend=backend), np.zeros((2, 1), int)
    assert f(counts, np.array([1.5, -2.5])).tolist() == [[1], [-2]]
    with pytest.raises((ValueError, OverflowError)):
        f(counts, np.array([1.5, odd]))


def test_an_update_may_not_write_to_the_gradient(backend):
    class Halving(nn.Optimizer):
        def update(self, w, g, state, lr):
            g *= 0.5
            return w - lr * g, state

    w = nn.Parameter(X)
    optimizer = Halving([w], lr=0.1)
    step = ti.jit(lambda: ((w * w).sum().backward(), optimizer.step()), backend=backend)
    with pytest.raises(ValueError, match="read-only"):
        step()


@pytest.mark.parametrize(
    "call", ["np.take(x, i)", "x.take(i)", "x.dot(a)", "x.clip(a)", "np.full_like(x, a)"]
)
def test_a_tensor_as_an_option_of_an_arrays_function(backend, call):
    check_story(
        exactly(eval(f"lambda x, a, i: {call}"), X, ti.Tensor(2.0), ti.Tensor([1])), backend
    )


@pytest.mark.parametrize("f", [np.full_like, np.quantile, np.dot, np.inner])
def test_a_python_number_beside_a_float32_tensor(backend, f):
    check_story(exactly(f, ti.Tensor(X, dtype=np.float32), 0.5), backend)


def test_a_row_that_is_copied_across_a_column_is_left_to_numpy(backend):
    def crossed(a, i, take):
        a = a.copy()
        a[:, i] = take(a[1])
        return a

    a, compiled = np.arange(9.0).reshape(3, 3), ti.jit(crossed, backend=backend)
    with pytest.warns(EagerWarning, match="across another"):
        result = compiled(a, 2, lambda row: row)
    np.testing.assert_array_equal(result, crossed(a, 2, lambda row: row))
    np.testing.assert_array_equal(compiled(a, 2, np.copy)[:, 2], a[1])
    assert compiled.backend
