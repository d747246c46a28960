"""Fit a damped oscillation with SciPy. The model is plain NumPy, with no Jacobian by hand."""

from typing import Any

import numpy as np
from scipy.optimize import least_squares

import tinygrad_it as ti

TRUTH = {"amplitude": 2.0, "decay": 0.4, "frequency": 3.0, "phase": 0.6}
GUESS = [1.0, 0.2, 2.8, 0.0]
NOISE = 0.1


def model(parameters: Any, t: Any) -> Any:
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def fit(t: Any, y: Any) -> tuple[Any, Any]:
    """The best parameters, and their standard errors."""

    def residuals(parameters: Any) -> Any:
        return model(parameters, t) - y

    best = least_squares(residuals, GUESS, jac=ti.jacobian(residuals)).x

    # The more sharply the misfit curves around its minimum, the better the parameters are known.
    curvature = ti.hessian(lambda parameters: np.sum(residuals(parameters) ** 2) / 2)(best)
    noise_variance = np.sum(residuals(best) ** 2) / (len(y) - len(best))
    return best, np.sqrt(noise_variance * np.diag(np.linalg.inv(curvature)))


def measurements(seed: int) -> tuple[Any, Any]:
    t = np.linspace(0, 8, 200)
    return t, model(TRUTH.values(), t) + np.random.default_rng(seed).normal(0, NOISE, t.shape)


def main() -> None:
    for (name, truth), value, error in zip(TRUTH.items(), *fit(*measurements(0)), strict=True):
        print(f"{name:>9} = {value:.3f} ± {error:.3f}   (truly {truth})")


if __name__ == "__main__":
    main()
