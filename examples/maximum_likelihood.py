"""Fit a line to data with outliers, by maximum likelihood, with standard errors from the Hessian.

The noise has Student's t distribution, and the fit also finds how heavy its tails are.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize

import tinygrad_it as ti
from tinygrad_it.scipy import stats

# The two that must be positive are fitted as logarithms, so that no step leaves their range.
TRUTH = {"intercept": 1.0, "slope": 2.0, "log scale": -0.7, "log df": 1.1}


def surprise(parameters: Any, x: Any, y: Any) -> Any:
    """The negative log-likelihood."""
    intercept, slope, log_scale, log_df = parameters
    noise = stats.t(df=np.exp(log_df), loc=intercept + slope * x, scale=np.exp(log_scale))
    return -np.sum(noise.logpdf(y))


surprise_and_gradient = ti.jit(ti.value_and_grad(surprise))
curvature = ti.jit(ti.hessian(surprise))


def fit(x: Any, y: Any) -> tuple[Any, Any]:
    """The likeliest parameters, and their standard errors."""
    guess = np.zeros(len(TRUTH))
    found = minimize(surprise_and_gradient, guess, (x, y), "trust-ncg", jac=True, hess=curvature)
    if not found.success:
        raise RuntimeError(found.message)
    # At the best fit, the inverse of the Hessian estimates the covariance of the parameters.
    return found.x, np.sqrt(np.diag(np.linalg.inv(curvature(found.x, x, y))))


def measurements(seed: int) -> tuple[Any, Any]:
    intercept, slope, log_scale, log_df = TRUTH.values()
    x = np.linspace(-1, 1, 500)
    noise = np.exp(log_scale) * np.random.default_rng(seed).standard_t(np.exp(log_df), x.shape)
    return x, intercept + slope * x + noise


def main() -> None:
    for (name, truth), value, error in zip(TRUTH.items(), *fit(*measurements(0)), strict=True):
        print(f"{name:>9} = {value:6.3f} ± {error:.3f}   (truly {truth})")


if __name__ == "__main__":
    main()
