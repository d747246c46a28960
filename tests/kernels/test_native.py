"""On large inputs, native code and threads give what the rows' own formulas do."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti
from tinygrad_it.core.table import TABLE
from tinygrad_it.kernels import cores, limits, native

blocks = pytest.importorskip("tinygrad_it.compiler.native.blocks", exc_type=ImportError)
pytestmark = pytest.mark.skipif("config.getoption('--no-kernels')", reason="needs the kernels")
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 331, 317)).astype(np.float32)
X[0, :8] = 0, -0.0, 1e-30, -1e-30, 60, -100, 800, -800
Y[0, 8:10] = X[0, 8:10]  # ties
PLACES = RNG.integers(-317, 317, X.shape)
IMAGES = RNG.integers(-2, 3, (23, 5, 13, 12)).astype(np.float32)


@pytest.fixture
def runs(monkeypatch):
    """Whether each run of native code went through."""
    outcomes, run = [], blocks.Blocks.run

    def noted(*arguments):
        outcomes.append(run(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(blocks.Blocks, "run", noted)
    return outcomes


def value_and_gradients(f, *arrays):
    tensors = [ti.Tensor(x, requires_grad=True) for x in arrays]
    weights = f.parameters() if isinstance(f, nn.Module) else []
    out = f(*tensors)
    out = out[0] if isinstance(out, tuple) else out
    for weight in weights:
        weight.grad = None
    out.backward(np.random.default_rng(1).uniform(-1, 1, out.shape))
    return [out.detach().numpy(), *[x.grad for x in (*tensors, *weights)]]


def without_kernels(work, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        for row in TABLE.values():
            patch.setattr(row, "kernel", None)
        return work(*arguments)


def assert_as_without_kernels(f, *arrays):
    expected = without_kernels(value_and_gradients, f, *arrays)
    for found, wanted in zip(value_and_gradients(f, *arrays), expected, strict=True):
        rounding = 16 * np.finfo(wanted.dtype).eps
        typical = np.percentile(abs(wanted[np.isfinite(wanted)]), 90)
        assert_allclose(found, wanted, rounding, rounding * typical, strict=True)


FLOAT32 = {"rng": 0, "dtype": np.float32}
CASES = {
    "gelu": (ti.gelu, X),
    "silu of a transpose": (lambda x: ti.silu(x.T), X),
    "softplus with gaps": (lambda x: ti.softplus(x[::2, ::-1]), X.astype(float)),
    "the gradient of a sum": (lambda x: ti.sigmoid(x).sum(), X),
    "softmax": (ti.softmax, X),
    "log_softmax in the middle": (lambda x: ti.log_softmax(x, 1), Y[:330].reshape(110, 3, 317)),
    "logsumexp": (lambda x: ti.logsumexp(x, 1), X),
    "maximum": (np.maximum, X, Y),
    "maximum with a column": (lambda x, y: np.maximum(x, y).sum(), X, Y[:, :1]),
    "a mask for each matrix": (
        lambda x: np.where(Y[:3] > 0, x, -np.inf),
        X[:330].reshape(-1, 3, 317),
    ),
    "logaddexp with a row": (np.logaddexp, X, Y[0].astype(float)),
    "arctan2": (np.arctan2, (X + 0.01) * 1e20, (Y + 0.01) * 1e20),
    "a cube": (lambda x: x**3, X),
    "cumsum": (lambda x: np.cumsum(x, 1), Y),
    "prod": (lambda x: np.prod(x, 1), Y.ravel()[:104_925].reshape(-1, 3).round(1)),
    "take_along_axis": (lambda x: np.take_along_axis(x, PLACES, 1), X),
    "rows of a table": (lambda x: x[PLACES[0]], X),
    "cross_entropy": (lambda x: nn.cross_entropy(x, abs(PLACES[:, 0]) % 317), Y),
    "LayerNorm": (nn.LayerNorm(317, dtype=np.float32), Y),
    "BatchNorm": (nn.BatchNorm1d(317, dtype=np.float32), Y),
    "Conv2d": (nn.Conv2d(5, 7, (3, 2), padding=1, **FLOAT32), IMAGES),
    "Conv2d with a stride": (nn.Conv2d(5, 3, 3, (2, 3), **FLOAT32), IMAGES),
    "Conv2d in bands": (nn.Conv2d(5, 7, 3, rng=0), RNG.standard_normal((5, 5, 31, 29))),
    "MaxPool2d": (nn.MaxPool2d(3, 2, 1), IMAGES),
    "AvgPool2d": (nn.AvgPool2d(3, 2, 1), IMAGES),
    "a wide LSTM": (nn.LSTM(3, 93, rng=0), RNG.standard_normal((3, 17, 3))),
    "LSTM": (nn.LSTM(3, 21, rng=0), RNG.standard_normal((11, 19, 3))),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_native_code_changes_only_the_time(case, runs):
    assert_as_without_kernels(*case)
    assert runs and all(runs)


@pytest.mark.parametrize("f", [ti.gelu, ti.softmax, ti.sigmoid])
@np.errstate(all="ignore")
def test_values_that_are_not_finite(f):
    x = X.copy()
    x[-3:, -1] = np.nan, np.inf, -np.inf
    assert_as_without_kernels(f, x)


@pytest.mark.parametrize("f", [ti.softmax, ti.silu, np.log, np.exp, np.sin])
def test_warnings_are_numpys(f):
    x = Y.astype(float)
    x[-1, -3:] = 1000, np.inf, -np.inf

    def messages():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            f(ti.Tensor(x))
        return {str(warning.message) for warning in caught}

    assert messages() == without_kernels(messages) != set()
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        f(ti.Tensor(x))


@pytest.mark.parametrize("f", [np.exp, np.tanh, np.cos, np.sort, np.argsort, np.arctan2])
def test_numpys_functions_keep_their_last_bit(f):
    x = Y.astype(float)
    x[5, :3], x[6, :2], x[7] = x[5, 3], np.nan, 0
    inputs = [x, x[::-1]] if f is np.arctan2 else [x]
    expected = np.argsort(x, kind="stable") if f is np.argsort else f(*inputs)
    assert_array_equal(np.asarray(f(*map(ti.Tensor, inputs))), expected, strict=True)


def test_a_bad_index_is_refused():
    places = PLACES.copy()
    places[-1, -1] = 317
    with pytest.raises(IndexError):
        np.take_along_axis(ti.Tensor(X), places, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda params: nn.SGD(params, 0.1, 0.9, weight_decay=0.1, nesterov=True),
        lambda params: nn.AdamW([{"params": params, "betas": (0.5, 0.7)}]),
        lambda params: nn.RMSprop(params),
    ],
    ids=["SGD", "AdamW in a group", "RMSprop"],
)
def test_an_optimizer_moves_as_it_does_in_numpy(make, runs, monkeypatch):
    def trained():
        weight = nn.Parameter(Y)
        optimizer = make([weight])
        for g in (X, Y * 1e25, Y):
            weight.grad = g
            optimizer.step()
            optimizer.lr /= 2
        return [weight.detach().numpy(), *optimizer.state_dict()["state"][0]]

    found = trained()
    assert runs == [True] * 3
    monkeypatch.setattr(native, "obstacle_to_native_code", lambda: "switched off")
    for ours, expected in zip(found, trained(), strict=True):
        assert_allclose(ours, expected, 3e-7, 1e-7, strict=True)


def test_lines_of_ever_new_lengths_stop_being_compiled(runs, monkeypatch):
    monkeypatch.setattr(native, "_variants", {})
    monkeypatch.setattr(limits, "VARIANTS", 1)
    for width in (201, 202, 201, 203):
        assert_allclose(ti.softmax(Y[:, :width]).sum(1), 1, 1e-6)
    assert len(runs) == 2


def test_a_number_does_not_depend_on_its_place_or_on_the_cores(monkeypatch):
    whole = ti.gelu(X)
    monkeypatch.setattr(blocks.HOST, "threads", 1)
    assert_array_equal(ti.gelu(X[100:]), whole[100:])


def test_threads_do_not_disturb_each_other():
    def work(x):
        return ti.softmax(x), np.asarray(np.tanh(ti.Tensor(x, dtype=float)))

    inputs = [X, Y] * 6
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, inputs)), list(map(work, inputs)))


def test_without_threads_the_caller_does_it_all(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(cores, "usable", lambda: 2)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", refuse)
    assert_array_equal(np.asarray(np.tanh(ti.Tensor(X, dtype=float))), np.tanh(X.astype(float)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_process_has_its_own_workers():
    def work():
        return np.asarray(np.tanh(ti.Tensor(ti.softmax(X), dtype=float)))

    expected = work()
    if not (child := os.fork()):
        try:
            os._exit(int((work() != expected).any()))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
