"""Find a pendulum's length and friction from noisy angles, by differentiating its simulation.

The equation is written as it would be for SciPy. `scan` lets `jit` compile the steps as one loop.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize

import tinygrad_it as ti

TRUTH = {"length": 1.3, "friction": 0.25}
GRAVITY, START, DT, STEPS = 9.81, (1.2, 0.0), 0.02, 200


def slope(u: Any, length: Any, friction: Any) -> Any:
    angle, speed = u
    return np.array([speed, -GRAVITY / length * np.sin(angle) - friction * speed])


def angles(parameters: Any) -> Any:
    """The angle after each step of the classical Runge-Kutta method."""

    def step(u: Any, _: None) -> tuple[Any, Any]:
        a = slope(u, *parameters)
        b = slope(u + DT / 2 * a, *parameters)
        c = slope(u + DT / 2 * b, *parameters)
        d = slope(u + DT * c, *parameters)
        u = u + DT / 6 * (a + 2 * b + 2 * c + d)
        return u, u[0]

    return ti.scan(step, np.array(START), length=STEPS)[1]


@ti.jit
@ti.value_and_grad
def misfit(parameters: Any, measured: Any) -> Any:
    return np.mean((angles(parameters) - measured) ** 2)


def fit(measured: Any) -> Any:
    found = minimize(misfit, [1.0, 0.5], (measured,), jac=True, bounds=[(0.5, 3), (0, 2)])
    if not found.success:
        raise RuntimeError(found.message)
    return found.x


def main() -> None:
    noise = np.random.default_rng(0).normal(0, 0.05, STEPS)
    found = fit(angles(list(TRUTH.values())) + noise)
    for (name, truth), value in zip(TRUTH.items(), found, strict=True):
        print(f"{name:>8} = {value:.3f}   (truly {truth})")


if __name__ == "__main__":
    main()
