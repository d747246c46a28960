"""Comparing machine code with NumPy."""

import numpy as np

import tinygrad_it as ti


def natively(f, *args):
    """The results of the machine code itself: falling back to NumPy would hide a fault."""
    compiled = ti.jit(f)
    compiled(*args)
    assert compiled.backend == "native"
    outputs = compiled._last.executable.quickly(*args)
    assert outputs is not None
    return outputs


def assert_same(f, *args, ulps=4, scale=0.0):
    for got, wanted in zip(natively(f, *args), f(*args), strict=True):
        assert (np.shape(got), np.asarray(got).dtype) == (
            np.shape(wanted),
            np.asarray(wanted).dtype,
        )
        if np.asarray(wanted).dtype.kind == "f":
            info = np.finfo(np.asarray(wanted).dtype)
            slack = ulps * (info.smallest_subnormal + scale * info.eps)
            np.testing.assert_allclose(got, wanted, rtol=ulps * info.eps, atol=slack)
        else:
            np.testing.assert_array_equal(got, wanted)


def operations_in(f, *args):
    """The names of what is compiled: those outside any loop, and then each loop's."""
    from tinygrad_it.compiler.native.hoping import without_masks
    from tinygrad_it.compiler.native.simplify import simplified

    (compiled := ti.jit(f))(*args)
    program = simplified(without_masks(compiled.program) or compiled.program)
    bodies = [op.settings["body"] for op in program.ops if "body" in op.settings]
    return [[op.primitive.name for op in part.ops] for part in (program, *bodies)]
