"""Kernels that are shared among cores give exactly what one core gives."""

import ctypes
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tinygrad_it as ti

threads = pytest.importorskip("tinygrad_it.compiler.native.threads")
from tinygrad_it.compiler.native import module  # noqa: E402


def program(x, w):
    h = np.tanh(x @ w)
    rows = ti.scan(lambda carry, row: (np.exp(-carry * row), carry + x), x * x, x[:3] ** 2)[1]
    gradient = ti.grad(lambda w: (x @ w).var())(w)
    return h, h.sum(0), h.max(1), h.cumsum(0), x.T * 2, x[::-1, ::2] + 1, rows, gradient


def compiled_for(count, *args):
    """The machine code, with even small kernels shared, and how many of them were."""
    f, plans = ti.jit(program), []

    def noting(*arguments):
        plans.append(threads.sharing(*arguments))
        return plans[-1]

    with (
        mock.patch.object(threads.HOST, "threads", count),
        mock.patch.multiple(threads, HANDOVER=1.0, FETCH=0.0),
        mock.patch.object(module, "sharing", noting),
    ):
        f(*args)
    return f._last.executable.quickly, sum(plan is not None for plan in plans)


def inputs(m, k, n):
    rng = np.random.default_rng(m)
    return rng.normal(size=(m, k)).astype(np.float32), rng.normal(size=(k, n)).astype(np.float32)


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("sizes", [(37, 21, 130), (515, 9, 7), (128, 64, 256)])
def test_any_number_of_cores_gives_the_same_bits(count, sizes):
    args = inputs(*sizes)
    (alone, unshared), (together, shared) = compiled_for(1, *args), compiled_for(count, *args)
    assert unshared == 0 < shared
    for _ in range(20):
        for got, wanted in zip(together(*args), alone(*args), strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_python_threads_take_turns_with_the_workers():
    args = inputs(128, 64, 256)
    functions = [compiled_for(3, *args)[0] for _ in range(3)]
    wanted = functions[0](*args)[0]

    def agrees(f):
        return all(np.array_equal(f(*args)[0], wanted) for _ in range(200))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(agrees, functions))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on():
    args = inputs(128, 64, 256)
    f, _ = compiled_for(2, *args)
    wanted = f(*args)[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(f(*args)[0], wanted), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_a_caller_that_finds_the_board_taken_does_its_own_parts():
    """ctypes lets go of Python's lock, so these callers overlap as they would without one."""
    task_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    share = ctypes.CFUNCTYPE(None, task_type, ctypes.c_void_p, *[ctypes.c_int64] * 2)
    done = []

    def note(caller, part):
        done.append((caller, part))
        time.sleep(0)

    task, run = task_type(note), share(threads.share_function())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda caller: run(task, caller, 3, threads.BRIEF), range(1, 301)))
    assert sorted(done) == [(caller, part) for caller in range(1, 301) for part in range(3)]
