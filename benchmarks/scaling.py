"""Tables with a row for each feature, and in each cell a ratio for each of three sizes.

There are hundreds of timings, so each is the best of many short turns. Words on the command line
choose rows, and print their times too: `python -m benchmarks.suites.operations sort cumsum`.
"""

import gc
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .harness import duration, is_chosen

Contenders = Mapping[str, Callable[[], object]]
ROUNDS, SECONDS_PER_TURN, SECONDS_PER_SAMPLE = 2, 0.025, 0.0005


class Column(NamedTuple):
    """How many times faster `ours` is than `theirs`, and the least that it should be."""

    ours: str
    theirs: str
    targets: tuple[float, ...] = (0, 0, 0)


EAGER = Column("eager", "PyTorch", (1, 1 / 1.5, 1 / 1.5))
COMPILED = Column("jit", "eager", (1, 1, 1)), Column("jit", "JAX")


class Table:
    def __init__(self, title: str, *columns: Column) -> None:
        self.columns = columns
        gc.freeze()  # or a collection would walk through all that the peers have imported
        names = [f"{column.ours} beside {column.theirs}" for column in columns]
        print(f"\n### {title}\n\nSmall / large / ten times that. Bold misses its target.\n")
        print(f"| Feature | Time, {columns[0].ours} | {' | '.join(names)} |")
        print("|---|" + "--:|" * (len(columns) + 1))

    def row(self, name: str, build: Callable[[Any], Contenders], sizes: Sequence[Any]) -> None:
        """`build(size)` gives the contenders. One that is left out lacks the feature."""
        if not is_chosen(name):
            return
        results = [best_times(build(size)) for size in sizes]
        cells = [" / ".join(duration(seconds[self.columns[0].ours]) for seconds in results)]
        for ours, theirs, targets in self.columns:
            raced = [seconds for seconds in results if {ours, theirs} <= seconds.keys()]
            cells.append(" / ".join(map(_ratio, [s[theirs] / s[ours] for s in raced], targets)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        for seconds in results if sys.argv[1:] else ():
            print("   ", *[f"{who} {duration(taken)};" for who, taken in seconds.items()])


def _ratio(ratio: float, target: float) -> str:
    text = f"{float(f'{ratio:.2g}'):g}"
    return f"**{text}**" if ratio < target else text


def best_times(contenders: Contenders) -> dict[str, float]:
    """Seconds for one call of each, at best."""
    best = {name: _timed(work, 1) for name, work in contenders.items()}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            _settle()
            end = time.perf_counter() + SECONDS_PER_TURN
            while time.perf_counter() < end:
                calls = int(SECONDS_PER_SAMPLE / best[name]) + 1
                best[name] = min(best[name], _timed(work, calls))
    return best


def _settle() -> None:
    """Wait for the last contender's threads to stop spinning, or they would slow the next."""
    for _ in range(40):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def _timed(work: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def normal(*shape: int, dtype: type = np.float64, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_same(ours: Any, theirs: Any) -> None:
    """That two contenders do the same work, up to the rounding of long float32 sums."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
    assert np.linalg.norm(ours - theirs) <= 2e-3 * np.linalg.norm(theirs) + 1e-4
