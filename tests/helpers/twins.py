"""Comparing a transformed function with the same code run eagerly."""

import numpy as np
import pytest

import tinygrad_it as ti
from tinygrad_it.optional import obstacle_to_native_code
from tinygrad_it.trees import flatten

_needs_llvmlite = pytest.mark.skipif(bool(obstacle_to_native_code()), reason="llvmlite")
BACKENDS = ["numpy", pytest.param("native", marks=_needs_llvmlite)]
# Falling back to an eager run would make any comparison pass.
must_trace = pytest.mark.filterwarnings("error::tinygrad_it.compiler.EagerWarning")
on_both_backends = [must_trace, pytest.mark.parametrize("backend", BACKENDS)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def assert_same(actual, expected):
    """The same containers, kinds, shapes and dtypes, and the same values to rounding."""
    (got, layout), (wanted, wanted_layout) = flatten(actual), flatten(expected)
    assert layout == wanted_layout
    for a, b in zip(got, wanted, strict=True):
        assert isinstance(a, ti.Tensor) == isinstance(b, ti.Tensor)
        if isinstance(b, ti.Tensor):
            assert a.requires_grad == b.requires_grad
            a, b = a.numpy(), b.numpy()
        a, b = np.asarray(a), np.asarray(b)
        if b.dtype.kind == "f":
            tolerance = 1e-10 if b.itemsize == 8 else 1e-4
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance / 100, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def check_story(story, backend):
    """`story(jit)` yields what it sees. It must see the same if `jit` does nothing."""
    made = []

    def jit(f):
        made.append(ti.jit(f, backend=backend))
        return made[-1]

    seen = 0
    for actual, expected in zip(story(jit), story(lambda f: f), strict=True):
        assert_same(actual, expected)
        seen += 1
    assert seen
    return made


def by_loop(f, in_axes=0):
    """What `vmap` promises to equal, for a function of arrays with one result."""

    def looped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        pairs = list(zip(args, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        rows = [
            [x if a is None else np.moveaxis(x, a, 0)[i] for x, a in pairs] for i in range(size)
        ]
        return np.stack([f(*row) for row in rows])

    return looped
