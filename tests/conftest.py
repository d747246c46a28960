import gc
import os
import threading

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already fill every core

# The default run is seeded and quick. HYPOTHESIS_PROFILE=thorough searches afresh, and for longer.
settings.register_profile(
    "quick",
    max_examples=28,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption(
        "--no-kernels", action="store_true", help="run every row by its own function and rules"
    )


def pytest_configure(config):
    # xdist's default deals out neighbouring tests, so each worker sets up the same fixtures.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"
    if config.getoption("--no-kernels"):
        import nn  # noqa: F401 (attaches its kernels, after the engine's)
        import tinygrad_it.scipy  # noqa: F401
        from tinygrad_it.core.table import TABLE

        for row in TABLE.values():
            row.kernel = None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # nearly all that collecting makes is kept
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def without_earlier_objects():
    """Or each full collection of garbage goes through every test and every imported module."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def without_earlier_threads():
    """What compiles depends on whether other threads exist, and other tests leave some behind."""
    every = threading.enumerate
    earlier = set(every()) - {threading.current_thread()}
    threading.enumerate = lambda: [x for x in every() if x not in earlier]
    yield
    threading.enumerate = every


@pytest.fixture(autouse=True)
def without_earlier_seed(monkeypatch):
    """`manual_seed` lasts, and changes what happens to a generator that has no seed."""
    monkeypatch.setattr("tinygrad_it.randomness._seed", None)
