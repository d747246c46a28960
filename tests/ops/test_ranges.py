"""Gradients at the ends of each dtype's range, and of very many terms, against exact ones."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti
from nn.ops import dense, images, losses
from nn.ops.windows import Window
from tinygrad_it.core.table import TABLE
from tinygrad_it.ops import sampled
from tinygrad_it.scipy import matrices

norm, linalg = np.linalg.norm, np.linalg
each_dtype = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):  # NumPy's own values overflow
        yield


def gradient(f, x):
    return ti.grad(lambda x: f(x).sum())(x)


def compiled_gradient(f, x):
    return ti.jit(ti.grad(lambda x: f(x).sum()))(x)


def exact_slopes(f, point, dtype):
    """By differences, with digits enough to see the least of a dtype's numbers beside its most."""
    with mp.workprec(2 * np.finfo(dtype).maxexp + 200):
        point = [mp.mpf(float(x)) for x in point]
        slopes = []
        for i, x in enumerate(point):
            step = mp.ldexp(min(abs(x), 1) or 1, -80)
            ahead, behind = (f(*point[:i], z, *point[i + 1 :]) for z in (x + step, x - step))
            slopes.append(float((ahead - behind) / (2 * step)))
    return np.array(slopes)


# Elementwise rows


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def normal_cdf(x):
    """Less 1 above 0, which changes no slope and needs far fewer digits."""
    with mp.workprec(250 + max(-mp.mag(x), 0)):
        return -mp.sign(x) * mp.ncdf(-min(abs(x), 50))


def logaddexp(x, y):
    return y + softplus(x - y)


ELEMENTWISE = {
    **{name: getattr(mp, name) for name in ("exp", "expm1", "log", "log10", "log1p", "sqrt")},
    **{name: getattr(mp, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{f}": getattr(mp, f"a{f}") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negative": lambda x: -x,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "one_less_square": lambda x: 1 - x * x,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: mp.exp(x * mp.ln2),
    "log2": lambda x: mp.log(x, 2),
    "deg2rad": mp.radians,
    "rad2deg": mp.degrees,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: max(x, 0) + x * normal_cdf(x),
    "ndtr": normal_cdf,
    "erf": lambda x: 2 * normal_cdf(x * mp.sqrt(2)),
    "erfc": lambda x: -2 * normal_cdf(x * mp.sqrt(2)),
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "ratio": lambda x, y: x / y,
    "root_of_squares": mp.sqrt,
    "power": lambda x, y: mp.exp(y * mp.log(x)),
    "hypot": mp.hypot,
    "arctan2": mp.atan2,
    "copysign": lambda x, y: abs(x) * mp.sign(y),
    "logaddexp": logaddexp,
    "logaddexp2": lambda x, y: logaddexp(x * mp.ln2, y * mp.ln2) / mp.ln2,
    "squared_error": lambda x, y: (x - y) ** 2,
    "binary_cross_entropy": lambda x, y: softplus(x) - x * y,
}
# Their slopes come from their results, and are as near to the truth as those are to 1.
SATURATING = {"tanh", "sigmoid", "binary_cross_entropy"}


def magnitudes(dtype, few):
    info = np.finfo(dtype)
    least, most, log = float(info.smallest_normal), float(info.max), float(np.log(info.max))
    sizes = [least * 3, least**0.5 / 7, 0.7, most**0.5 * 3, most * 0.9]
    if not few:
        sizes += [least / 5, float(info.eps), 1 - float(info.eps), 3, log**0.5, log / 3, log * 1.01]
    return np.array([*sizes, *np.negative(sizes)], dtype)


@each_dtype
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_rows(name, dtype):
    row, info = TABLE[name], np.finfo(dtype)
    n = len(row.rules)
    points = np.array([*itertools.product(magnitudes(dtype, few=n > 1), repeat=n)])
    points = points[np.isfinite(row(*points.T)) & ((points[:, 0] > 0) | (name != "power"))]
    exact = np.array([exact_slopes(ELEMENTWISE[name], point, dtype) for point in points])
    held = abs(exact) < info.max
    floor = 4 * info.eps if name in SATURATING else min(info.smallest_normal, 2e-7)
    digits = 4 * float(info.eps) * np.log(float(info.max))  # exp magnifies its argument's rounding
    all_at_once = gradient(lambda x: row(*x.T), points)
    one_by_one = np.array([gradient(lambda x: row(*x[:, None]), point) for point in points])
    for found in (all_at_once, one_by_one):  # a kernel may take only some of the points
        wrong = held & ~np.isclose(found.astype(float), exact, digits, floor)
        assert not wrong.any(), (points[wrong.any(1)], found[wrong], exact[wrong])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "hypot", "log1p"]
)
def test_second_derivatives_do_not_cancel(name, dtype):
    row, sizes = TABLE[name], [1e-9, 1e-4, -0.3, 1 - 1e-5, 1 + 1e-5, -25, 1e6]
    points = np.array([*itertools.product(sizes, repeat=len(row.rules))], dtype)
    for point in points[np.isfinite(row(*points.T))]:
        ones = np.eye(len(point), dtype=int)
        with mp.workprec(300):
            at = [mp.mpf(float(x)) for x in point]
            exact = [[mp.diff(ELEMENTWISE[name], at, (i + j).tolist()) for j in ones] for i in ones]
        found = ti.hessian(lambda x: row(*x))(point)
        assert_allclose(found, np.array(exact, float), 20 * np.finfo(dtype).eps, 1e-37)


