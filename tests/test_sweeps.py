"""Work that leaves the process: copies, pickles, and the sweep example on joblib and Dask."""

import copy
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import nn
import tinygrad_it as ti

SWEEP = str(Path(__file__).parents[1] / "examples" / "sweep.py")
X = np.random.default_rng(0).normal(size=(6, 1, 4, 4))
each_way = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def network():
    front = nn.Conv2d(1, 2, 3, rng=0), nn.Flatten(), nn.LayerNorm(8), nn.Dropout(0.2, rng=0)
    return nn.Sequential(*front, np.sin, ti.softplus, nn.MLP([8, 4, 2], rng=0))


def step(model, optimizer, X):
    loss = nn.cross_entropy(model(X), np.arange(6) % 2)
    loss.backward()
    optimizer.step()
    return loss


@each_way
def test_a_tensor_keeps_its_parts_and_is_independent(clone):
    w = nn.Parameter([1, 2], dtype=np.float32, name="w")
    (w * w).sum().backward()
    twin = clone(w)
    assert (type(twin), twin.name, twin.dtype) == (nn.Parameter, "w", np.float32)
    twin.data += 2
    (w * twin).sum().backward()
    assert (w.tolist(), w.grad.tolist(), twin.grad.tolist()) == ([1, 2], [5, 8], [3, 6])


@each_way
@pytest.mark.parametrize("kind", [nn.SGD, nn.Inertia, nn.Adam, nn.AdamW])
def test_a_copied_model_and_optimizer_train_on_as_the_originals_do(clone, kind):
    model = network()
    optimizer = kind(model.parameters(), lr=0.1)
    step(model, optimizer, X)
    twins = clone((model, optimizer))
    expected = [step(model, optimizer, X).item() for _ in range(3)]
    assert [step(*twins, X).item() for _ in range(3)] == expected
    np.testing.assert_equal(twins[0].state_dict(), model.state_dict())


@each_way
def test_shared_weights_stay_shared(clone):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    twin = clone(model)
    assert twin[0].weight is twin[1].weight is not model[0].weight


@pytest.fixture
def run_sweep(monkeypatch, capsys):
    """Runs the script, and returns what it printed and the weights of the models that came back."""
    joblib = pytest.importorskip("joblib")
    runs, call = [], joblib.Parallel.__call__

    def keep_runs(self, tasks):
        runs[:] = call(self, tasks)
        return runs

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [SWEEP, "--seeds", "2", "--epochs", "2", *arguments])
        runpy.run_path(SWEEP, run_name="__main__")
        assert len({run.model[0].weight.numpy().tobytes() for run in runs}) == 8
        return capsys.readouterr().out, [run.model.state_dict() for run in runs]

    monkeypatch.setattr(joblib.Parallel, "__call__", keep_runs)
    return run


def test_the_sweep_on_two_processes_equals_the_serial_run(run_sweep):
    np.testing.assert_equal(run_sweep("--jobs", "2"), run_sweep("--jobs", "1"))


def test_the_sweep_on_a_dask_cluster_equals_the_serial_run(run_sweep):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        on_cluster = run_sweep("--dask", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    np.testing.assert_equal(on_cluster, run_sweep("--jobs", "1"))
