"""The sweep example on joblib and Dask."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

SWEEP = str(Path(__file__).parents[2] / "examples" / "sweep.py")


@pytest.fixture
def run_sweep(monkeypatch, capsys, pytestconfig):
    if pytestconfig.getoption("--no-kernels"):
        pytest.skip("the workers keep their kernels, and so round differently")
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