# SciPy's ufuncs, to second order, since their second derivatives have rows of their own


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


TINY_TO_HUGE = [1e-15, 1e-4, 0.3, 7, 45, 1e4, 1e15]
BOTH_SIGNS = [*TINY_TO_HUGE, -1e-15, -0.3, -9.5, -10.5, -29, -1e4, -1e15]
CHANCES = [1e-15, 1e-4, 0.3, 0.6, 1 - 1e-6]
PAIRS = [*itertools.product([1e-9, 0.5, 20, 1e12], [1e-7, 0.5, 3e3])]
OF_SCIPY = {
    "gammaln": (lambda x: mp.loggamma(x).real, [*TINY_TO_HUGE, -0.3, -20.7]),
    "gamma": (mp.gamma, [1e-9, 0.3, 7, 30, -0.3, -20.7]),
    "psi": (mp.digamma, [1e-9, *TINY_TO_HUGE[1:], -0.3]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), PAIRS),
    "beta": (mp.beta, [(0.01, 0.5), (20, 3), (1e12, 0.5)]),
    "poch": (mp.rf, [(0.01, 0.5), (20, 3), (1e12, 0.5)]),
    "logit": (lambda x: mp.log(x / (1 - x)), CHANCES),
    "log_expit": (lambda x: -softplus(-x), [-3, 1e-15, 7, 45, 1e15]),
    "xlogy": (lambda x, y: x * mp.log(y), [*PAIRS, (0, 0.5)]),
    "xlog1py": (lambda x, y: x * mp.log1p(y), [*PAIRS, (0, 0.5), (2, 1e-6 - 1)]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), BOTH_SIGNS),
    "log_normal": (lambda x, s: mp.log(mp.npdf(x, 0, s)), [(1e-9, 3), (-1e6, 1e-3), (3, 1e9)]),
    "log_t": (
        lambda z, n: mp.log(mp.rf(n / 2, 0.5) / mp.sqrt(n)) - (n + 1) / 2 * mp.log1p(z**2 / n),
        [(1e-9, 3), (-1e6, 1e-3), (3, 4)],
    ),
    "log_poisson": (
        lambda k, mu: k * mp.log(mu) - mu - mp.loggamma(k + 1),
        [(0, 1e-9), (3, 1e-9), (2, 1e9), (1e6, 0.5)],
    ),
    "log_gamma_density": (
        lambda x, a, s: (a - 1) * mp.log(x) - x / s - a * mp.log(s) - mp.loggamma(a),
        [(1e-9, 3, 2), (1e6, 1e-3, 1e-2)],
    ),
    "log_beta_density": (
        lambda x, a, b, s: (
            (a - 1) * mp.log(x / s) + (b - 1) * mp.log1p(-x / s) - mp.log(s * mp.beta(a, b))
        ),
        [(1e-9, 3, 1e6, 2), (0.75, 1e-3, 0.5, 1)],
    ),
    "ndtri": (lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1), CHANCES),
    "erfinv": (mp.erfinv, [*CHANCES, 1e-6 - 1]),
    "erfcinv": (lambda x: mp.erfinv(1 - x), CHANCES),
    "i0": (lambda x: mp.besseli(0, x), [0, 1e-15, -0.3, 7, -80]),
    "i1": (lambda x: mp.besseli(1, x), [0, 1e-15, -0.3, 7, -80]),
    "i0e": (scaled_bessel(0), BOTH_SIGNS),
    "i1e": (scaled_bessel(1), BOTH_SIGNS),
}
BEHIND_THOSE = {"polygamma", "polygamma_rise", "xdivy", "inverse_mills", "ivp", "ivep"}


