"""Compiled functions among threads, signals and other processes."""

import gc
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from twins import BACKENDS, assert_same, must_trace, normal

import nn
import tinygrad_it as ti

pytestmark = must_trace
on_each_backend = pytest.mark.parametrize("backend", BACKENDS)


def run_python(source, given=None):
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", source], input=given, capture_output=True, cwd=root
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def training_step(backend):
    model = nn.MLP([3, 8, 1], rng=0)
    optimizer = nn.Adam(model.parameters())

    def step(X):
        loss = nn.mse_loss(model(X), X[:, :1])
        loss.backward()
        optimizer.step()
        return loss

    return model, ti.jit(step, backend=backend) if backend else step


@pytest.fixture
def threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        yield pool
    sys.setswitchinterval(interval)


@on_each_backend
def test_threads_share_a_function_and_its_derivative(backend, threads):
    def f(x):
        return np.sum(np.sort(np.tanh(x @ x), axis=0) @ x)  # sorting calls back into Python

    compiled = ti.value_and_grad(ti.jit(f, backend=backend))
    xs = [normal(30, 30, seed=i) for i in range(60)]
    assert_same(list(threads.map(compiled, xs)), list(map(ti.value_and_grad(f), xs)))


@on_each_backend
def test_threads_lose_no_step(backend, threads):
    (model, step), (twin, eager_step) = training_step(backend), training_step(None)
    batches = [normal(4, 3)] * 40
    list(threads.map(step, batches)), list(map(eager_step, batches))
    assert_same(model.state_dict(), twin.state_dict())


@on_each_backend
def test_ctrl_c_stops_a_long_loop_and_changes_nothing(backend):
    w = ti.Tensor([1.0, 2.0])

    def turn(_, __):
        w.data = np.sin(w.data) + 1
        return None, None

    forever = ti.jit(lambda: ti.scan(turn, None, length=10**12), backend=backend)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        forever()
    signal.signal(signal.SIGINT, previous)
    assert w.tolist() == [1.0, 2.0]


@on_each_backend
def test_memory_stays_flat(backend):
    step, X = training_step(backend)[1], normal(4, 3)
    sizes = []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(150):
            step(X)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 150 * 16


def test_a_function_from_main_reaches_another_process():
    pytest.importorskip("cloudpickle")
    sent = run_python(
        "import pickle, sys, cloudpickle, tinygrad_it as ti\n"
        "k = 3.0\n"
        "@ti.jit(backend='numpy')\n"
        "def triple(x): return k * x\n"
        "assert triple(1.0) == pickle.loads(pickle.dumps(triple))(1.0) == 3\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(triple))"
    )
    assert pickle.loads(sent)(2.0) == 6


def test_without_llvmlite_the_program_is_replayed():
    printed = run_python(
        "import sys; sys.modules['llvmlite'] = None\n"
        "import tinygrad_it as ti\n"
        "f = ti.jit(ti.grad(lambda x: x**3))\n"
        "print(f(2.0), f.backend)\n"
        "try: ti.jit(abs, backend='native')(1.0)\n"
        "except ImportError as error: print(error)"
    )
    assert printed.startswith(b"12.0 numpy")
    assert b'pip install "llvmlite' in printed


def test_the_collectors_callbacks_are_no_calls_of_the_function():
    def callback(phase, info):  # JAX has one
        pass

    f = ti.jit(lambda x: x * len(list(map(list, [()] * 5000))), backend="numpy")
    gc.callbacks.append(callback)
    try:
        assert f(np.ones(1)) == 5000
    finally:
        gc.callbacks.remove(callback)
    assert f.program is not None
    assert gc.isenabled()
