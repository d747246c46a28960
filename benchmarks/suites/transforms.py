"""Gradients, Jacobians and Hessian-vector products beside HIPS autograd's."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import autograd
import autograd.numpy
import numpy as np

import tinygrad_it as ti
from benchmarks.harness import compare, heading

SMALL, LARGE = 3, 1  # the ratios to reach
Function = Callable[[Any], Any]
# A problem takes the NumPy to call, since autograd needs its own, and gives a function and a point.
Problem = Callable[[Any, int], tuple[Function, Any]]


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape)


def rosenbrock(xp: Any, n: int) -> tuple[Function, Any]:
    return lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), normal(n)


def logistic_regression(xp: Any, n: int) -> tuple[Function, Any]:
    X, y = normal(10 * n, n), np.sign(normal(10 * n))
    return lambda w: xp.mean(xp.log1p(xp.exp(-y * xp.dot(X, w)))), normal(n) / n


def gaussian_process(xp: Any, n: int) -> tuple[Function, Any]:
    t, y = normal(n), normal(n, 1)[:, 0]
    distances, identity = np.subtract.outer(t, t) ** 2, np.eye(n)

    def surprise(theta: Any) -> Any:
        kernel = theta[0] * xp.exp(-distances / theta[1]) + theta[2] * identity
        return xp.dot(y, xp.linalg.solve(kernel, y)) + xp.linalg.slogdet(kernel)[1]

    return surprise, np.array([1.0, 2.0, 0.5])


def element_loop(xp: Any, n: int) -> tuple[Function, Any]:
    return lambda x: sum(x[i] * x[i - 1] for i in range(n)), normal(n)


def layer(xp: Any, n: int) -> tuple[Function, Any]:
    W = normal(n, n) / np.sqrt(n)
    return lambda x: xp.tanh(xp.dot(W, x)) * x, normal(n)


def decay(xp: Any, n: int) -> tuple[Function, Any]:
    t, y = np.linspace(0, 5, n), normal(n)
    return lambda b: b[0] * xp.exp(-b[1] * t) + b[2] - y, np.array([2.0, 0.7, 0.1])


def gradients(ours: Function, theirs: Function, x: Any) -> tuple[Function, Function]:
    return ti.grad(ours), autograd.grad(theirs)


def jacobians(ours: Function, theirs: Function, x: Any) -> tuple[Function, Function]:
    return ti.jacobian(ours), autograd.jacobian(theirs)


def products(ours: Function, theirs: Function, x: Any) -> tuple[Function, Function]:
    v, product = np.cos(x), autograd.hessian_vector_product(theirs)
    return lambda x: ti.hvp(ours, x, v), lambda x: product(x, v)


SCALAR_PROBLEMS: list[tuple[str, Problem, int, int]] = [
    ("Rosenbrock's function, {:,} variables", rosenbrock, 10, 1_000_000),
    ("logistic regression, {:,} features", logistic_regression, 10, 500),
    ("a Gaussian process, {:,} points", gaussian_process, 10, 400),
    ("a loop over {:,} elements", element_loop, 10, 3000),
]
VECTOR_PROBLEMS: list[tuple[str, Problem, int, int]] = [
    ("a layer of {:,} neurons", layer, 10, 500),
    ("3 parameters and {:,} residuals", decay, 20, 2000),
]


def rows(prepare: Function) -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any], float]]:
    for kind, transform, problems in (
        ("Gradient", gradients, SCALAR_PROBLEMS),
        ("Jacobian", jacobians, VECTOR_PROBLEMS),
        ("Hessian-vector product", products, SCALAR_PROBLEMS),
    ):
        for title, problem, small, large in problems:
            for n, target in ((small, SMALL), (large, LARGE)):
                f, x = problem(np, n)
                ours, theirs = transform(f, problem(autograd.numpy, n)[0], x)
                ours = prepare(ours)
                np.testing.assert_allclose(ours(x), theirs(x), 1e-7, 1e-9)  # it is the same work
                yield f"{kind}: {title.format(n)}", partial(ours, x), partial(theirs, x), target


def main() -> None:
    for title, prepare in (("Transforms", lambda f: f), ("Transforms under jit", ti.jit)):
        heading(title, f"HIPS autograd {version('autograd')}")
        for row in rows(prepare):
            compare(*row)


if __name__ == "__main__":
    main()