@pytest.mark.parametrize("name", OF_SCIPY)
def test_scipys_ufuncs(name):
    row, (exactly, points) = TABLE[name], OF_SCIPY[name]
    for point in np.reshape(np.float32(points), (len(points), -1)):
        units = np.eye(len(point), dtype=int)
        with mp.workprec(200):
            at = point.tolist()
            first = np.array([float(mp.diff(exactly, at, i.tolist())) for i in units])
            second = [[float(mp.diff(exactly, at, (i + j).tolist())) for i in units] for j in units]
        for dtype, digits in [(np.float64, 1e-11), (np.float32, 1e-4)]:
            x, floor = point.astype(dtype), max(np.finfo(dtype).smallest_normal, 1e-60)
            assert_allclose(ti.grad(lambda x: row(*x))(x), first, digits, floor, err_msg=str(x))
            assert_allclose(ti.hessian(lambda x: row(*x))(x), second, digits, floor, err_msg=str(x))


# Functions of whole arrays


def log_sum_exp(x):
    return max(x) + mp.log(sum(mp.exp(z - max(x)) for z in x))


OF_VECTORS = {
    "norm": (norm, lambda x: mp.sqrt(x @ x)),
    "p_norm": (lambda x: norm(x, 3), lambda x: mp.cbrt(sum(abs(x) ** 3))),
    "negative p_norm": (lambda x: norm(x, -2), lambda x: 1 / mp.sqrt(sum(x**-2))),
    "var": (np.var, np.var),
    "std": (np.std, lambda x: mp.sqrt(np.var(x))),
    "prod": (np.prod, np.prod),
    "cumprod": (np.cumprod, lambda x: np.cumprod(x).sum()),
    "cov": (np.cov, lambda x: np.var(x) * 4 / 3),
    "average": (lambda x: np.average(x[:2], weights=x[2:]), lambda x: x[:2] @ x[2:] / sum(x[2:])),
    "interp": (
        lambda x: np.interp(x[2], x[np.array([1, 3])], np.stack([x[0], x[3]])),
        lambda x: x[0] + (x[3] - x[0]) * (x[2] - x[1]) / (x[3] - x[1]),
    ),
    "remainder": (lambda x: x[3] % x[0], lambda x: x[3] % x[0]),
    "fmod": (lambda x: np.fmod(x[3], x[0]), lambda x: x[3] % x[0]),
    "fixed_power": (lambda x: x**-1 + x**3, lambda x: sum(x**-1 + x**3)),
    "logsumexp": (ti.logsumexp, log_sum_exp),
    "softmax": (lambda x: ti.softmax(x)[0], lambda x: mp.exp(x[0] - log_sum_exp(x))),
    "log_softmax": (lambda x: ti.log_softmax(x)[0], lambda x: x[0] - log_sum_exp(x)),
    "mean_cross_entropy": (
        lambda x: losses.mean_cross_entropy(x[None], np.array([0])),
        lambda x: log_sum_exp(x) - x[0],
    ),
    "counted_cross_entropy": (
        lambda x: losses.counted_cross_entropy(x[None], np.array([0]), np.array([True])),
        lambda x: log_sum_exp(x) - x[0],
    ),
    "surprise": (lambda x: losses.surprise(x[0] / x[3], 1.0), lambda x: -mp.log(x[0] / x[3])),
    "batch_norm": (
        lambda x: nn.BatchNorm1d(1, dtype=x.dtype)(x[:, None])[0],
        lambda x: (x[0] - x.mean()) / mp.sqrt(np.var(x) + 1e-5),
    ),
    "standardise": (
        lambda x: dense.standardised(x, 0, 1e-5)[0],
        lambda x: (x[0] - x.mean()) / mp.sqrt(np.var(x) + 1e-5),
    ),
}
SCALE_FREE = {"norm", "p_norm", "negative p_norm", "std"}  # right even where NumPy's value is not


