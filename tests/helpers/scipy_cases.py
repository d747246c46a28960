"""A call of each function of `tinygrad_it.scipy`, as text that SciPy can run too.

`x` and `y` are any numbers, `a` and `b` positive, `u` between 0 and 1, `m` a square matrix, `s` a
positive definite one, and `k` counts.
"""

import re

import numpy as np

RNG = np.random.default_rng(0)
INPUTS = {
    "x": RNG.normal(size=(2, 3)),
    "y": RNG.normal(size=3),
    "a": RNG.uniform(1.2, 3, 3),
    "b": RNG.uniform(0.5, 2, (2, 1)),
    "u": RNG.uniform(0.1, 0.45, 3),
    "m": RNG.normal(size=(3, 3)) / 2 + 2 * np.eye(3),
    "s": np.cov(RNG.normal(size=(3, 9))),
}
CASES = [
    "special.gammaln(x) + special.gamma(x) + special.digamma(a) + special.polygamma(k, b)",
    "special.betaln(a, b) + special.beta(a, 2) + special.poch(a, b)",
    "special.logit(u) + special.log_expit(x) + special.xlogy(x, u) + special.xlog1py(k, u)",
    "special.log_ndtr(9 * x) + special.ndtri(u) + special.erfinv(u) + special.erfcinv(u)",
    "special.i0(x) + special.i1(x) + special.i0e(x) + special.i1e(40 * x)",
    "special.log1p(u) + special.expm1(u) + special.multigammaln(a, 3)",
    "special.logsumexp(x) + special.logsumexp(x, 1, a, keepdims=True)",
    "np.multiply(*special.logsumexp(x, axis=0, b=y, return_sign=True))",
    "special.softmax(x) * special.log_softmax(x, 0)",
    "special.softmax(b[:, None] * m, (0, 2))",
    "stats.norm.logpdf(x, y, b) + stats.norm(scale=b).pdf(x)",
    "stats.norm.cdf(x, y, b) + stats.norm(y, b).logcdf(x) + stats.norm.sf(x) + stats.norm.logsf(x)",
    "stats.t.logpdf(x, a, y, b) + stats.t.pdf(x, df=a)",
    "stats.laplace.logpdf(x, y, b) + stats.laplace.pdf(x)",
    "stats.expon.logpdf(a, u, b) + stats.expon.pdf(x, scale=b)",
    "stats.gamma.logpdf(a, b, u, a) + stats.gamma(a=a).pdf(x)",
    "stats.beta.logpdf(u, a, b, -u, a) + stats.beta.pdf(x, a, b)",
    "stats.poisson.logpmf(k, b) + stats.poisson(b, loc=1).pmf(k)",
    "stats.bernoulli.logpmf(k % 2, u) + stats.bernoulli.pmf(k, p=u)",
    "stats.binom.logpmf(k, 5, u) + stats.binom(2, u).pmf(k)",
    "stats.multivariate_normal.logpdf(x, y, s) + stats.multivariate_normal(y, a).pdf(x[0])",
    "stats.multivariate_normal.logpdf(y, cov=b[0, 0]) + stats.multivariate_normal.logpdf(y, a)",
    "stats.multivariate_normal.logpdf(y[:2] @ x, cov=x.T @ x, allow_singular=True)",
    "stats.dirichlet.logpdf(u[:2], a) + stats.dirichlet(a).pdf(special.softmax(x.T, 0))",
    "linalg.solve_triangular(m, y) + linalg.solve_triangular(m, x.T, 'T', True).T",
    "linalg.solve_triangular(m, s, lower=True, unit_diagonal=True, check_finite=False)",
    "linalg.cholesky(s) + linalg.cholesky(s, lower=True)",
    "linalg.cho_solve(linalg.cho_factor(s), y) + linalg.cho_solve((m, True), s)",
    "linalg.block_diag(x, y, 2, np.eye(2))",
    "signal.convolve(m, x, 'same') + signal.correlate(x, m, 'valid', 'fft').T @ b",
    "signal.correlate(b, x, 'same') * signal.convolve(y, a[:2])",
    "linalg.expm(m)",
    "linalg.sqrtm(s) + linalg.sqrtm(m)",
]


def function_of(case, package):
    """The case as a function of the inputs that it uses, and those inputs."""
    names = [name for name in INPUTS if re.search(rf"(?<![.\w]){name}\b(?!=)", case)]
    scope = {name: getattr(package, name) for name in ("special", "stats", "linalg", "signal")}
    scope |= {"np": np, "k": np.array([0, 1, 3])}
    return eval(f"lambda {', '.join(names)}: {case}", scope), [INPUTS[name] for name in names]
