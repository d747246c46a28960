"""The perceptron's passes over the examples: in NumPy if mistakes are few, else as native code.

There is one learner for each row of `signs`, which holds a ±1 for each example.
"""

import functools
import importlib.util
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tinygrad_it as ti

Floats = NDArray[np.float64]
_CACHED_ELEMENTS = 1 << 17  # so many stay in the processor's cache while each learner reads them
_CORRECTIONS_WORTH_COMPILING = 500
_ELEMENTS_IN_A_CORRECTION = 2000  # a pass reads so many in the time that NumPy takes for one
_EXAMPLES_IN_A_CALL = 20_000
_ZERO = np.zeros(())  # NumPy would convert a plain 0 on every comparison


class Run:
    """What the learners have done so far. `corrected` lists each one's rows, if they are kept."""

    def __init__(self, points: Floats, signs: Floats, keep_path: bool) -> None:
        self.points, self.signs = points, signs
        self.weights = np.zeros((len(signs), points.shape[1]))
        self.corrected: list[list[int]] = [[] for _ in signs] if keep_path else []
        self.n_corrections = self.n_passes = 0
        self.converged = False

    def path(self, k: int) -> Floats:
        """Learner k's weights at the start, and after each correction."""
        moves = self.signs[k, self.corrected[k], None] * self.points[self.corrected[k]]
        return np.cumsum(np.vstack([np.zeros_like(self.weights[k]), moves]), axis=0)


def learn(points: Floats, signs: Floats, max_passes: int, keep_path: bool) -> Run:
    """From w = 0, until a pass makes no correction or `max_passes` are done."""
    budget: float = _CORRECTIONS_WORTH_COMPILING + points.size // _ELEMENTS_IN_A_CORRECTION
    budget = budget if _can_compile() else math.inf
    if not _in_numpy(run := Run(points, signs, keep_path), max_passes, budget):
        _natively(run := Run(points, signs, keep_path), max_passes)
    return run


def _can_compile() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def _in_numpy(run: Run, max_passes: int, budget: float) -> bool:
    """False if it gave up, after a `budget` of corrections."""
    n, size = run.points.shape
    rows, erring = max(64, _CACHED_ELEMENTS // size), set(range(len(run.signs)))
    windows = dict.fromkeys(erring, 16)
    while erring and run.n_passes < max_passes:
        learners, erring = erring, set()
        for start in range(0, n, rows):
            for k in learners:
                before = run.n_corrections
                windows[k] = _correct(run, k, start, min(start + rows, n), windows[k], budget)
                if run.n_corrections >= budget:
                    return False
                if run.n_corrections > before:
                    erring.add(k)
        run.n_passes += 1
    run.converged = not erring
    return True


def _correct(run: Run, k: int, start: int, stop: int, window: int, budget: float) -> int:
    """Apply the rule for learner k, from `start` to `stop`. Returns the next `window`.

    Between two mistakes w stays the same, so one product scores a whole window of examples.
    The scores after the first mistake are out of date, and are thrown away.
    """
    points, signs, w = run.points[:stop], run.signs[k, :stop], run.weights[k]
    spare = 4 + 1024 // len(w)  # rows that cost less to score than another call does
    while start < stop and run.n_corrections < budget:
        end = start + window
        scores = points[start:end].dot(w)
        scores *= signs[start:end]
        i = (scores <= _ZERO).tobytes().find(1)
        if i < 0:
            start = end
            if end < stop:
                window += window // 2
            continue
        window = (3 * window + i + spare) // 4 + 1  # follows the usual gap between mistakes
        i += start
        if signs[i] > 0:
            w += points[i]
        else:
            w -= points[i]
        run.n_corrections += 1
        if run.corrected:
            run.corrected[k].append(i)
        start = i + 1
    return window


def _natively(run: Run, max_passes: int) -> None:
    """Several passes in each call. Those after a clean one change nothing, and are not counted."""
    turns = np.arange(max(_EXAMPLES_IN_A_CALL // len(run.points), 1))
    points, size = run.points, run.points.shape[1]
    if size < 32 and size % 4:  # a short row is quicker as a whole number of vectors
        points = np.pad(points, ((0, 0), (0, -size % (4 if size < 4 else 8))))
    weights = np.zeros((len(run.signs), points.shape[1]))
    while not run.converged and (left := max_passes - run.n_passes):
        weights, wrong = _compiled()(weights, points, run.signs, (turns < left) * 1.0)
        counts = [int(np.count_nonzero(rows)) for rows in wrong[:left]]
        run.converged = 0 in counts
        run.n_passes += counts.index(0) + 1 if run.converged else len(counts)
        run.n_corrections += sum(counts)
        for k, corrected in enumerate(run.corrected):
            corrected += np.nonzero(wrong[:left, :, k])[1].tolist()
    run.weights = weights[:, :size]


def _passes(weights: Any, points: Any, signs: Any, rates: Any) -> Any:
    """A pass at each rate, 1 or 0. Returns the weights, and who was wrong where in each pass."""

    def one_pass(weights: Any, rate: Any) -> Any:
        def one_example(weights: Any, example: Any) -> Any:
            x, sign = example
            wrong = sign * (weights @ x) <= 0
            return weights + np.where(wrong, rate * sign, 0)[:, None] * x, wrong

        return ti.scan(one_example, weights, (points, signs.T))

    return ti.scan(one_pass, weights, rates)


@functools.cache
def _compiled() -> Any:
    return ti.jit(_passes)