@each_dtype
@pytest.mark.parametrize("name", OF_VECTORS)
def test_functions_of_vectors(name, dtype):
    (f, exactly), info = OF_VECTORS[name], np.finfo(dtype)
    for power in (-0.95, -0.6, -0.3, 0, 0.3, 0.6, 0.95):
        x = (np.array([0.3, -0.45, 0.55, 0.8]) * float(info.max) ** power).astype(dtype)
        exact = exact_slopes(lambda *x: exactly(np.array(x)), x, dtype)
        value = f(ti.Tensor(x)).numpy().sum()
        is_sound = np.isclose(value, float(exactly(np.array([*map(mp.mpf, x.tolist())]))), 0.01, 0)
        if (is_sound or name in SCALE_FREE) and abs(exact).max() < info.max:
            floor = max(20 * info.eps * abs(exact).max(), min(info.smallest_normal, 2e-7))
            assert_allclose(gradient(f, x), exact, 0, floor, err_msg=str(x))


def test_a_normalisation_that_overflows_is_no_false_zero():
    assert np.isnan(gradient(OF_VECTORS["standardise"][0], np.float32([1e20, 0, -3e20]))).all()


def through_vectors(a):
    u, _, vt = linalg.svd(a[:, :2], full_matrices=False)
    return u @ vt


