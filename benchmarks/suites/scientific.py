"""Eager gradients through SciPy's and NumPy's functions on small inputs, beside autograd's."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import autograd
import autograd.numpy
import autograd.scipy.linalg
import autograd.scipy.stats
import numpy as np

import tinygrad_it as ti
from benchmarks.harness import compare, heading, is_chosen

TARGET = 2
RNG = np.random.default_rng(0)
X, POINTS = RNG.uniform(0.1, 0.9, 20), RNG.normal(size=(20, 4))
COUNTS, COV = RNG.poisson(2, 20), np.cov(POINTS.T)

# Each is a function of a library's `numpy`, its `scipy` and one array, with the array to try.
WORK: dict[str, tuple[Callable[[Any, Any, Any], Any], Any]] = {
    "x * x": (lambda np, sp, x: x * x, X),  # what any call of grad costs
    "gammaln": (lambda np, sp, x: sp.special.gammaln(x), X),
    "digamma": (lambda np, sp, x: sp.special.digamma(x), X),
    "betaln": (lambda np, sp, x: sp.special.betaln(x, x), X),
    "beta": (lambda np, sp, x: sp.special.beta(x, X), X),
    "logit": (lambda np, sp, x: sp.special.logit(x), X),
    "erf": (lambda np, sp, x: sp.special.erf(x), X),
    "erfinv": (lambda np, sp, x: sp.special.erfinv(x), X),
    "i0": (lambda np, sp, x: sp.special.i0(x), X),
    "i1": (lambda np, sp, x: sp.special.i1(x), X),
    "multigammaln": (lambda np, sp, x: sp.special.multigammaln(x, 3), X + 1),
    "logsumexp": (lambda np, sp, x: sp.special.logsumexp(x, axis=1), POINTS),
    "norm.logpdf": (lambda np, sp, x: sp.stats.norm.logpdf(X, x, x), X),
    "norm.logcdf": (lambda np, sp, x: sp.stats.norm.logcdf(X, x, x), X),
    "t.logpdf": (lambda np, sp, x: sp.stats.t.logpdf(X, x, x, x), X),
    "gamma.logpdf": (lambda np, sp, x: sp.stats.gamma.logpdf(X, x), X),
    "beta.logpdf": (lambda np, sp, x: sp.stats.beta.logpdf(X, x, x), X),
    "beta.pdf": (lambda np, sp, x: sp.stats.beta.pdf(X, x, x), X),
    "poisson.logpmf": (lambda np, sp, x: sp.stats.poisson.logpmf(COUNTS, x), X),
    "dirichlet.logpdf": (lambda np, sp, x: sp.stats.dirichlet.logpdf(X / X.sum(), x), X),
    "dirichlet.pdf": (lambda np, sp, x: sp.stats.dirichlet.pdf(X / X.sum(), x), X),
    "multivariate_normal.logpdf": (
        lambda np, sp, x: sp.stats.multivariate_normal.logpdf(POINTS, x[0], x.T @ x),
        POINTS,
    ),
    "solve_triangular": (lambda np, sp, x: sp.linalg.solve_triangular(x, x[0], lower=True), COV),
    "sqrtm": (lambda np, sp, x: sp.linalg.sqrtm(x), COV),
    "np.linalg.pinv": (lambda np, sp, x: np.linalg.pinv(x), POINTS),
    "np.linalg.svd": (lambda np, sp, x: np.linalg.svd(x, compute_uv=False), POINTS),
    "np.gradient": (lambda np, sp, x: np.gradient(x) * X, X),
    "np.partition": (lambda np, sp, x: np.partition(x, 5)[5], X),
    "np.array([...])": (lambda np, sp, x: np.array([x[1], -2 * np.sin(x[0])]), X[:2]),
}


def _total(f: Callable[[Any, Any, Any], Any], numpy: Any, scipy: Any) -> Callable[[Any], Any]:
    return lambda x: numpy.sum(f(numpy, scipy, x))


def contenders() -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    for name, (f, x) in WORK.items():
        ours = partial(ti.grad(_total(f, np, ti.scipy)), x)
        theirs = partial(autograd.grad(_total(f, autograd.numpy, autograd.scipy)), x)
        np.testing.assert_allclose(ours(), theirs(), 1e-8, 1e-10, err_msg=name)
        yield name, ours, theirs


def main() -> None:
    heading("Gradients through scientific functions", f"autograd {version('autograd')}")
    for name, ours, theirs in contenders():
        if is_chosen(name):
            compare(f"`{name}`", ours, theirs, TARGET)


if __name__ == "__main__":
    main()
