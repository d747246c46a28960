"""Eager gradients through SciPy's functions, on small inputs, beside HIPS autograd's."""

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
from benchmarks.harness import compare, heading

TARGET = 2
RNG = np.random.default_rng(0)
X, POINTS = RNG.uniform(0.1, 0.9, 20), RNG.normal(size=(20, 4))
COUNTS, COV = RNG.poisson(2, 20), np.cov(POINTS.T)

# Each is a function of a library's `scipy` and of one array, with the array to try.
WORK: dict[str, tuple[Callable[[Any, Any], Any], Any]] = {
    "x * x": (lambda sp, x: x * x, X),  # what any call of grad costs
    "gammaln": (lambda sp, x: sp.special.gammaln(x), X),
    "digamma": (lambda sp, x: sp.special.digamma(x), X),
    "betaln": (lambda sp, x: sp.special.betaln(x, x), X),
    "logit": (lambda sp, x: sp.special.logit(x), X),
    "erfinv": (lambda sp, x: sp.special.erfinv(x), X),
    "i1": (lambda sp, x: sp.special.i1(x), X),
    "multigammaln": (lambda sp, x: sp.special.multigammaln(x, 3), X + 1),
    "logsumexp": (lambda sp, x: sp.special.logsumexp(x, axis=1), POINTS),
    "norm.logpdf": (lambda sp, x: sp.stats.norm.logpdf(X, x, x), X),
    "norm.logcdf": (lambda sp, x: sp.stats.norm.logcdf(X, x, x), X),
    "t.logpdf": (lambda sp, x: sp.stats.t.logpdf(X, x, x, x), X),
    "gamma.logpdf": (lambda sp, x: sp.stats.gamma.logpdf(X, x), X),
    "beta.logpdf": (lambda sp, x: sp.stats.beta.logpdf(X, x, x), X),
    "beta.pdf": (lambda sp, x: sp.stats.beta.pdf(X, x, x), X),
    "poisson.logpmf": (lambda sp, x: sp.stats.poisson.logpmf(COUNTS, x), X),
    "dirichlet.logpdf": (lambda sp, x: sp.stats.dirichlet.logpdf(X / X.sum(), x), X),
    "multivariate_normal.logpdf": (
        lambda sp, x: sp.stats.multivariate_normal.logpdf(POINTS, x[0], x.T @ x),
        POINTS,
    ),
    "solve_triangular": (lambda sp, x: sp.linalg.solve_triangular(x, x[0], lower=True), COV),
    "sqrtm": (lambda sp, x: sp.linalg.sqrtm(x), COV),
}


def contenders() -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    for name, (f, x) in WORK.items():
        ours = partial(ti.grad(lambda x, f=f: np.sum(f(ti.scipy, x))), x)
        theirs = partial(autograd.grad(lambda x, f=f: autograd.numpy.sum(f(autograd.scipy, x))), x)
        np.testing.assert_allclose(ours(), theirs(), 1e-8, 1e-10, err_msg=name)
        yield name, ours, theirs


def main() -> None:
    heading("Gradients through SciPy's functions", f"autograd {version('autograd')}")
    for name, ours, theirs in contenders():
        compare(f"`{name}`", ours, theirs, TARGET)


if __name__ == "__main__":
    main()