# With the degree d for which f(c * a) = c**d * f(a), so that the gradient is c**(d - 1) times a's.
OF_MATRICES = {
    "matmul": (lambda a: a @ a, 2),
    "solve": (lambda a: linalg.solve(a, a.T), 0),
    "inv": (linalg.inv, -1),
    "pinv": (lambda a: linalg.pinv(a[:, :2]), -1),
    "qr": (lambda a: linalg.qr(a)[0], 0),
    "extra_vectors": (lambda a: linalg.svd(a[:2])[2][2] ** 4, 0),
    "convolve": (lambda a: sampled._convolved(a[0], a[1]), 2),
    "correlate": (lambda a: sampled._correlated(a[0], a[1, :2]), 2),
    "det": (linalg.det, 3),
    "cofactors": (ti.grad(linalg.det), 2),
    "slogdet": (lambda a: linalg.slogdet(a)[1], 0),
    "cholesky": (linalg.cholesky, 0.5),
    "svdvals": (linalg.svdvals, 1),
    "singular_vectors": (through_vectors, 0),
    "eigvalsh": (lambda a: linalg.eigvalsh(a)[0], 1),
    "eigenvectors": (lambda a: linalg.eigh(a)[1][0] ** 4, 0),
    "solve_triangular": (lambda a: matrices.solve_triangular(a, a.T, lower=True), 0),
    "sqrtm": (matrices.sqrtm, 0.5),
    "sylvester": (lambda a: matrices.sylvester(a, a.T), 0),
    "null_projector": (
        lambda a: matrices.null_projector(a[:, None, 0] * (a[:, 0] / a[0, 0]))[0],
        0,
    ),
    "ldexp": (lambda a: np.ldexp(a, -3), 1),
    "linear": (lambda a: dense.linear(a, a, 0 * a[0]), 2),
    "project": (lambda a: dense.project(a, a), 2),
    "scale_and_shift": (lambda a: dense.scale_and_shift(a, a[0], 0 * a[0]), 2),
    "mean_squared_error": (lambda a: losses.mean_squared_error(a, a.T), 2),
    "conv2d": (
        lambda a: images.conv2d(
            a[None, None], a[None, None], 0 * a[0, :1], window=Window((3, 3), (1, 1), (1, 1))
        ),
        2,
    ),
    "convolve_full": (lambda a: ti.scipy.signal.convolve(a, a), 2),
    "convolve_valid": (lambda a: ti.scipy.signal.convolve(a, a, "valid"), 2),
    "conv_transpose2d": (
        lambda a: images.conv_transpose2d(
            a[None, None], a[None, None], image=(3, 3), window=Window((3, 3), (1, 1), (1, 1))
        ),
        2,
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OF_MATRICES)
def test_functions_of_matrices(name, dtype):
    (f, degree), info = OF_MATRICES[name], np.finfo(dtype)
    a = np.array([[4, 0.5, -1], [1, 3, 0.25], [-0.5, 0.75, 2]])
    exact, reach = gradient(f, a), 0.85 * info.maxexp / max(abs(degree - 1), 1)
    for exponent in (-2 * int(reach / 2), 2 * int(reach / 2)):
        found = gradient(f, np.ldexp(a, exponent).astype(dtype))
        found = np.ldexp(found, int(exponent * (1 - degree)))
        assert_allclose(found, exact, 0, 2000 * info.eps * abs(exact).max())


def test_every_row_that_does_arithmetic_is_covered():
    """The mean of a loss uses that loss's rules, and `unique_vectors` has tests of its own."""
    covered = {*ELEMENTWISE, *OF_VECTORS, *OF_MATRICES, "unique_vectors", "overwritten"}
    covered |= {*OF_SCIPY, *BEHIND_THOSE, "expm", "valid"}  # the last two in tests/scipy
    covered |= {"multigammaln", "log_dirichlet", "log_multivariate_normal"}  # so are these
    covered |= {"signed", "slope_of_power", "cosine", "damped", "faint_cut"}  # parts of rules
    covered.add("solve_transposed")  # the rule of `solve`
    covered.add("independent")  # `unique_vectors`, under the name that `qr` gives it
    covered.add("upper_eigenvectors")  # it has the rule of `eigenvectors`
    covered |= {"lstm", "dots"}  # only products, sigmoid and tanh
    rows = [name for name, row in TABLE.items() if row.differentiable and not row.routes]
    assert not [name for name in rows if not {name, name.removeprefix("mean_")} & covered]


# Known values, eagerly and compiled

f16, f32 = np.float16, np.float32
SIGNS = np.tile(f16([8, -8]), 2**15)
ROWS = 3_000_000


def column(value):
    return np.broadcast_to(f32(value), (ROWS, 1)).copy()


@pytest.mark.parametrize("way", [gradient, compiled_gradient])
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (norm, f32([3e19, 4e19]), [0.6, 0.8]),
        (norm, f16([300, 400]), [0.6, 0.8]),
        (lambda x: norm(x, axis=1), f32([[3e-30, 4e-30], [0, 0]]), [[0.6, 0.8], [0, 0]]),
        (np.std, np.array([1e200, -1e200]), [0.5, -0.5]),
        (lambda x: np.hypot(*x), f32([2.4e38, 3.2e38]), [0.6, 0.8]),
        (np.prod, f32([0, 0, 1e15, 1e15, 1e15]), np.zeros(5)),
        (np.prod, np.array([1e100, 1e100, 1e-200, 1e-200]), [1e-300, 1e-300, 1, 1]),
        (lambda x: np.cumprod(x)[-1], f32([0, 0, 1e15, 1e15, 1e15]), np.zeros(5)),
        (lambda x: np.log(np.reciprocal(x)), f32([1e30]), [-1e-30]),
        (np.var, SIGNS, SIGNS / 2**15),
        (np.std, SIGNS, SIGNS.astype(float) / 2**19),
        (np.max, abs(SIGNS), 2.0**-16),
        (np.nanmean, SIGNS, 2.0**-16),
        (ti.logsumexp, abs(SIGNS), 2.0**-16),
        (lambda x: ti.softmax(x) * SIGNS, abs(SIGNS), SIGNS.astype(float) / 2**16),
        (lambda x: losses.mean_squared_error(x, 0 * x), np.full(10**6, 50, f16), 1e-4),
        (lambda x: np.cumsum(x[:5000]), f16([0] * 5000), np.arange(5000, 0, -1)),
        (lambda x: x[np.zeros(5000, int)], f16([0]), [5000]),
        (lambda b: (column(1) + b) * f32(0.37), f32([1]), [0.37 * ROWS]),
        (lambda b: b[np.zeros(ROWS, int)] * f32(0.37), f32([1]), [0.37 * ROWS]),
        (lambda w: w @ column(0.37).T, f32([1]), [0.37 * ROWS]),
        (lambda w: column(0.37) @ w, f32([1]), [0.37 * ROWS]),
        (lambda w: dense.linear(column(0.37), w, f32([0, 0])), f32([[1], [1]]), 0.37 * ROWS),
        (lambda x: norm(column(0.37) * x), f32([1]), [0.37 * ROWS**0.5]),
        (lambda x: norm(column(0.37) * x, axis=0), f32([1, 2]), 0.37 * ROWS**0.5),
    ],
)
def test_known_gradients(f, x, expected, way):
    found = way(f, x)
    assert found.dtype == x.dtype
    assert_allclose(found, np.broadcast_to(expected, x.shape), max(np.finfo(x.dtype).eps, 1e-5))


