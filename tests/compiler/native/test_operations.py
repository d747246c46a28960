"""Native code against NumPy: single operations on awkward values, shapes and dtypes."""

import itertools

import numpy as np
import pytest

import tinygrad_it as ti
from tests.helpers.native import assert_same, natively

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = [np.float32, np.float64]
RNG = np.random.default_rng(0)


def special(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-20,
        0.5,
        1,
        2,
        2.5,
        40,
        800,
        info.max,
        np.inf,
    ]
    return np.array([np.nan, *sizes, *[-size for size in sizes]], dtype)


def every_magnitude(dtype):
    info = np.finfo(dtype)
    sizes = np.exp2(RNG.uniform(info.minexp - info.nmant, info.maxexp - 1, 20_000))
    near_one = 1 + RNG.normal(size=5000) * np.exp2(RNG.uniform(-30, 0, 5000))
    limits = RNG.uniform(-1.1, 1.1, 20_000) * np.log(float(info.max))
    parts = [sizes, -sizes, near_one, -near_one, limits, RNG.normal(size=20_000), special(dtype)]
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [np.exp, np.expm1, np.tanh, np.log, np.log1p, np.sin, np.cos])
def test_polynomials_are_accurate_at_every_magnitude(function, dtype):
    x = every_magnitude(dtype)
    (got,) = natively(function, x)
    exact = function(x.astype(np.longdouble)).astype(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(got, exact, rtol=3 * info.eps, atol=info.smallest_subnormal)
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_angles_are_accurate_at_every_magnitude(dtype):
    def f(x, y):
        return [np.arctan2(x, y), np.arctan(x), np.arcsin(x), np.arccos(x)]

    x = every_magnitude(dtype)
    assert_same(f, x, RNG.permutation(x), ulps=3)
    assert_same(f, x, x * RNG.normal(size=x.shape).astype(dtype), ulps=3)


def test_sines_are_accurate_next_to_their_zeros():
    x = np.concatenate([np.arange(-999, 999), RNG.integers(10**6, size=5000)]) * (np.pi / 2)
    for function in (np.sin, np.cos):
        (got,) = natively(function, x)
        np.testing.assert_allclose(got, function(x), rtol=3 * np.finfo(float).eps)


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_are_accurate_at_every_magnitude(dtype):
    x = every_magnitude(dtype)
    assert_same(lambda x, y: [x**y], x, RNG.uniform(-9, 9, x.shape).astype(dtype), ulps=8)
    assert_same(lambda x: [x**n for n in (-13, -6, -2.5, -1.5, 2.5, 5, 12)], x, ulps=16)
    whole = np.arange(2, 40, dtype=dtype)
    np.testing.assert_array_equal(natively(np.power, whole, np.full(38, 3, dtype))[0], whole**3)
    fourths = whole[:20] ** 4
    np.testing.assert_array_equal(natively(lambda x: x**0.75, fourths)[0], whole[:20] ** 3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_long_convolutions(mode, dtype):
    def f(a, v):
        return [
            np.convolve(a, v, mode),
            *ti.grad(lambda *xs: np.sin(np.correlate(*xs, mode)).sum(), (0, 1))(a, v),
        ]

    a, v = (RNG.normal(size=n).astype(dtype) / 8 for n in (3001, 37))
    assert_same(f, a, v, ulps=8, scale=30)


@pytest.mark.parametrize("knots", [[-np.inf, 0, 0, 1, 2.5], [2.0, 0, 1, 3], [0, 1, np.nan]])
def test_searching(knots):
    def f(knots, x):
        return [np.searchsorted(knots, x, side) for side in ("left", "right")]

    assert_same(f, np.array(knots), special(float))


UNARY = """negative absolute fabs sign square sqrt reciprocal floor ceil trunc rint round sin cos
tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh exp2 log2 log10 cbrt isnan isinf
isfinite logical_not"""
BINARY = """add subtract multiply divide maximum minimum fmax fmin less less_equal greater
greater_equal equal not_equal logical_and logical_or logical_xor power hypot fmod arctan2"""


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype):
    x = special(dtype)
    assert_same(lambda x: [getattr(np, name)(x) for name in UNARY.split()], x)
    assert_same(lambda x: [x**n for n in (0, 1, 2, 3, 4, 0.5, -1, -2, -0.5, 1.5, 7)], x)
    assert_same(lambda x: [f(x) for f in (ti.relu, ti.sigmoid, ti.softplus, ti.erf)], x)
    pairwise = lambda x, y: [getattr(np, name)(x, y) for name in BINARY.split()]  # noqa: E731
    assert_same(pairwise, x[:, None].copy(), x)
    assert_same(pairwise, x[:16, None].copy(), x[9:].copy())


DTYPES = [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float32, np.float64]


@pytest.mark.parametrize("left", DTYPES)
def test_promotion(left):
    def f(x, *others):
        results = [x * 2.5, x > 300, x + 1, x == -1, x.sum(), x.max(), x.mean(), np.where(x, x, 3)]
        for y in others:
            results += [x + y, x * y, x < y, x / y, np.maximum(x, y), x.astype(y.dtype), x @ y]
        return results

    numbers = np.array([0, 1, 100, 7, 127, 3, 0, 90, 2])
    signed = numbers * np.resize([1, -1], 9) if np.dtype(left).kind == "i" else numbers
    assert_same(f, signed.astype(left), *[numbers[::-1].astype(dtype) for dtype in DTYPES])


def test_integer_division_and_bits():
    x, y = np.arange(-9, 10)[:, None].copy(), np.array([1, 2, 3, 7])
    assert_same(lambda x, y: [x // y, x % y, x & y, x | y, x ^ y, ~x, np.right_shift(x, 1)], x, y)
    awkward = np.array([0, -1, -2, 5])
    smallest = np.full(4, np.iinfo(np.int64).min)
    np.testing.assert_array_equal(ti.jit(np.floor_divide)(smallest, awkward), smallest // awkward)


def test_python_numbers_behave_as_in_python():
    assert ti.jit(lambda n: n * n * n)(10**8) == 10**24
    assert ti.jit(lambda n: (n // -2, n % 3, -n))(7) == (-4, 1, -7)
    divide = ti.jit(lambda x: 1 / x)
    assert divide(4.0) == 0.25
    with pytest.raises(ZeroDivisionError):
        divide(0.0)
    for f, kind in itertools.product((lambda n: 7 // n, lambda n: n % (n * n)), (int, float)):
        compiled = ti.jit(f)
        assert repr(compiled(kind(-2))) == repr(f(kind(-2)))
        with pytest.raises(ZeroDivisionError):
            compiled(kind(0))
    assert ti.jit(lambda x, scale: x * scale)(np.ones(2, np.float32), 0.1).dtype == np.float32


@pytest.mark.parametrize(
    "shape", [(1,), (7,), (37,), (1100,), (5, 19), (33, 3), (3, 17, 6), (70, 300)]
)
def test_reductions_over_every_choice_of_axes(shape):
    choices = [
        c for n in range(len(shape) + 1) for c in itertools.combinations(range(len(shape)), n)
    ]

    def f(x):
        results = [g(x, axes) for axes in choices for g in (np.sum, np.max, np.min, np.mean)]
        results += [g(x > 0.9, axes) for axes in choices for g in (np.any, np.all)]
        return results + [g(x, axis) for axis in (None, 0, -1) for g in (np.argmax, np.argmin)]

    x = RNG.random(shape, np.float32).round(2)
    assert_same(f, x, ulps=16)
    x.flat[x.size // 2] = np.nan
    assert_same(f, x, ulps=16)


def test_a_long_float32_sum_keeps_its_digits():
    (total,) = natively(np.sum, np.full(3_000_000, 0.1, np.float32))
    assert total == pytest.approx(3_000_000 * float(np.float32(0.1)), rel=1e-7)


def test_a_long_float32_product_keeps_its_digits():
    x = np.full((200_000, 4), 0.1, np.float32)
    (product,) = natively(lambda x: x.T @ (2 * x), x)
    np.testing.assert_allclose(product, 4000, rtol=1e-4)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_result_that_outgrows_its_traced_form_is_computed_eagerly(backend):
    roots = ti.jit(lambda a: abs(np.emath.sqrt(a)), backend=backend)
    np.testing.assert_allclose(roots(np.ones(2)), 1)
    with pytest.warns(ti.compiler.EagerWarning, match="sqrt gave complex numbers"):
        assert roots(np.array([1.0, -1])).tolist() == [1, 1]
    positives = ti.primitive(lambda x: x[x > 0], None, name="positives")
    total = ti.jit(lambda x: positives(x).sum(), backend=backend)
    assert total(np.ones(3)) == 3
    with pytest.warns(
        ti.compiler.EagerWarning, match="shape of positives's result depends on values"
    ):
        assert total(np.array([2.0, -1, -1])) == 2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "m, k, n",
    [(1, 9, 1), (2, 2, 3), (5, 7, 3), (29, 61, 37), (3, 300, 2), (70, 5, 130), (260, 190, 211)],
)
def test_products_in_every_layout(m, k, n, dtype):
    def f(a, at, b, bt, stack):
        return [a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, a[0] @ b, a @ b[:, 0], stack @ b[::-1]]

    shapes = (m, k), (k, m), (k, n), (n, k), (2, m, k)
    assert_same(f, *[RNG.normal(size=shape).astype(dtype) for shape in shapes], ulps=8, scale=k)


@pytest.mark.parametrize("shape", [(2, 3), (9, 5), (16, 16), (37, 21)])
def test_views_and_writes(shape):
    def f(x, rows):
        written = x.copy()
        written[rows] = x[: len(rows)] * 2
        written[::2, ::-1] += 1
        gradient = ti.grad(lambda x: (x[rows] ** 2).sum() + x[1:, 1:].sum() + x[:, rows % 2].sum())(
            x
        )
        joined = np.concatenate([x.T, x.T[::-1] + 1], 1)
        views = [x.T.copy(), x.T.reshape(-1), x[::-1, ::-2].copy()]
        return [*views, x[rows, rows % 3], written, gradient, joined]

    assert_same(f, RNG.random(shape), np.array([-1, 1]))


def test_a_dtype_that_the_processor_lacks_runs_on_numpy():
    double = ti.jit(lambda x: x * 2)
    assert double(np.ones(2, np.float16)).dtype == np.float16
    assert double.backend == "numpy"


@pytest.mark.parametrize("tidy", [lambda x: x[::2], lambda x: x[::-1], lambda x: x.astype(">f8")])
def test_inputs_that_are_not_laid_out_as_compiled(tidy):
    x, f = tidy(np.arange(12.0)), ti.jit(lambda x: np.tanh(x) * x)
    f(np.ones(x.shape))
    np.testing.assert_allclose(f(x), np.tanh(x) * x, rtol=1e-14)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [128, 200, 256, 1001])
def test_long_sums_of_polynomials_read_every_lane(dtype, length):
    x = np.linspace(0.5, 2, length, dtype=dtype)
    functions = np.exp, np.expm1, np.tanh, np.log, np.log1p
    assert_same(lambda x: [f(x).sum() for f in functions], x, ulps=16)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n", [2, 9, 64, 131, 256, 1027])
def test_each_kind_of_operation_inside_a_reduction(n, dtype):
    functions = [np.exp, np.tanh, np.sin, np.sqrt, np.floor, lambda x: x > 1, lambda x: x[::-1] * x]

    def f(*xs):  # each has an input of its own, so that it is computed nowhere else
        pairs = itertools.product(functions, (np.sum, np.max))
        return [reduce(g(x)) for x, (g, reduce) in zip(xs, pairs, strict=True)]

    assert_same(f, *(RNG.random((2 * len(functions), n)) + 0.5).astype(dtype), ulps=16)


def test_a_call_from_inside_a_call_leaves_the_outer_one_whole():
    def halved(x):
        return x / 2 if x[0] < 3 else compiled(x - 2)

    half = ti.primitive(halved, None)
    compiled = ti.jit(lambda x: half(x + 1) * (x + 1))
    np.testing.assert_array_equal(compiled(np.ones(3)), 2)
    np.testing.assert_array_equal(compiled(np.full(3, 3.0)), 24)
    assert compiled._last.executable.quickly(np.ones(3)) is not None


def test_native_windows():
    x = RNG.standard_normal((9, 40))

    def f(x):
        return np.lib.stride_tricks.sliding_window_view(np.sin(x), (4, 2), (1, 0))

    np.testing.assert_allclose(ti.jit(f)(x), f(x), 1e-14)


@pytest.mark.parametrize("length", [7, 100_000])
def test_an_infinite_tap_stays_out_of_the_edges(length):
    signal, taps = np.arange(length) + 1.0, np.array([np.inf, 1, 2])
    f = ti.jit(lambda a, b: np.convolve(a, b))
    np.testing.assert_array_equal(f(signal, taps), np.convolve(signal, taps))


def test_a_short_sum_of_negative_zeros_is_positive():
    def angles(a, b):
        return [np.arctan2(y, -1.0) for y in (a @ b, (a * b).sum(), (a * b).mean())]

    assert_same(angles, np.zeros(3), -np.ones(3))


def test_an_exponent_of_one_half_that_is_passed_in_takes_a_root():
    with np.errstate(invalid="ignore"):
        assert_same(lambda x, p: [x**p], np.array([-np.inf, -1, 0, 4, np.inf]), 0.5)


@pytest.mark.parametrize("size", [40, 300])
@pytest.mark.parametrize("f", [np.cos, np.arcsin, np.log10, np.cbrt, lambda x: np.arctan2(x, 0.3)])
def test_a_function_of_one_number_has_one_value_in_a_program(f, size):
    @ti.jit
    def gaps(x):
        return ti.scan(lambda _, i: (None, (f(x) - f(x[i]))[i]), None, np.arange(size))[1]

    assert not gaps(np.linspace(0.1, 0.9, size)).any()
    assert gaps.backend == "native"
