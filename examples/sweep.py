"""Sweep widths, learning rates and seeds, on this machine's cores or on a Dask cluster.

Each run is decided by its settings alone, so the results do not depend on where it ran.
"""

import argparse
import itertools
from contextlib import ExitStack
from typing import NamedTuple

import joblib
import numpy as np
from numpy.typing import NDArray

import nn


class Run(NamedTuple):
    width: int
    lr: float
    seed: int
    accuracy: float  # on held-out points
    model: nn.Module


def spirals(n: int, seed: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Points on three arms that wind around each other, labelled by their arm."""
    rng = np.random.default_rng(seed)
    radius, arm = rng.uniform(0.2, 2, n), rng.integers(3, size=n)
    angle = 3 * radius + arm * 2 * np.pi / 3 + rng.normal(0, 0.2, n)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), arm


def train(width: int, lr: float, seed: int, epochs: int) -> Run:
    model = nn.MLP([2, width, 3], activation="tanh", rng=seed)
    history = nn.fit(
        model,
        *spirals(600, seed=0),
        loss=nn.cross_entropy,
        optimizer=nn.Adam(model.parameters(), lr),
        epochs=epochs,
        batch_size=50,
        rng=seed,
        progress=False,
        validation=spirals(300, seed=1),
    )
    return Run(width, lr, seed, history["val_accuracy"][-1], model)


def sweep(seeds: int, epochs: int) -> list[Run]:
    """Every run, wherever the surrounding `joblib.parallel_config` sends it."""
    grid = itertools.product((4, 16), (0.003, 0.03), range(seeds))
    return list(joblib.Parallel()(joblib.delayed(train)(*settings, epochs) for settings in grid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--jobs", type=int, default=-1, help="default: one for each core")
    parser.add_argument("--dask", metavar="ADDRESS", help="the address of your Dask scheduler")
    args = parser.parse_args()
    if min(args.seeds, args.epochs) < 1 or not args.jobs:
        parser.error("--seeds, --epochs and --jobs must be at least 1")

    with ExitStack() as stack:
        if args.dask:
            try:
                from distributed import Client

                stack.enter_context(Client(args.dask))  # type: ignore[no-untyped-call]
            except ImportError:
                parser.error("--dask needs `pip install distributed`")
            except (OSError, ValueError) as error:
                parser.error(f"cannot reach the scheduler at {args.dask}: {error}")
        with joblib.parallel_config("dask" if args.dask else "loky", n_jobs=args.jobs):
            runs = sweep(args.seeds, args.epochs)

    print("width     lr   mean accuracy   each seed")
    for (width, lr), group in itertools.groupby(runs, lambda run: (run.width, run.lr)):
        scores = [run.accuracy for run in group]
        each = " ".join(f"{score:6.1%}" for score in scores)
        print(f"{width:5} {lr:6} {np.mean(scores):15.1%}  {each}")
    best = max(runs, key=lambda run: run.accuracy)
    print(f"\nThe best run, with lr {best.lr} and seed {best.seed}:\n{best.model}")


if __name__ == "__main__":
    main()
