"""`jit` beside JAX on programs of many kinds. Names on the command line choose among them."""

import statistics
import sys
import time
import warnings

import jax
import numpy as np

from tinygrad_it.compiler import EagerWarning

from ..general import tuned, unseen
from ..general.engines import JAX, OURS
from ..harness import heading, race, report

warnings.simplefilter("error", EagerWarning)


def prepared(program, engine):
    """A call of the compiled program, its results, and the seconds that the first call took."""
    function, arguments = program(engine, np.random.default_rng(0))
    function = engine.jit(function)
    arguments = jax.tree.map(jax.numpy.array, arguments) if engine is JAX else arguments

    def call():
        return (
            jax.block_until_ready(function(*arguments)) if engine is JAX else function(*arguments)
        )

    start = time.perf_counter()
    results = call()
    return call, results, time.perf_counter() - start


def ratios(program) -> tuple[float, float]:
    """How many times faster we are: at a later call, and at the first."""
    ours, found, our_first = prepared(program, OURS)
    theirs, expected, their_first = prepared(program, JAX)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        tolerance = 1e-3 if a.dtype == np.float32 else 1e-7
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())
    seconds = race({"ours": ours, "jax": theirs})
    report(program.__doc__, seconds["ours"], seconds["jax"], 1.5)
    return seconds["jax"] / seconds["ours"], their_first / our_first


def main(names) -> None:
    for engine in (OURS, JAX):  # what each engine sets up once belongs to no program
        engine.jit(engine.grad(engine.np.tanh))(1.0)
    for title, module in (("Profiled programs", tuned), ("Unseen programs", unseen)):
        if chosen := [p for p in module.PROGRAMS if not names or p.__name__ in names]:
            heading(f"{title}, under `jit`", f"JAX {jax.__version__}")
            later, first = map(statistics.geometric_mean, zip(*map(ratios, chosen), strict=True))
            print(f"\nGeometric mean: {later:.2f}× (target 4×). First calls: {first:.2f}× (2×).")


if __name__ == "__main__":
    main(sys.argv[1:])