# Gradients on their way


@pytest.mark.parametrize("grad", [gradient, compiled_gradient])
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.log(x**-1), np.float32(1e30), -1e-30),
        (lambda x: np.log(x**-0.5), np.float64(1e300), -5e-301),
        (lambda x: np.log(x ** np.float32(-1)), np.float32(1e30), -1e-30),
        (lambda x: x**4096, np.float16(-1), -4096),
        (lambda x: x ** np.float16(2050), np.float16(-1), -2050),
        (lambda x: x**2**25, np.float32(-1), -(2**25)),
        (lambda x: x**4096, np.float32(0), 0),
        (lambda x: 1 / (1 + np.exp(-x)), np.float16(-9), 1.2338e-4),
        (lambda x: 1 / (1 + np.exp(-x[[1, 0]])), np.float16(-9), 1.2338e-4),
        (lambda x: (x * 1e4).astype(np.float32) * 1e-8, np.float16(1), 1e-4),
    ],
)
def test_a_slope_that_the_dtype_holds_is_not_lost_on_the_way(grad, f, x, expected):
    found = grad(f, np.full(2, x))
    assert found.dtype == x.dtype
    assert_allclose(found, expected, 2 * np.finfo(x.dtype).eps)


def test_every_float16_tensor_gets_a_float16_gradient():
    twice = ti.jit(lambda x: 2 * x)
    x = ti.Tensor(np.float16([-4.5]), requires_grad=True)
    with pytest.warns(ti.compiler.EagerWarning, match="float16"):
        y = 1 + np.exp(-twice(x))
    (1 / y).backward()
    assert x.grad.dtype == y.grad.dtype == np.float16 and y.grad == 0
    assert_allclose(x.grad, 2.4676e-4, 2e-3)


def test_the_deviation_of_long_float32_columns_that_skips_nans():
    x = np.tile(np.float32([[99.3, 99.3], [101.3, 101.3]]), (250_000, 1))
    slopes = ti.grad(lambda x: np.nanstd(x, 0).sum())(x)
    assert np.allclose(slopes[:2] * len(x), [[-1, -1], [1, 1]], 1e-4)


@pytest.mark.parametrize("power", [1, -1])
def test_a_running_product_that_rises_and_falls_through_the_whole_range(power):
    def log_weight(rate):  # of a Poisson distribution, which pass 1e172 on the way to 1e-211
        return np.log(np.cumprod((rate / np.arange(1, 1501)) ** power)[-1])

    assert_allclose(ti.grad(log_weight)(400.0), power * 1500 / 400)
    assert_allclose(ti.jvp(log_weight, (400.0,), (1.0,))[1], power * 1500 / 400)
